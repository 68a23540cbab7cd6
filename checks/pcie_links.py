"""PCIe links that trained below what both their ends can do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.checks.logged import quote, rebooted_since
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.pcie_hops import Hop, Measure, list_hops
from nodevet.checks.phrases import listed
from nodevet.checks.registry import rule
from nodevet.model.events import Kind
from nodevet.model.findings import Action, Evidence, Severity
from nodevet.model.pci import Role
from nodevet.model.reading import Missing, Why, value_or

_FULL_WIDTH = 16
_SLOWEST_WHEN_IDLE = 2  # Power saving drops a link to Gen1 or Gen2, never to a step above.
_DOZING_MEMORY_MHZ = 810
_IDLE = Missing(Why.ABSENT, "an idle GPU slows its link to save power", "check again under load")
_HIDDEN_SLOT = Missing(Why.ABSENT, "the evidence does not show what the slot can do")
_BY_DESIGN = "nothing if the slot is wired that way; otherwise reseat the card"


@dataclass
class _Like:
    """How many like links run at each width, and at each generation."""

    widths: Counter[int] = field(default_factory=Counter)
    generations: Counter[int] = field(default_factory=Counter)

    def __len__(self) -> int:
        return self.widths.total()

    def faster_than(self, generation: int) -> list[int]:
        return [g for g, count in self.generations.items() if g > generation for _ in range(count)]


def _each_hop(node: Node, check: Callable[[Hop, _Like, Node], Outcome]) -> Iterator[Outcome]:
    hops = node.once(list_hops)
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    groups: defaultdict[object, _Like] = defaultdict(_Like)
    for hop in hops:
        like = groups[hop.role, hop.likeness]
        like.widths[value_or(hop.width.now, 0)] += 1
        like.generations[value_or(hop.generation.now, 0)] += 1
    for hop in hops:
        outcome = check(hop, groups[hop.role, hop.likeness], node)
        if isinstance(outcome, Fault):
            outcome = replace(outcome, evidence=[*outcome.evidence, *_cost(hop, node)])
        yield Unread(outcome, hop.subject.device) if isinstance(outcome, Missing) else outcome


def _cost(hop: Hop, node: Node) -> list[Evidence]:
    """What the link does to a path that jobs use."""
    graph = node.graph
    link = graph.link_of(hop.subject.pci or "")
    if link is None or link.gbs >= link.possible_gbs:
        return []
    pairs = ((gpu, nic) for gpu in graph.gpus for nic in graph.nearest_nics(gpu))
    crossing = (f"{a.label} to {b.label}" for a, b in pairs if link in graph.links_between(a, b))
    path = next(crossing, f"{listed(hop.serves or [hop.subject.device], 4)} to host memory")
    return [Evidence(path, f"{link.gbs:.0f} of {link.possible_gbs:.0f} GB/s")]


def _outdone(hop: Hop, measure: Measure, better: int, like: int) -> bool:
    """Whether the siblings that do better prove a fault, rather than a board's design."""
    if not hop.vital or not better:
        return False
    most = better * 2 > like
    if hop.role is Role.GPU and hop.model is None:  # Desktop boards split their lanes unevenly.
        starved = value_or(measure.now, 0) * 4 <= value_or(measure.device_max, 0)
        return most and (measure.slot_max is not None or starved)
    soldered = hop.model is not None and hop.model.form == "baseboard"
    return most or soldered or measure.slot_max is not None


def _evidence(hop: Hop, measure: Measure, unit: str, possible: int, better: int) -> list[Evidence]:
    basis = "which the device can do" if measure.slot_max is None else "which both ends can do"
    evidence = [
        Evidence("link", f"{unit}{measure.now}", f"{unit}{possible}, {basis}", measure.source)
    ]
    if better:
        evidence.append(Evidence("like parts that do better", str(better)))
    if hop.serves:
        evidence.append(Evidence("behind this link", listed(hop.serves)))
    return evidence


