"""PCIe links that trained below what both their ends can do."""

from collections.abc import Callable, Iterator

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
_IDLE = Missing(Why.ABSENT, "an idle GPU slows its link to save power", "check again under load")
_HIDDEN_SLOT = Missing(Why.ABSENT, "the evidence does not show what the slot can do")
_BY_DESIGN = "nothing if the slot is wired that way; otherwise reseat the card"


def _each_hop(node: Node, check: Callable[[Hop, list[Hop], Node], Outcome]) -> Iterator[Outcome]:
    hops = node.once(list_hops)
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    groups: dict[object, list[Hop]] = {}
    for hop in hops:
        groups.setdefault((hop.role, hop.likeness), []).append(hop)
    for hop in hops:
        outcome = check(hop, groups[hop.role, hop.likeness], node)
        yield Unread(outcome, hop.subject.device) if isinstance(outcome, Missing) else outcome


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


@rule("pcie.width")
def width(node: Node) -> Iterator[Outcome]:
    yield from _each_hop(node, _width)
    for event in node.events(Kind.PCIE_LIMITED):
        device = node.pci.devices.get(event.pci or "")
        if not (device and isinstance(device.width, int)) and not rebooted_since(event, node):
            summary = "the adapter logged that its PCIe path limits its bandwidth"
            subject = node.subject_at(event.pci, "NIC")
            yield Fault(subject, summary, [quote([event])], Severity.INFO, Action.NONE, _BY_DESIGN)


def _width(hop: Hop, like: list[Hop], node: Node) -> Outcome:
    lanes, device_max, slot_max, source = hop.width
    if isinstance(lanes, Missing):
        return lanes
    if hop.model and hop.model.min_width <= lanes and hop.model.min_width < _FULL_WIDTH:
        return PASS
    widths = [value_or(other.width.now, 0) for other in like]
    better = sum(other > lanes for other in widths)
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
    if _outdone(hop, hop.width, better, len(like)):
        return Fault(hop.subject, summary, evidence)
    if better or slot_max is not None or hop.model:
        return Fault(hop.subject, summary, evidence, Severity.WARN, advice=_BY_DESIGN)
    return Fault(hop.subject, summary, evidence, Severity.INFO, Action.NONE, _BY_DESIGN)


@rule("pcie.speed")
def speed(node: Node) -> Iterator[Outcome]:
    return _each_hop(node, _speed)


def _speed(hop: Hop, like: list[Hop], node: Node) -> Outcome:
    generation, device_max, slot_max, _ = hop.generation
    if hop.model and hop.model.form == "superchip":
        return NOT_APPLICABLE
    if isinstance(generation, Missing):
        return generation
    if isinstance(device_max, Missing):
        return device_max
    possible = min(device_max, slot_max or device_max)
    if generation >= possible:
        return PASS
    better = sum(value_or(other.generation.now, 0) > generation for other in like)
    if slot_max is None and not better:
        return _HIDDEN_SLOT
    load = value_or(hop.gpu.utilization_percent, 0) if hop.gpu else 0
    idle = hop.role is Role.GPU and load < node.thresholds.busy_percent
    if idle and (generation <= _SLOWEST_WHEN_IDLE or not better):
        return _IDLE
    evidence = _evidence(hop, hop.generation, "Gen", possible, better)
    if hop.gpu and not idle:
        evidence.append(
            Evidence("utilisation", f"{load}%", source=hop.gpu.cite("utilization_percent"))
        )
    proven = not idle and _outdone(hop, hop.generation, better, len(like))
    summary = f"the PCIe link runs at Gen{generation} of Gen{possible}"
    return Fault(hop.subject, summary, evidence, None if proven else Severity.WARN)
