"""perftest's figures, set beside the port and the PCIe links that they crossed."""

from collections.abc import Hashable
from typing import NamedTuple

from nodevet.checks.bandwidth_copies import End, host_links, peer_links
from nodevet.checks.node import Node
from nodevet.checks.probe_runs import probed_subject
from nodevet.model.findings import Subject
from nodevet.model.probes import Measurement, ProbeRun, Unit
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, value_or
from nodevet.topology.graph import Link, PathClass

_VERBS = ("rdma", "rdma_write", "rdma_read", "rdma_send")
_JUDGED = {
    f"{verb}{what}{gpu}" for verb in _VERBS for what in ("", "_latency") for gpu in ("", "_gpu")
}
_FULL_SPEED_BYTES = 64 << 10


class Flow(NamedTuple):
    figure: Measurement
    value: float
    run: ProbeRun
    port: str
    nic: Subject
    gpu: Subject | None  # None from host memory, and where the output does not tell which.
    port_gbps: float | None
    links: list[Link]
    path: PathClass | None

    @property
    def on_gpu(self) -> bool:
        return self.figure.name.endswith("_gpu")

    @property
    def route(self) -> str:
        memory = self.gpu.device if self.gpu else "GPU memory" if self.on_gpu else "host memory"
        return f"{memory} to {self.port or 'the adapter'}"

    @property
    def likeness(self) -> Hashable:
        """A port in a slot that is narrow by design is no sibling of one in a wide slot."""
        slot = min((link.possible_gbs for link in self.links), default=None)
        setup = (self.figure.setup.get(key) for key in ("size", "to", "queue_pairs"))
        return self.figure.name, *setup, self.port_gbps, slot, self.path


def flows(node: Node) -> list[Flow]:
    """One-way figures, from placed memory, at sizes that show what the path can do."""
    found = []
    for run in node.snapshot.probes:
        for each in run.measurements if run.probe == "ib" else ():
            if each.name not in _JUDGED or isinstance(each.value, Missing):
                continue
            if each.unit is Unit.SECONDS or int(run.facts.get("bytes", 0)) >= _FULL_SPEED_BYTES:
                found.append(_flow(node, run, each, each.value))
    return [flow for flow in found if not node.ignores(flow.port, flow.nic.pci)]


def _flow(node: Node, run: ProbeRun, each: Measurement, value: float) -> Flow:
    label = each.peer or each.device
    active = [p for p in node.ports if p.port.state is PortState.ACTIVE]
    port = next((p for p in active if label in (p.label, p.nic.name)), None)
    nic = node.graph.part(port.nic.name if port else label)
    gpu = node.graph.part_at(each.pci or "") if each.peer else None
    links: list[Link] = []
    if nic and gpu:
        links = peer_links(node, gpu, nic)
    elif nic:
        links = host_links(node, End(label, nic.pci, nic, ""))
    return Flow(
        each,
        value,
        run,
        label,
        node.port_subject(*port) if port else Subject(label or "node"),
        probed_subject(node, each.device, each.pci) if each.peer else None,
        value_or(port.port.rate_gbps, None) if port else None,
        links,
        node.graph.path(gpu, nic) if gpu and nic else None,
    )