def _below_expectation(hop: Hop, measure: Measure, unit: str, key: str, node: Node) -> Fault:
    source, severity = node.expectations.basis(key)
    now, wanted = f"{unit}{measure.now}", f"{unit}{getattr(node.expect, key)}"
    evidence = [Evidence("link", now, f"{wanted}, from {source}", measure.source)]
    return Fault(hop.subject, f"the PCIe link runs at {now} of {wanted}", evidence, severity)


@rule("pcie.width")
def width(node: Node) -> Iterator[Outcome]:
    yield from _each_hop(node, _width)
    for event in node.events(Kind.PCIE_LIMITED):
        device = node.pci.devices.get(event.pci or "")
        if not (device and isinstance(device.width, int)) and not rebooted_since(event, node):
            summary = "the adapter logged that its PCIe path limits its bandwidth"
            subject = node.subject_at(event.pci, "NIC")
            yield Fault(subject, summary, [quote([event])], Severity.INFO, Action.NONE, _BY_DESIGN)


def _width(hop: Hop, like: _Like, node: Node) -> Outcome:
    lanes, device_max, slot_max, source = hop.width
    if isinstance(lanes, Missing):
        return lanes
    if hop.role is Role.GPU and lanes < (node.expect.pcie_width or 0):
        return _below_expectation(hop, hop.width, "x", "pcie_width", node)
    widths = like.widths
    better = sum(count for other, count in widths.items() if other > lanes)
    allowed = hop.model is not None and hop.model.min_width <= lanes < _FULL_WIDTH
    if allowed and not (better and (slot_max or 0) > lanes):
        return PASS
    if isinstance(device_max, Missing) and not better:
        return device_max
    # NVML's maximum can be capped by the slot, so a wider sibling shows what the device can do.
    device_max = max(value_or(device_max, 0), *widths)
    possible = min(device_max, slot_max or device_max)
    if lanes >= possible:
        if not better or not hop.vital:
            return PASS
        evidence = [
            Evidence("slot", f"x{slot_max}", f"x{max(widths)}, as its siblings have", source)
        ]
        summary = f"the slot gives x{lanes} where like parts have x{max(widths)}"
        advice = "nothing if the server is built that way; otherwise check the BIOS and the riser"
        return Fault(hop.subject, summary, evidence, Severity.WARN, Action.CONFIGURE, advice)
    evidence = _evidence(hop, hop.width, "x", possible, better)
    summary = f"the PCIe link runs at x{lanes} of x{possible}"
    if not allowed and _outdone(hop, hop.width, better, len(like)):
        return Fault(hop.subject, summary, evidence)
    if better or slot_max is not None or hop.model:
        return Fault(hop.subject, summary, evidence, Severity.WARN, advice=_BY_DESIGN)
    return Fault(hop.subject, summary, evidence, Severity.INFO, Action.NONE, _BY_DESIGN)


@rule("pcie.speed")
def speed(node: Node) -> Iterator[Outcome]:
    return _each_hop(node, _speed)


def _slow_slot(hop: Hop, possible: int, node: Node) -> Outcome:
    """One generation short is a common design. Two leave a quarter of the bandwidth."""
    own = value_or(hop.generation.device_max, 0)
    if hop.model is None or own - possible < 2:
        return PASS
    wanted = f"Gen{own}, which the GPU can do"
    evidence = [Evidence("link at its best", f"Gen{possible}", wanted, hop.generation.source)]
    # No server for these GPUs is built so slow, but a guest's slot may be made up.
    misset = possible <= _SLOWEST_WHEN_IDLE and node.host.virtual is False
    return Fault(
        hop.subject,
        f"the slot holds the PCIe link to Gen{possible}",
        evidence,
        Severity.WARN if misset else Severity.INFO,
        Action.CONFIGURE if misset else Action.NONE,
        "nothing if the server is built that way; otherwise check the slot's speed in the BIOS",
    )


