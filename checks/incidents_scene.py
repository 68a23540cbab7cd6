"""A report and its snapshot, asked what they show about an incident."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Finding, Report, Severity, Subject
from nodevet.model.history import Incident
from nodevet.model.metrics import gpu_key, port_key
from nodevet.model.pci import card_of
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.clearing import clearing

ACK, IGNORED, REBOOT, RECOVERY = "ack", "ignored", "reboot", "recovery"
REPLACEMENT, RESET = "replacement", "reset"
_CURED_BY_RESTART = (Action.RESET_GPU, Action.REBOOT)
_CODE = re.compile(r"\bS?Xid ([0-9]+)")
_PORT_KEY = re.compile(r"[0-9a-f:.]+/[0-9]+")


class Fault(NamedTuple):
    """One rule broken by one part. An incident has as many as its finding folds together."""

    rule: str
    part: str


def members(finding: Finding) -> list[Finding]:
    return [replace(finding, related=()), *finding.related]


def folded(parts: Sequence[Finding]) -> Finding:
    severity = max((each.severity for each in parts), key=lambda each: each.rank)
    return replace(parts[0], severity=severity, related=tuple(parts[1:]))


def is_past(finding: Finding) -> bool:
    """It tells of something that happened, where a state tells how things are."""
    rules = clearing()
    from_log = any(
        each.source.startswith(("kmsg", "journal", "NVML event")) for each in finding.evidence[:1]
    )
    return finding.rule in rules.logged or finding.rule in rules.counted or from_log


def outlasts_its_evidence(finding: Finding) -> bool:
    return finding.rule in clearing().logged or finding.rule in clearing().replacement


def may_escalate(finding: Finding) -> bool:
    return finding.rule not in clearing().never_escalates and (
        finding.action in _CURED_BY_RESTART or is_past(finding)
    )


def escalated(finding: Finding, recurrence: int) -> Finding:
    """What a restart has failed to cure needs more than another restart."""
    if not recurrence:
        return finding
    times = "once" if recurrence == 1 else f"{recurrence} times"
    note = f"it has come back {times} after a reset or a reboot"
    if finding.note.startswith("it has come back"):
        return finding
    if finding.severity is not Severity.FAIL or finding.action not in _CURED_BY_RESTART:
        return replace(finding, note="; ".join(filter(None, (note, finding.note))))
    advice = "drain the node and have it serviced: restarting has not cured this"
    return replace(finding, note=note, action=Action.SERVICE, advice=advice)


def _codes(finding: Finding) -> set[int]:
    words = " ".join(f"{e.what} {e.seen if e.what == 'also' else ''}" for e in finding.evidence)
    return {int(code) for code in _CODE.findall(words)}


class Scene:
    def __init__(self, report: Report, snapshot: Snapshot, incidents: Iterable[Incident]) -> None:
        self.report, self.snapshot = report, snapshot
        log = value_or(snapshot.log, None)
        self._events = log.events if log else ()
        self._parts: dict[str, str] = {}  # By label, and for GPUs by address.
        self.labels: dict[str, str] = {}
        self.serials: dict[str, str] = {}
        for gpu in value_or(snapshot.gpus, ()):
            part = self._parts[value_or(gpu.pci, gpu.label)] = gpu_key(gpu)
            self.labels[part] = gpu.label
            if isinstance(gpu.serial, str):
                self.serials[part] = gpu.serial
        for nic in value_or(snapshot.nics, ()):
            for port in nic.ports:
                part = self._parts[nic.port_label(port)] = port_key(nic, port)
                self.labels[part] = nic.port_label(port)
        # A GPU that has gone, or gives no UUID, is taken for the last one known at its address.
        for incident in sorted(incidents, key=lambda each: -each.last_seen):
            address, gone = incident.finding.subject.pci, incident.part not in self.labels
            if (
                address
                and gone
                and incident.part.startswith("GPU-")
                and self._parts.get(address, address) == address
            ):
                self._parts[address] = incident.part

    def part_of(self, subject: Subject) -> str:
        known = self._parts.get(subject.pci or "") or self._parts.get(subject.device)
        return known or (subject.pci if subject.device.startswith("GPU") else "") or subject.device

    def fault(self, finding: Finding, incident: Incident | None = None) -> Fault:
        """A stored finding names its part as it was then numbered and placed."""
        subject = finding.subject
        if incident is not None:
            lead = incident.finding.subject
            same = subject.device == lead.device and subject.pci == lead.pci
            # A GPU that was lost before it ever gave its UUID is known by its address alone.
            if same and incident.part != subject.pci:
                return Fault(finding.rule, incident.part)
        return Fault(finding.rule, self.part_of(subject))

    def faults(self, finding: Finding, incident: Incident | None = None) -> set[Fault]:
        return {self.fault(each, incident) for each in members(finding)}

    def rebooted(self, incident: Incident) -> bool:
        boots = (incident.boot_id, self.snapshot.boot_id)
        return None not in boots and boots[0] != boots[1]

    def last_logged(self, finding: Finding) -> tuple[float, int] | None:
        events = [event for each in members(finding) for event in self._lines_of(each)]
        if not events:
            return None
        return max(e.last.uptime_s or 0 for e in events), sum(e.count for e in events)

    def _lines_of(self, finding: Finding) -> list[Event]:
        quoted, codes = {each.seen for each in finding.evidence}, _codes(finding)
        like = {(e.kind, e.code, e.pci) for e in self._events if e.text in quoted}
        like |= {(kind, code, pci) for kind, _, pci in like for code in codes}
        return [e for e in self._events if (e.kind, e.code, e.pci) in like]

    def is_acknowledged(self, finding: Finding, incidents: Iterable[Incident]) -> bool:
        """Somebody has answered for it, and nothing has been logged or counted since."""
        if not is_past(finding):
            return False
        return any(
            self._is_no_newer(finding, old, incident)
            for incident in incidents
            if incident.cleared_by == ACK and not self.rebooted(incident)
            for old in members(incident.finding)
            if self.fault(old, incident) == self.fault(finding)
        )

    def _is_no_newer(self, finding: Finding, old: Finding, incident: Incident) -> bool:
        logged, then = self.last_logged(finding), incident.logged
        if logged and then and (logged[0] > then[0] or logged[1] > then[1]):
            return False
        texts = {event.text for event in self._events}
        counts = {(e.what, e.seen) for e in finding.evidence if e.seen not in texts}
        counts = {count for count in counts if not count[0].startswith(("also", "followed"))}
        same_counts = counts <= {(e.what, e.seen) for e in old.evidence}
        return same_counts and (logged is None or then is not None)

    def was_cured(self, finding: Finding, incidents: Iterable[Incident]) -> bool:
        """Its lines are those of an incident that a reset closed. Unloading the driver again
        takes away the proof that the GPU answers, but logs no new fault.
        """
        logged = self.last_logged(finding)
        if logged is None or any(m.rule not in clearing().logged for m in members(finding)):
            return False
        return any(
            incident.cleared_by == RESET
            and not self.rebooted(incident)
            and incident.logged is not None
            and logged[0] <= incident.logged[0]
            and self.faults(finding) <= self.faults(incident.finding, incident)
            for incident in incidents
        )

    def recurrence(self, finding: Finding, incidents: Iterable[Incident]) -> int:
        """How many times it has now come back after a reset or a reboot."""
        counts = [
            incident.recurrence + 1
            for incident in incidents
            if incident.cleared_by in (RESET, REBOOT) and self.is_same_fault(finding, incident)
        ]
        return max(counts, default=0)

    def is_same_fault(self, finding: Finding, incident: Incident) -> bool:
        return any(
            self.fault(new) == self.fault(old, incident)
            and may_escalate(new)
            and (not _codes(new) or bool(_codes(new) & _codes(old)))
            for new in members(finding)
            for old in members(incident.finding)
        )

    def cleared_by(self, finding: Finding, incident: Incident) -> str | None:
        """Why one member of an incident, which the report no longer finds, no longer stands."""
        rule, rules = finding.rule, clearing()
        part = self.fault(finding, incident).part
        if rule not in self.report.statuses or finding.subject.device in self.report.ignored:
            return IGNORED
        if self._was_replaced(finding, part, incident):
            return REPLACEMENT
        if incident.acknowledged_by and outlasts_its_evidence(finding):
            return ACK
        for_service = rule in rules.logged_until_serviced and finding.action.needs_technician
        if rule in rules.replacement or for_service:
            return None
        if rule in rules.logged:
            return REBOOT if self.rebooted(incident) else self._repair(finding, part, incident)
        if not self._reads_well(finding, part):
            return None
        if self.rebooted(incident):
            return REBOOT
        by_reset = rule in rules.reset or finding.action is Action.RESET_GPU
        return RESET if by_reset and self._was_reset(finding, incident) else RECOVERY

    def _was_reset(self, finding: Finding, incident: Incident) -> bool:
        loads = (e.last.time or 0 for e in self._events if e.kind is Kind.DRIVER_LOAD)
        return finding.rule in clearing().reset or max(loads, default=0) > incident.opened

    def _was_replaced(self, finding: Finding, part: str, incident: Incident) -> bool:
        if part in self.labels:
            serials = (incident.serial, self.serials.get(part))
            return part == incident.part and None not in serials and serials[0] != serials[1]
        successor = self.part_of(finding.subject)
        known = successor in self.labels and not successor.startswith(finding.subject.pci or "?")
        return known and part != finding.subject.pci

    def _repair(self, finding: Finding, part: str, incident: Incident) -> str | None:
        """The rule calls it cleared, or else its lines have gone and left a later repair."""
        for each in self.report.findings:
            if self.fault(each) == (finding.rule, part) and each.summary.startswith("cleared"):
                logged = self.last_logged(each)
                if not (logged and incident.logged and logged[0] < incident.logged[0]):
                    return RESET
        if incident.logged is None or not self._reads_well(finding, part):
            return None
        of_a_gpu = finding.rule.startswith(("xid.", "sxid.", "gpu."))
        for event in self._events:
            here = card_of(event.pci or "") == card_of(finding.subject.pci or "")
            recovered = here and (
                event.grade is Grade.RECOVERED or event.kind is Kind.NIC_RECOVERED
            )
            reloaded = of_a_gpu and event.kind is Kind.DRIVER_LOAD and self._gpus_answer()
            if (recovered or reloaded) and (event.last.uptime_s or 0) > incident.logged[0]:
                return RESET
        return None

    def _gpus_answer(self) -> bool:
        gpus = value_or(self.snapshot.gpus, ())
        return bool(gpus) and all(gpu.trouble is None for gpu in gpus)

    def _reads_well(self, finding: Finding, part: str) -> bool:
        """A part that has vanished, or that the rule could not read, has not recovered."""
        is_identity = part.startswith("GPU-") or bool(_PORT_KEY.fullmatch(part))
        if is_identity and part not in self.labels:
            return False
        label = self.labels.get(part, finding.subject.device)
        return not any(
            gap.rule == finding.rule
            and (not gap.devices or label in gap.devices or label.split(":")[0] in gap.devices)
            for gap in self.report.not_checked
        )
