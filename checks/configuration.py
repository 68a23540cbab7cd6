"""What should be alike on like nodes, for `nodevet fleet`. docs/fleet.md lists the aspects.

A reading that was not taken is left out, and so is all that is one node's own or changes with load.
"""

from collections.abc import Iterator

from nodevet.checks.known_parts import PORT_RATE, known_parts
from nodevet.checks.node import Node
from nodevet.checks.nvlink import links_of
from nodevet.checks.phrases import commonest
from nodevet.model.gpu import DriverState, Fabric
from nodevet.model.reading import value_or
from nodevet.rules.profile import KnownPart
from nodevet.topology.graph import Part

Entries = Iterator[tuple[str, str, object]]  # Aspect, part and value.

_HOST = "host"
_PLACED = {"numa": "numa", "iommu": "iommu", "acs_redirect": "acs"}
# By kind of part, the aspect of each of its known facts.
_ASPECTS = {
    "host": {key: key for key in ("driver", "kernel", "bios", "cpus", "memory_gib", "numa_nodes")},
    "gpu": _PLACED
    | {key: key for key in ("vbios", "ecc", "mig", "power_limit_w", "nvlinks_up", "c2c_links_up")}
    | {"model": "gpu_model"},
    "nic": _PLACED | {"model": "nic_model", "firmware": "nic_firmware"},
}


def configuration_of(node: Node) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for aspect, part, value in _entries(node):
        if isinstance(value, bool):
            value = "on" if value else "off"
        if isinstance(value, str | int | float) and value != "":
            spelt = f"{value:g}" if isinstance(value, float) else str(value)
            found.setdefault(aspect, {})[part] = spelt
    return found


def _entries(node: Node) -> Entries:
    parts = known_parts(node)
    yield from _platform(node)
    yield from _counts(node)
    for part in parts:
        for fact, aspect in _ASPECTS.get(part.kind, {}).items():
            yield aspect, part.name, part.facts.get(fact)
        if part.kind in ("gpu", "nic"):
            yield from _pcie(node, part)
        if part.kind == "gpu" and (gpu := node.graph.part(part.name)):
            yield from _wiring(node, gpu, counted="nvlinks_up" in part.facts)
    yield from _ports(node, {part.name: part for part in parts if part.kind == "nic"})
    yield from _drive_firmware([part for part in parts if part.kind == "nvme"])
    yield from _nvlink_domain(node)


def _platform(node: Node) -> Entries:
    yield "platform", "product", node.host.product
    # Only the driver's names: the bus spells the same model differently.
    if names := [gpu.name for gpu in node.all_gpus if isinstance(gpu.name, str)]:
        yield "platform", "gpu", commonest(names)


def _counts(node: Node) -> Entries:
    """Only complete evidence can show that a part is absent."""
    listed = node.is_complete("gpus") and node.snapshot.driver.state is DriverState.READY
    if listed or node.is_complete("pci"):
        yield "gpus", _HOST, len(node.all_gpus if listed else node.gpus_on_bus)
    if node.is_complete("nics"):
        yield "nics", _HOST, len(node.all_nics)
    if node.is_complete("pci"):
        yield "nvswitches", _HOST, len(node.nvswitches)


def _pcie(node: Node, part: KnownPart) -> Entries:
    above = (node.graph.link_of(address) for address in node.pci.uplinks(part.pci or ""))
    links = {
        "pcie_link": node.graph.link_of(part.pci or ""),
        "pcie_uplink": min(filter(None, above), key=lambda link: link.gbs, default=None),
    }
    for aspect, link in links.items():
        if link:
            yield aspect, part.name, f"Gen{link.generation} x{link.width}"


def _wiring(node: Node, gpu: Part, counted: bool) -> Entries:
    """`counted` says that the state of each of its NVLinks was read."""
    graph = node.graph
    if node.is_complete("nics") and (path := graph.nic_path(gpu)):
        nearest = "+".join(sorted(nic.label for nic in graph.nearest_nics(gpu)))
        yield "nearest_nic", gpu.label, f"{nearest} at {path.value}"
    if readings := graph.readings(gpu):
        speeds = (value_or(link.speed_mbps, 0) for link in links_of(readings) if link.is_up)
        yield "nvlink_mbps", gpu.label, min(filter(None, speeds), default=None)
    reach = graph.reaches.get(gpu)
    if counted and reach and not (reach.untold or reach.elsewhere or reach.down):
        ends = [f"GPU {index}" for index in sorted(reach.gpus)]
        ends += ["switches"] * bool(reach.switches) + ["CPU"] * bool(reach.cpu)
        yield "nvlink_peers", gpu.label, "+".join(ends)


def _ports(node: Node, adapters: dict[str, KnownPart]) -> Entries:
    for each in node.ports:
        if adapter := adapters.get(each.nic.name):
            rate = adapter.facts.get(PORT_RATE.format(each.port.number))
            if isinstance(rate, int | float):
                yield "port_rate", each.label, f"{rate:g} Gb/s" if rate else "down"
            yield "link_layer", each.label, each.port.link_layer


def _drive_firmware(drives: list[KnownPart]) -> Entries:
    """By model, as drives are numbered anew at each boot, and makers count versions their way."""
    versions: dict[str, set[str]] = {}
    for facts in (drive.facts for drive in drives):
        if "model" in facts and "firmware" in facts:
            versions.setdefault(str(facts["model"]), set()).add(str(facts["firmware"]))
    for model, found in versions.items():
        yield "nvme_firmware", model, "+".join(sorted(found))


def _nvlink_domain(node: Node) -> Entries:
    """A board with switches of its own gives a cluster id of zeros, and joins no other node."""
    domains = [
        (gpu.fabric.cluster, gpu.fabric.clique)
        for gpu in node.gpus
        if isinstance(gpu.fabric, Fabric) and gpu.fabric.clique is not None and not gpu.fabric.error
        if gpu.fabric.cluster.strip("0") or value_or(gpu.c2c_links, ())
    ]
    if domains:
        cluster, clique = commonest(domains)
        yield "nvlink_domain", "cluster", cluster
        yield "nvlink_domain", "clique", clique