def _is_idle(hop: Hop, node: Node) -> bool:
    if hop.gpu is None:
        return hop.role is Role.GPU
    # A desktop card in a low power state is a third busy just drawing the screen.
    dozing = hop.model is None and 0 < value_or(hop.gpu.memory_clock_mhz, 0) <= _DOZING_MEMORY_MHZ
    return dozing or value_or(hop.gpu.utilization_percent, 0) < node.thresholds.busy_percent


def _capped(hop: Hop, like: _Like, possible: int, node: Node) -> Outcome:
    """A GPU that is as fast as its slot allows, where its siblings' slots allow more."""
    faster = like.faster_than(possible)
    if not faster:
        return _slow_slot(hop, possible, node)
    wanted = f"Gen{max(faster)}, as on {len(faster)} like GPUs"
    evidence = [Evidence("link at its best", f"Gen{possible}", wanted, hop.generation.source)]
    soldered = hop.model is not None and hop.model.form == "baseboard"
    severity = None if soldered and len(faster) * 2 > len(like) else Severity.WARN
    return Fault(hop.subject, f"the PCIe link is held to Gen{possible}", evidence, severity)


def _speed(hop: Hop, like: _Like, node: Node) -> Outcome:
    generation, device_max, slot_max, _ = hop.generation
    if hop.model and hop.model.form == "superchip":
        return NOT_APPLICABLE
    if isinstance(generation, Missing):
        return generation
    if isinstance(device_max, Missing):
        return device_max
    possible = min(device_max, slot_max or device_max)
    wanted = (node.expect.pcie_generation or 0) if hop.role is Role.GPU else 0
    if generation >= max(possible, wanted):
        return _capped(hop, like, possible, node) if hop.role is Role.GPU else PASS
    idle = _is_idle(hop, node)
    if generation < wanted and (not idle or possible < wanted):
        return _below_expectation(hop, hop.generation, "Gen", "pcie_generation", node)
    better = len(like.faster_than(generation))
    if slot_max is None and not better:
        return _HIDDEN_SLOT
    if idle and (generation <= _SLOWEST_WHEN_IDLE or not better):
        return _IDLE
    evidence = _evidence(hop, hop.generation, "Gen", possible, better)
    if hop.gpu and not idle:
        load, source = hop.gpu.utilization_percent, hop.gpu.cite("utilization_percent")
        evidence.append(Evidence("utilisation", f"{load}%", source=source))
    proven = not idle and _outdone(hop, hop.generation, better, len(like))
    summary = f"the PCIe link runs at Gen{generation} of Gen{possible}"
    return Fault(hop.subject, summary, evidence, None if proven else Severity.WARN)


@rule("pcie.uplink")
def uplink(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    graph = node.graph
    for hop in node.once(list_hops):
        link = graph.link_of(hop.subject.pci or "") if hop.serves and hop.vital else None
        # Without both ends' abilities, a slow uplink may be only a hint file's made-up figure.
        if link is None or hop.width.slot_max is None or isinstance(hop.width.device_max, Missing):
            continue
        parts = [
            part for part in map(graph.part, hop.serves) if part and part.role is not Role.NVME
        ]
        links = {part.label: graph.link_of(part.pci or "") for part in parts}
        needs = {label: own.possible_gbs for label, own in links.items() if own}
        hungriest = max(needs, key=needs.__getitem__, default="")
        if not needs or link.possible_gbs >= needs[hungriest]:
            yield PASS
            continue
        best = f"Gen{link.possible_generation} x{link.possible_width}"
        evidence = [
            Evidence("uplink at its best", best, source=hop.width.source),
            Evidence(
                f"{hungriest} to host memory",
                f"{link.possible_gbs:.0f} of {needs[hungriest]:.0f} GB/s",
            ),
            Evidence("behind this link", listed(hop.serves)),
        ]
        yield Fault(hop.subject, "the uplink is built narrower than a device behind it", evidence)
