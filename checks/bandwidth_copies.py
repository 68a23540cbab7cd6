"""Measured copies, set beside the parts and the links that they crossed."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.checks.node import Node
from nodevet.checks.outcome import Unread
from nodevet.model.pci import card_of
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.model.reading import Missing, value_or
from nodevet.rules.gpu_models import GpuModel, gpu_model
from nodevet.topology.graph import Link, Part

HOST_NAMES = ("host_to_device", "device_to_host")
PEER_NAMES = ("peer_to_peer",)


class End(NamedTuple):
    label: str
    pci: str | None
    part: Part | None  # None where the evidence has no topology.
    name: str  # Empty where it does not tell the model.

    @property
    def model(self) -> GpuModel | None:
        return gpu_model(None, self.name)

    @property
    def is_on_a_board(self) -> bool:
        """Every such GPU of a node is wired alike."""
        return self.model is not None and self.model.form != "card"


class Copy(NamedTuple):
    name: str
    rate: float
    ends: tuple[End, ...]  # The GPU, or the sender and the receiver.
    source: str
    placed: bool = True  # Nothing says that the host's buffer was on a far NUMA node.
    staged: bool = False  # The pair has no peer access.

    @property
    def route(self) -> str:
        labels = [end.label for end in self.ends]
        if self.name in HOST_NAMES:
            labels.insert(HOST_NAMES.index(self.name), "host")
        return " to ".join(labels)


class Slow(NamedTuple):
    copy: Copy
    due: float  # What it is held against.
    fails: bool = False

    @property
    def share(self) -> float:
        return self.copy.rate / self.due


def middle(copies: Iterable[Copy]) -> float:
    """The higher median. The statistics module is too slow to import for every check."""
    rates = sorted(copy.rate for copy in copies)
    return rates[len(rates) // 2]


def _measured(node: Node, run: ProbeRun, names: tuple[str, ...]) -> Iterator[Measurement]:
    for each in run.measurements:
        if each.name in names and not (
            node.ignores(each.device, each.pci) or node.ignores(each.peer, each.peer_pci)
        ):
            yield each


def unmeasured(node: Node, names: tuple[str, ...]) -> Iterator[Unread]:
    """A GPU that keeps all of its pairs from being measured is named once, and its peers not."""
    for run in node.snapshot.probes:
        alone = {(each.device, each.value) for each in run.measurements if not each.peer}
        gaps: dict[Missing, list[list[str]]] = {}
        for each in _measured(node, run, names):
            if isinstance(each.value, Missing):
                ends = [name for name in (each.device, each.peer) if name]
                gaps.setdefault(each.value, []).append(ends)
        for why, routes in gaps.items():
            shared = set(routes[0]).intersection(*routes)
            for ends in routes:
                culprits = [end for end in ends if (end, why) in alone or shared == {end}]
                yield from (Unread(why, name) for name in culprits or [" to ".join(ends)])


def batches(node: Node, names: tuple[str, ...]) -> Iterator[list[Copy]]:
    """Copies of one run that have one name and were made under the same conditions."""
    for run in node.snapshot.probes:
        found: dict[Hashable, list[Copy]] = {}
        labels = {label for m in run.measurements for label in (m.device, m.peer) if label}
        unplaced = run.facts.get("unplaced", "").split(",")
        for each in _measured(node, run, names):
            if isinstance(each.value, Missing) or bool(each.peer) != (each.name in PEER_NAMES):
                continue
            named = ((each.device, each.pci), (each.peer, each.peer_pci))[: 1 + bool(each.peer)]
            copy = Copy(
                each.name,
                each.value,
                tuple(_end(node, run, label, pci, len(labels)) for label, pci in named),
                run.source or run.tool,
                placed=each.device not in unplaced,
                staged=each.setup.get("path") == "through the host",
            )
            found.setdefault((each.name, frozenset(each.setup.items())), []).append(copy)
        yield from found.values()


def _end(node: Node, run: ProbeRun, label: str, pci: str | None, count: int) -> End:
    gpus = node.graph.gpus
    part = next((g for g in gpus if pci and g.pci and card_of(g.pci) == card_of(pci)), None)
    # A tool numbers only the GPUs that it sees, so its numbers are ours only if it saw them all.
    if part is None and count == len(gpus):
        part = next((g for g in gpus if g.label == label and not (pci and g.pci)), None)
    gpu = node.graph.readings(part) if part else None
    name = (value_or(gpu.name, "") if gpu else "") or run.facts.get("gpu_name", "")
    return End(part.label, part.pci or pci, part, name) if part else End(label, pci, None, name)


def host_links(node: Node, end: End) -> list[Link]:
    """The known PCIe links between a GPU and its root port."""
    if end.part is None or end.part.pci is None or node.graph.is_superchip(end.part):
        return []
    hops = (end.part.pci, *node.pci.switches(end.part.pci))
    return [_as_designed(node, link) for hop in hops if (link := node.graph.link_of(hop))]


def peer_links(node: Node, one: Part, other: Part) -> list[Link]:
    return [_as_designed(node, link) for link in node.graph.links_between(one, other)]


def _as_designed(node: Node, link: Link) -> Link:
    """A link is not narrow if the profile or the GPU's model allows it: a T4 runs at x8 of x16."""
    gpu = node.gpu_at(link.address)
    model = node.model(gpu) if gpu else None
    width = node.expect.pcie_width or (model.min_width if model else link.possible_width)
    generation = node.expect.pcie_generation or link.possible_generation
    return replace(
        link,
        possible_width=max(link.width, min(link.possible_width, width)),
        possible_generation=max(link.generation, min(link.possible_generation, generation)),
    )


def narrowest(links: list[Link]) -> Link | None:
    return min(links, key=lambda link: (link.gbs, -link.possible_gbs), default=None)


def nvlink_count(node: Node, copy: Copy) -> int | None:
    """The links that are up between a pair. None where the evidence does not tell."""
    indices = [end.part.index for end in copy.ends if end.part and end.part.index is not None]
    if node.graph.nvlinks is None or len(indices) != 2:
        return None
    return node.graph.nvlinks.get((min(indices), max(indices)), 0)
