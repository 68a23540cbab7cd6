"""Errors on the PCIe bus, counted or logged."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.checks.logged import judge_events, quote, rebooted_since
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.pcie_hops import endpoints
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import gpu_rule, rule
from nodevet.checks.windows import has_stood_still
from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Evidence, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.metrics import Series, gpu_key
from nodevet.model.pci import AerCounts, PciDevice, Role, card_of
from nodevet.model.reading import UNTOLD, Missing, Why, is_missing, value_or

_PROBING = {"UnsupReq", "Unsupported Request"}
_NO_AER = Missing(Why.ABSENT, "the kernel keeps no AER counters here; the firmware may own them")
_WATCH = "look again after a job, and reseat the device if the count grows"


def _in_use(node: Node) -> set[str]:
    """The cards that jobs use, and every bridge above them."""
    devices = [*node.once(endpoints), *node.nvswitches]
    bridges = {bridge for device in devices for bridge in node.pci.ancestors(device.address)}
    cards = {card_of(device.address) for device in devices}
    return bridges | {address for address in node.pci.devices if card_of(address) in cards}


def _coverage(node: Node, field: str) -> Iterator[Outcome]:
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    for device in node.once(endpoints):
        reading = getattr(device, field)
        if is_missing(reading, Why.ABSENT) and reading != UNTOLD:
            reading = _NO_AER
        label = node.subject_at(device.address, "PCI device").device
        yield Unread(reading, label) if isinstance(reading, Missing) else PASS


def _link_below(address: str | None, node: Node) -> str:
    """A port counts the errors of its link, and it is the card in it that gets reseated."""
    below = [each for each in node.once(endpoints) if address and each.parent == address]
    if len(below) != 1:
        return ""
    return f" on the link to {node.subject_at(below[0].address, 'PCI device').device}"


def _counter(device: PciDevice, field: str, what: str) -> list[Evidence]:
    counts = getattr(device, field)
    if not isinstance(counts, AerCounts) or not counts.total:
        return []
    causes = listed(f"{name} {count:,}" for name, count in counts.causes.items())
    seen = f"{counts.total:,}" + (f" ({causes})" if causes else "")
    return [Evidence(f"{what} errors since boot", seen, source=device.cite(field))]


@gpu_rule("pcie.replays")
def replays(gpu: Gpu, node: Node) -> Outcome:
    count, limit = gpu.pcie_replays, node.thresholds.pcie_replays
    if isinstance(count, Missing):
        return count
    if count < limit or has_stood_still(node, Series("gpu.pcie_replays", gpu_key(gpu)), count):
        return PASS
    evidence = [
        Evidence("replays", f"{count:,}", f"fewer than {limit:,}", gpu.cite("pcie_replays"))
    ]
    return Fault(node.gpu_subject(gpu), f"the PCIe link has resent {count:,} packets", evidence)


@rule("pcie.aer")
def uncorrected(node: Node) -> Iterator[Outcome]:
    yield from _coverage(node, "aer_fatal")
    in_use = _in_use(node)

    def fault(address: str | None, evidence: list[Evidence], fatal: bool, probing: bool) -> Fault:
        summary = f"{'fatal' if fatal else 'uncorrected'} PCIe errors{_link_below(address, node)}"
        found = Fault(node.subject_at(address, "PCI device"), summary, evidence)
        if probing and not fatal:
            note = "all were unsupported requests, which probing causes on healthy machines"
        elif address in node.pci.devices and address not in in_use:
            note = "no GPU, RDMA adapter or NVMe drive depends on this device"
        else:
            return found
        return replace(found, severity=Severity.WARN, action=Action.WATCH, advice=_WATCH, note=note)

    counted_at = set()
    for device in node.pci.devices.values():
        fatal = _counter(device, "aer_fatal", "fatal")
        if evidence := fatal + _counter(device, "aer_nonfatal", "non-fatal"):
            causes = set(value_or(device.aer_nonfatal, AerCounts(0)).causes)
            counted_at.add(device.address)
            yield fault(device.address, evidence, bool(fatal), bool(causes) and causes <= _PROBING)

    logged = [event for event in node.events(Kind.AER) if event.pci not in counted_at]
    errors = [event for event in logged if event.grade in (Grade.FATAL, Grade.NONFATAL)]
    if not errors and not counted_at:  # The kernel may print only that it gave up.
        errors = [event for event in logged if event.device in ("recovery failed", "fatal notice")]

    def describe(events: list[Event]) -> Fault:
        requests = (
            e for e in logged if e.pci == events[0].pci and e.device == "unsupported request"
        )
        probing = sum(e.count for e in requests) >= sum(e.count for e in events)
        fatal = any(e.grade is Grade.FATAL or e.device == "fatal notice" for e in events)
        return fault(events[0].pci, [quote(events)], fatal, probing)

    if not isinstance(node.snapshot.log, Missing):
        yield from judge_events(node, errors, describe)


@rule("pcie.aer-corrected")
def corrected(node: Node) -> Iterator[Outcome]:
    yield from _coverage(node, "aer_correctable")
    limit = node.thresholds.pcie_corrected_errors
    logged: dict[str | None, list[Event]] = {}
    for event in node.events(Kind.AER):
        if event.grade is Grade.CORRECTED and not rebooted_since(event, node):
            logged.setdefault(event.pci, []).append(event)
    totals = {address: sum(e.count for e in events) for address, events in logged.items()}
    for device in node.pci.devices.values():
        if isinstance(device.aer_correctable, AerCounts):
            totals[device.address] = max(
                device.aer_correctable.total, totals.get(device.address, 0)
            )
    for address, total in totals.items():
        if total >= limit:
            known = node.pci.devices.get(address or "")
            evidence = _counter(known, "aer_correctable", "corrected") if known else []
            evidence += [quote(logged[address])] if address in logged else []
            summary = counted(total, "corrected PCIe error") + _link_below(address, node)
            yield Fault(node.subject_at(address, "PCI device"), summary, evidence)


@rule("pcie.unresponsive")
def unresponsive(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    for device in (*node.once(endpoints), *node.nvswitches):
        subject = node.subject_at(device.address, "PCI device")
        gpu = node.gpu_at(device.address) if device.role is Role.GPU else None
        if gpu and is_missing(gpu.trouble, Why.LOST):
            yield NOT_APPLICABLE  # gpu.lost has named it.
        elif device.responds is False:
            evidence = [Evidence("configuration space", "all ones", source=device.cite("responds"))]
            yield Fault(subject, "the device has left the PCI bus", evidence)
        elif isinstance(device.responds, Missing):
            yield Unread(device.responds, subject.device)
        else:
            yield PASS
