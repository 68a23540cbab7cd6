"""What the links of an all-reduce should carry, and the narrowest of them."""

from itertools import combinations
from typing import NamedTuple

from nodevet.checks.bandwidth_copies import End, host_links
from nodevet.checks.node import Node
from nodevet.checks.phrases import counted
from nodevet.model.findings import Evidence, Subject
from nodevet.model.pci import card_of
from nodevet.model.probes import ProbeRun
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.rules.gpu_models import GPUS_PER_SWITCHED_BOARD, gpu_model
from nodevet.topology.graph import Part

_UNKNOWN = Missing(
    Why.ABSENT,
    "the evidence does not tell the links that the collective crossed",
    "check it together with a capture of the node",
)
# A ring crosses shared uplinks and the CPUs, where sound nodes get a third of a link, or less.
_PCIE_SHARE = 0.25
_NODE = Subject("node")


class Path(NamedTuple):
    rate: float
    what: str
    subject: Subject = _NODE
    narrow: Evidence | None = None


def across_nodes(node: Node, ranks_per_node: int) -> Reading[Path]:
    active = (each.port for each in node.ports if each.port.state is PortState.ACTIVE)
    rates = [value_or(port.rate_gbps, 0.0) for port in active]
    rate = node.expect.port_rate_gbps or max(rates, default=0)
    ports = min(node.expect.rail_adapters or rates.count(rate), ranks_per_node)
    if not rate or not ports:
        return _UNKNOWN
    return Path(ports * rate * 1e9 / 8, f"{counted(ports, 'port')} of {rate:g} Gb/s")


def within_node(node: Node, run: ProbeRun, ranks: int) -> Reading[Path]:
    cards = {card_of(address) for address in run.facts.get("gpus", "").split(",") if address}
    parts = [gpu for gpu in node.graph.gpus if not cards or card_of(gpu.pci or "") in cards]
    known = len(parts) == ranks and node.graph.nvlinks is not None
    readings = node.graph.readings(parts[0]) if known else None
    model = node.model(readings) if readings else gpu_model(None, run.facts.get("gpu_name"))
    if model and model.form != "card" and model.nvlinks:
        whole = model.nvlinks * model.nvlink_gbs * 1e9
        path = Path(whole, counted(model.nvlinks, "NVLink"))
        if known and any(r.switches for p, r in node.graph.reaches.items() if p in parts):
            return _with_weakest(node, parts, path, model.nvlinks)
        if ranks >= GPUS_PER_SWITCHED_BOARD:  # Switched or a cube mesh, it uses every link.
            return _with_weakest(node, parts, path, model.nvlinks) if known else path
    if not known:
        return _UNKNOWN
    pairs = combinations(sorted(part.index or 0 for part in parts), 2)
    counts = [(node.graph.nvlinks or {}).get(pair, 0) for pair in pairs]
    if counts and all(counts) and model and model.nvlink_gbs:
        links = min(min(counts) * (ranks - 1), model.nvlinks)
        path = Path(links * model.nvlink_gbs * 1e9, counted(links, "NVLink"))
        return _with_weakest(node, parts, path, model.nvlinks)
    return _over_pcie(node, parts)


def _with_weakest(node: Node, parts: list[Part], path: Path, links: int) -> Path:
    up = {part: reach.up for part in parts if (reach := node.graph.reaches.get(part))}
    weakest = min(up, key=up.__getitem__, default=None)
    if weakest is None or up[weakest] == max(up.values()):
        return path
    seen = f"{weakest.label} with {counted(up[weakest], 'NVLink')} up"
    hop = Evidence("narrowest hop", seen, str(links))
    return path._replace(subject=node.part_subject(weakest), narrow=hop)


def _over_pcie(node: Node, parts: list[Part]) -> Reading[Path]:
    links = [link for p in parts for link in host_links(node, End(p.label, p.pci, p, ""))]
    if not links:
        return _UNKNOWN
    path = Path(min(link.possible_gbs for link in links) * 1e9 * _PCIE_SHARE, "a ring over PCIe")
    link = min(links, key=lambda link: link.gbs)
    if link.gbs == link.possible_gbs:
        return path
    subject = node.subject_at(link.address, "PCIe switch")
    seen = f"{subject.device} at Gen{link.generation} x{link.width}"
    hop = Evidence("narrowest hop", seen, f"Gen{link.possible_generation} x{link.possible_width}")
    return path._replace(subject=subject, narrow=hop)
