"""Host memory, system disks and NVMe drives."""

import re
from collections.abc import Iterator

from nodevet.checks.logged import judge_events, quote, rebooted_since
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import rule
from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.host import Disk, NvmeController
from nodevet.model.reading import Missing, Why, value_or

_MIB = 1 << 20
_NVME_GONE = ("dead", "deleting", "deleting (no IO)")
_NVME_WATCH = "read the drive's health log (nvme smart-log /dev/<device>) if this repeats"


def _memory_events(node: Node, grade: Grade) -> list[Event]:
    return [event for event in node.events(Kind.EDAC) if event.grade is grade]


def _memory_part(label: str | None) -> Subject:
    """A line that names no DIMM gives only its controller."""
    kind = "memory controller" if re.fullmatch(r"MC\d+", label or "") else "DIMM"
    return Subject(f"{kind} {label}")


@rule("host.memory-uncorrected")
def memory_uncorrected(node: Node) -> Iterator[Outcome]:
    controllers = node.snapshot.memory_controllers
    logged = _memory_events(node, Grade.FATAL)
    if isinstance(controllers, Missing):
        yield controllers
    counted_any = False
    for controller in value_or(controllers, ()):
        errors = controller.uncorrected
        if isinstance(errors, Missing) or not errors:
            yield Unread(errors, controller.name) if isinstance(errors, Missing) else PASS
            continue
        counted_any = True
        evidence = [Evidence(f"{controller.name} ue_count", str(errors), "0", controller.source)]
        part = f"DIMM {listed(controller.failed_dimms)}" if controller.failed_dimms else ""
        subject = Subject(part or f"memory controller {controller.name}")
        summary = f"{counted(errors, 'uncorrected error')} in host memory"
        yield Fault(subject, summary, evidence + ([quote(logged)] if logged else []))

    def describe(events: list[Event]) -> Fault:
        summary = f"{counted(sum(e.count for e in events), 'uncorrected error')} in host memory"
        return Fault(_memory_part(events[0].device), summary, [quote(events)])

    if logged and not counted_any:
        yield from judge_events(node, logged, describe, cleared_by=lambda event, node: None)


@rule("host.memory-corrected")
def memory_corrected(node: Node) -> Iterator[Outcome]:
    controllers, limit = node.snapshot.memory_controllers, node.thresholds.host_corrected_errors
    if isinstance(controllers, Missing):
        yield controllers
        logged = [e for e in _memory_events(node, Grade.CORRECTED) if not rebooted_since(e, node)]
        for dimm in dict.fromkeys(event.device for event in logged):
            events = [event for event in logged if event.device == dimm]
            total = sum(event.count for event in events)
            severity = None if total >= limit else Severity.INFO
            summary = f"{counted(total, 'corrected error')} in host memory"
            yield Fault(_memory_part(dimm), summary, [quote(events)], severity)
    for controller in value_or(controllers, ()):
        errors = controller.corrected
        if isinstance(errors, Missing) or errors < limit:
            yield Unread(errors, controller.name) if isinstance(errors, Missing) else PASS
            continue
        evidence = [Evidence("ce_count", f"{errors:,}", f"fewer than {limit:,}", controller.source)]
        summary = f"{counted(errors, 'corrected error')} in host memory"
        yield Fault(Subject(f"memory controller {controller.name}"), summary, evidence)


@rule("host.machine-check")
def machine_check(node: Node) -> Iterator[Outcome]:
    def describe(events: list[Event]) -> Fault:
        if fatal := [event for event in events if event.grade is Grade.FATAL]:
            return Fault(
                Subject("host"), "an uncorrected hardware error was logged", [quote(fatal)]
            )
        earlier = all(event.device == "previous boot" for event in events)
        summary = (
            "a hardware error from before this boot" if earlier else "a recoverable hardware error"
        )
        summary = f"the firmware logged {summary}"
        advice = "find the part in the BMC's event log (ipmitool sel elist)"
        return Fault(Subject("host"), summary, [quote(events)], Severity.WARN, Action.WATCH, advice)

    events = [event for event in node.events(Kind.MCE) if event.grade is not Grade.CORRECTED]
    return judge_events(node, events, describe)


