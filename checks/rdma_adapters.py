"""Each RDMA adapter: its firmware, and what its driver logged."""

from collections.abc import Iterator

from nodevet.checks.logged import judge_events, quote, rebooted_since
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import commonest, listed
from nodevet.checks.rails import Model, adapters_of, model_of
from nodevet.checks.registry import rule
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.pci import INFINIBAND_CLASS, Role, card_of
from nodevet.model.reading import Missing, Why, is_missing, value_or

_WARNINGS = {
    Kind.NIC_CABLE: ("a cable or transceiver error was logged", Severity.WARN, Action.CHECK_CABLE),
    Kind.NIC_TX_TIMEOUT: ("a send queue stalled", Severity.WARN, Action.WATCH),
    Kind.NIC_POWER: (
        "the adapter says that its slot gives too little power",
        Severity.INFO,
        Action.NONE,
    ),
}


def _firmware_of(node: Node, model: Model) -> tuple[int, list[str], str]:
    """How many adapters are of a model, their versions, and the usual one."""
    like = adapters_of(node, model)
    versions = [nic.firmware for nic in like if isinstance(nic.firmware, str)]
    return len(like), versions, commonest(sorted(versions, reverse=True)) if versions else ""


@rule("ib.firmware-mixed")
def firmware_mixed(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.nics, Missing):
        yield node.snapshot.nics
    for nic in node.nics:
        like, versions, usual = node.once(_firmware_of, model_of(nic))
        if like < 2:
            yield NOT_APPLICABLE
        elif isinstance(nic.firmware, Missing):
            yield Unread(nic.firmware, nic.name)
        elif nic.firmware == usual:
            yield PASS
        else:
            expected = f"{usual}, as on {versions.count(usual)} of {len(versions)} like adapters"
            evidence = [Evidence("firmware", nic.firmware, expected, nic.cite("firmware"))]
            yield Fault(node.port_subject(nic), "the firmware differs from its siblings'", evidence)


@rule("ib.adapter-failed")
def adapter_failed(node: Node) -> Iterator[Outcome]:
    def describe(events: list[Event]) -> Fault:
        subject = node.subject_at(events[0].pci, "NIC")
        device = node.pci.devices.get(events[0].pci or "")
        # A virtual function logs the same when its guest or container is torn down.
        severity = Severity.WARN if device and device.virtual_function else None
        return Fault(subject, "the adapter's firmware has failed", [quote(events)], severity)

    named = set()
    for outcome in judge_events(node, node.events(Kind.NIC_FAILED), describe, _recovered):
        if isinstance(outcome, Fault) and outcome.severity is None:
            named.add(outcome.subject.pci)
        yield outcome
    for nic in (nic for nic in node.nics if is_missing(nic.trouble, Why.FAILED, Why.LOST)):
        reason = nic.trouble.detail if nic.trouble is not None else ""
        evidence = [Evidence("reading it", reason, source=nic.cite("trouble"))]
        advice = "run ibstat <adapter> again, and read the kernel log"
        summary = "the adapter could not be read"
        yield Fault(node.port_subject(nic), summary, evidence, Severity.WARN, Action.WATCH, advice)
    yield from (fault for fault in _without_rdma_device(node) if fault.subject.pci not in named)


def _recovered(event: Event, node: Node) -> str | None:
    for later in node.events(Kind.NIC_RECOVERED):
        if later.pci == event.pci and later.last.order > event.last.order:
            return "the driver has logged since that the adapter recovered"
    return rebooted_since(event, node)


def _without_rdma_device(node: Node) -> Iterator[Fault]:
    nics = value_or(node.snapshot.nics, ())
    if not node.is_complete("nics") or any(isinstance(nic.pci, Missing) for nic in nics):
        return
    # Bonded ports share one device, and can span cards.
    if any("bond" in nic.name for nic in nics):
        return
    served = {card_of(nic.pci) for nic in nics if isinstance(nic.pci, str)}
    ours = (d for d in node.pci.with_role(Role.NIC) if "vfio" not in value_or(d.driver, ""))
    cards = {card_of(device.address): device for device in reversed(list(ours))}
    infiniband = sorted(d.address for d in cards.values() if d.class_code == INFINIBAND_CLASS)
    if infiniband and not nics:
        yield _no_rdma_driver(node, infiniband)
    for card, device in sorted(cards.items()):
        if card in served:
            continue
        kind = (device.vendor, device.device, device.class_code)
        like = [c for c, d in cards.items() if (d.vendor, d.device, d.class_code) == kind]
        working = sum(other in served for other in like)
        # An Ethernet card may have RoCE switched off on purpose.
        proven = working * 2 > len(like) or (working and device.address in infiniband)
        if proven:
            evidence = [
                Evidence("RDMA device", "none", f"one, as on {working} like adapters", "sysfs"),
                Evidence(
                    "kernel driver", value_or(device.driver, "none"), source=device.cite("driver")
                ),
            ]
            summary = "the adapter is on the PCI bus but has no RDMA device"
            yield Fault(node.subject_at(device.address, "NIC"), summary, evidence)


def _no_rdma_driver(node: Node, addresses: list[str]) -> Fault:
    needed = node.expect.rail_adapters or node.expect.active_ports
    return Fault(
        Subject("RDMA driver"),
        "no InfiniBand adapter has an RDMA device",
        [Evidence("on the PCI bus", listed(addresses), source="sysfs")],
        None if needed else Severity.WARN,
        Action.RELOAD_DRIVER,
        "load the adapters' RDMA driver (modprobe mlx5_ib); a new kernel may need it rebuilt",
    )


@rule("ib.adapter-warning")
def adapter_warning(node: Node) -> Iterator[Outcome]:
    def describe(events: list[Event]) -> Fault:
        summary, severity, action = _WARNINGS[events[0].kind]
        advice = "nothing, unless the adapter also misbehaves" if action is Action.NONE else None
        subject = node.subject_at(events[0].pci, "NIC")
        return Fault(subject, summary, [quote(events)], severity, action, advice)

    for kind in _WARNINGS:
        yield from judge_events(node, node.events(kind), describe)
