"""Network filesystems and the health of NVMe drives. The pcie rules judge the drives' links."""

import errno
import os
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, duration, listed
from nodevet.checks.registry import rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.host import NvmeController
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.model.storage import Mount

_SPARE_LOW, _UNRELIABLE, _READ_ONLY, _BACKUP_FAILED = 0x01, 0x04, 0x08, 0x10
_HEALTH_LOG = "NVMe health log"
_REACH_THE_SERVER = (
    "see whether other nodes reach the server; if they do, check this node's network"
)


def mount_subject(mount: Mount) -> Subject:
    return Subject(mount.mount, None, f"{mount.filesystem} on {mount.device}")


def _network_mounts(node: Node) -> list[Mount]:
    mounts = value_or(node.snapshot.mounts, ())
    return [mount for mount in mounts if mount.is_network and not node.ignores(mount.mount)]


@rule("storage.mount-stale")
def mount_stale(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.mounts, Missing):
        yield node.snapshot.mounts
    for mount in _network_mounts(node):
        if isinstance(mount.answers, Missing):
            yield Unread(mount.answers, mount.mount)
        else:
            yield PASS if mount.answers else _as_it_matters(_unanswered(mount, node), mount)


def _as_it_matters(fault: Fault, mount: Mount) -> Fault:
    """A deleted volume can outlive its pod, and the next pod gets a mount of its own."""
    if "/kubelet/" not in mount.mount:
        return fault
    return replace(fault, severity=Severity.WARN, note="it is a volume of a pod, not of the node")


def _unanswered(mount: Mount, node: Node) -> Fault:
    subject = mount_subject(mount)
    if mount.error:
        number = getattr(errno, mount.error, None)
        words = f"{mount.error}, {os.strerror(number)}" if isinstance(number, int) else mount.error
        evidence = [Evidence("statfs", words)]
        if mount.error == "ESTALE":
            return Fault(subject, "the mount is stale", evidence)
        advice = f"{_REACH_THE_SERVER}; mount it again if it stays broken"
        return Fault(subject, "the mount gives errors", evidence, None, Action.CHECK_FABRIC, advice)
    evidence = [Evidence("statfs", f"no answer after {duration(mount.silent_s)}")]
    if mount.silent_s >= node.thresholds.mount_silent_s or _is_known_to_be_out(mount, node):
        summary = "the mount does not answer"
        return Fault(subject, summary, evidence, None, Action.CHECK_FABRIC, _REACH_THE_SERVER)
    advice = "check again: the server may only be busy"
    return Fault(
        subject, "the mount is slow to answer", evidence, Severity.WARN, Action.WATCH, advice
    )


def _is_known_to_be_out(mount: Mount, node: Node) -> bool:
    """The agent has waited for longer than a check with a short timeout can."""
    still_open = (each.finding for each in node.history.incidents if each.closed is None)
    wanted = ("storage.mount-stale", mount.mount, Severity.FAIL)
    return any((each.rule, each.subject.device, each.severity) == wanted for each in still_open)


@rule("storage.lustre-target")
def lustre_target(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.mounts, Missing):
        yield node.snapshot.mounts
    for mount in (each for each in _network_mounts(node) if each.filesystem == "lustre"):
        if isinstance(lost := mount.lost_targets, Missing):
            yield Unread(lost, mount.mount)
        elif not lost:
            yield PASS
        else:
            evidence = [Evidence("connections", listed(lost), "FULL or IDLE", "Lustre client")]
            summary = f"the client has lost {counted(len(lost), 'Lustre target')}"
            yield Fault(mount_subject(mount), summary, evidence)


def _drive_subject(drive: NvmeController, node: Node) -> Subject:
    if isinstance(drive.pci, str):
        return node.subject_at(drive.pci, "NVMe")
    return Subject(drive.name, None, value_or(drive.model, ""))


def _holds(drive: NvmeController, node: Node) -> list[Evidence]:
    mounts = value_or(node.snapshot.mounts, ())
    above = [mount.mount for mount in mounts if drive.name in value_or(mount.drives, ())]
    return [Evidence("holds", listed(above))] if above else []


def _unread(reading: Missing, drive: NvmeController) -> Outcome:
    return NOT_APPLICABLE if is_missing(reading, Why.UNSUPPORTED) else Unread(reading, drive.name)


@rule("storage.nvme-health")
def nvme_health(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.nvme, Missing):
        yield node.snapshot.nvme
    for drive in value_or(node.snapshot.nvme, ()):
        yield _health(drive, node)


def _health(drive: NvmeController, node: Node) -> Outcome:
    bits, limits = drive.critical_warning, node.thresholds
    if isinstance(bits, Missing):
        return _unread(bits, drive)
    used, errors = value_or(drive.used_percent, 0), value_or(drive.media_errors, 0)
    # Many drives raise the reliability bit on reaching their rated endurance, and work on.
    unreliable = bits & _UNRELIABLE and used < 100
    signs = {
        "the drive has gone read-only": bits & _READ_ONLY,
        "the drive says that it is no longer reliable": unreliable,
        "the drive is running out of spare blocks": bits & _SPARE_LOW,
        "the drive's power-loss protection has failed": bits & _BACKUP_FAILED,
        f"the drive has counted {counted(errors, 'media error')}": errors
        >= limits.nvme_media_errors,
        "the drive is worn": used >= limits.nvme_used_percent or bits & _UNRELIABLE,
    }
    if not (summary := next((words for words, shows in signs.items() if shows), None)):
        return PASS
    figures = f"{value_or(drive.spare_percent, '?')}% spare, {used}% used, {errors:,} media errors"
    evidence = [
        Evidence("critical warning", f"{bits:#04x}", "0x00" if bits else None, _HEALTH_LOG),
        Evidence("media", figures, source=_HEALTH_LOG),
        *_holds(drive, node),
    ]
    if bits & _READ_ONLY or unreliable:
        return Fault(_drive_subject(drive, node), summary, evidence)
    advice = "plan to replace the drive, and keep nothing on it that has no copy"
    return Fault(_drive_subject(drive, node), summary, evidence, Severity.WARN, advice=advice)


@rule("storage.nvme-temperature")
def nvme_temperature(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.nvme, Missing):
        yield node.snapshot.nvme
    for drive in value_or(node.snapshot.nvme, ()):
        if isinstance(drive.too_hot, Missing):
            yield _unread(drive.too_hot, drive)
        elif not drive.too_hot:
            yield PASS
        else:
            at = "" if isinstance(drive.temperature_c, Missing) else f" at {drive.temperature_c} C"
            evidence = [Evidence("temperature alarm", f"raised{at}"), *_holds(drive, node)]
            summary = "the drive is past its temperature limit, and may be slowing down"
            yield Fault(_drive_subject(drive, node), summary, evidence)