def _disk_subject(disk: Disk) -> Subject:
    return Subject(disk.mount, None, f"{disk.filesystem} on {disk.device}")


@rule("host.disk-full")
def disk_full(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.disks, Missing):
        yield node.snapshot.disks
    for disk in value_or(node.snapshot.disks, ()):
        yield _space(disk, node)


def _space(disk: Disk, node: Node) -> Outcome:
    free, total, limits = disk.free_bytes, disk.total_bytes, node.thresholds
    if isinstance(free, Missing):
        return Unread(free, disk.mount)
    if disk.free_inodes == 0:
        evidence = [Evidence("free inodes", "0", source="statvfs")]
        return Fault(_disk_subject(disk), "the filesystem has no inodes left", evidence)
    size = value_or(total, 0)
    if free * 100 >= size * limits.disk_free_percent:  # However few bytes that is, on a small one.
        return PASS
    full = free < limits.disk_free_mib * _MIB
    evidence = [Evidence("free", f"{free // _MIB:,} of {size // _MIB:,} MiB", source="statvfs")]
    summary = "the filesystem is full" if full else "the filesystem is nearly full"
    return Fault(_disk_subject(disk), summary, evidence, None if full else Severity.WARN)


@rule("host.disk-read-only")
def disk_read_only(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.disks, Missing):
        yield node.snapshot.disks
    for disk in value_or(node.snapshot.disks, ()):
        evidence = [Evidence("filesystem", "read-only", "writable", "mount table")]
        fault = Fault(_disk_subject(disk), "the filesystem has gone read-only", evidence)
        yield fault if disk.read_only else PASS


@rule("host.nvme")
def nvme(node: Node) -> Iterator[Outcome]:
    drives = {drive.name: drive for drive in value_or(node.snapshot.nvme, ())}
    if isinstance(node.snapshot.nvme, Missing):
        yield node.snapshot.nvme
    yield from map(_controller_state, drives.values())

    def describe(events: list[Event]) -> Fault:
        subject = Subject(events[0].device or "NVMe")
        if fatal := [event for event in events if event.grade is Grade.FATAL]:
            return Fault(subject, "the kernel gave up on the NVMe controller", [quote(fatal)])
        summary = "the NVMe controller timed out and was reset"
        return Fault(subject, summary, [quote(events)], Severity.WARN, Action.WATCH, _NVME_WATCH)

    def cleared_by(event: Event, node: Node) -> str | None:
        drive = drives.get(event.device or "")
        back = event.grade is Grade.FATAL and drive is not None and drive.state == "live"
        return "the controller is live again" if back else rebooted_since(event, node)

    named = {name for name, drive in drives.items() if drive.state in _NVME_GONE}
    if not isinstance(node.snapshot.log, Missing):
        events = [event for event in node.events(Kind.NVME) if event.device not in named]
        yield from judge_events(node, events, describe, cleared_by)


def _controller_state(drive: NvmeController) -> Outcome:
    if isinstance(drive.state, Missing):
        return Unread(drive.state, drive.name)
    if drive.state == "live":
        return PASS
    subject = Subject(drive.name, value_or(drive.pci, None), value_or(drive.model, ""))
    evidence = [Evidence("controller state", drive.state, "live", drive.source)]
    if drive.state in _NVME_GONE and value_or(drive.transport, "pcie") == "pcie":
        return Fault(subject, "the NVMe controller is down", evidence)
    summary = "the NVMe controller is not ready"
    return Fault(subject, summary, evidence, Severity.WARN, Action.WATCH, _NVME_WATCH)


@rule("host.sockets")
def sockets(node: Node) -> Iterator[Outcome]:
    expected, found = node.expect.sockets, len(node.graph.sockets)
    if expected is None:
        yield NOT_APPLICABLE
    elif found >= expected:
        yield PASS
    elif not found or any(isinstance(each.socket, Missing) for each in node.graph.cpu_nodes):
        yield Missing(Why.ABSENT, "the NUMA nodes do not tell the sockets apart")
    else:
        source, severity = node.expectations.basis("sockets")
        evidence = [Evidence("sockets with CPUs online", str(found), str(expected), source)]
        yield Fault(
            Subject("host"), f"only {found} of {expected} sockets are up", evidence, severity
        )
