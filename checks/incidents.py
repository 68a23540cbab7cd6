"""When an incident opens, changes and closes. The caller supplies the clock, and stores them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nodevet.checks import incidents_scene as scenes
from nodevet.checks.incidents_scene import Fault, Scene, escalated, folded, is_past, members
from nodevet.checks.incidents_verdict import unacknowledged
from nodevet.checks.slow_start import RULE as SLOW_START
from nodevet.model.findings import Action, Finding, Report, Severity
from nodevet.model.history import WINDOW_S, Incident, Workload
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.clearing import clearing

NEW = 0  # The id of an incident that has not been stored yet.
FLAP_FACTOR = 10  # A fault that returns within this many waits of closing is the same incident.
_SEEN_EVERY_S = 60
_SETTLED_UPTIME_S = 600  # Links and services are down for a while after any boot.
_MOST_WORKLOADS = 64
_TELLING_FIRST = (scenes.REPLACEMENT, scenes.ACK, scenes.REBOOT, scenes.RESET, scenes.RECOVERY)

Happening = Literal["opened", "escalated", "updated", "closed"]


class Change(NamedTuple):
    event: Happening
    incident: Incident


class Tracker:
    """Remembers only how long each fault has held, or has been gone."""

    def __init__(self, clear_after_s: float) -> None:
        self.clear_after_s = clear_after_s
        self.next_look_s: float | None = None  # When a wait ends, on the steady clock.
        self._held_since: dict[Fault, float] = {}
        self._well_since: dict[Fault, float] = {}

    def step(
        self,
        report: Report,
        snapshot: Snapshot,
        incidents: Sequence[Incident],
        workloads: Iterable[Workload],
        steady_s: float,
    ) -> list[Change]:
        """`report` has not been through `with_incidents`. The clock `steady_s` never steps."""
        self._scene = scene = Scene(report, snapshot, incidents)
        self._now, self._steady_s, self._workloads = snapshot.time or 0, steady_s, tuple(workloads)
        known = tuple(incidents)
        serious = (each for each in report.findings if each.severity is not Severity.INFO)
        findings = [rest for each in serious if (rest := unacknowledged(each, scene, known))]
        findings = [each for each in findings if not self._only_recalls(each, known)]
        self._found = {fault for finding in findings for fault in scene.faults(finding)}
        self._held_since = {fault: self._held_since.get(fault, steady_s) for fault in self._found}
        self._was_well_since, self._well_since, self.next_look_s = self._well_since, {}, None

        ongoing = [each for each in known if each.closed is None]
        claims: dict[int, list[Finding]] = {}
        changes = []
        for finding in findings:
            if owner := self._owner(finding, [i for i in ongoing if _may_take(i, finding)]):
                claims.setdefault(owner.id, []).append(finding)
            elif self._has_held(finding) and not self._scene.was_cured(finding, known):
                changes.append(self._open(finding, known))
        for incident in ongoing:
            changes += self._follow(incident, claims.get(incident.id, []))
        return changes

    def _only_recalls(self, finding: Finding, known: tuple[Incident, ...]) -> bool:
        if finding.severity is Severity.FAIL or finding.rule not in clearing().recalls:
            return False
        return any(
            incident.part == self._scene.part_of(finding.subject)
            and incident.finding.rule != finding.rule
            and incident.finding.rule.split(".")[0] == finding.rule.split(".")[0]
            and abs(self._now - (incident.closed or self._now)) < WINDOW_S
            for incident in known
        )

    def _waited(self, since: float, wait_s: float) -> bool:
        if self._steady_s < (end := since + wait_s):
            self.next_look_s = min(end, self.next_look_s or end)
        return self._steady_s >= end

    def _has_held(self, finding: Finding) -> bool:
        rules = clearing()

        def hold_s(each: Finding) -> float:
            at_once = each.severity is Severity.FAIL or is_past(each) or each.rule == SLOW_START
            return rules.hold_s.get(each.rule, 0 if at_once else rules.warning_hold_s)

        return any(
            self._waited(self._held_since[self._scene.fault(each)], hold_s(each))
            for each in members(finding)
        )

    def _owner(self, finding: Finding, incidents: Sequence[Incident]) -> Incident | None:
        """Folding can change a fault's lead rule, so any rule in common will do."""
        scene = self._scene
        faults, part = scene.faults(finding), scene.part_of(finding.subject)
        sharing = [each for each in incidents if faults & scene.faults(each.finding, each)]
        led = [each for each in sharing if scene.fault(each.finding, each) == scene.fault(finding)]
        kindred = (
            each
            for each in incidents
            if each.part == part and part in scene.labels and _are_kindred(finding, each.finding)
        )
        return next(iter(led or sharing or kindred), None)

    def _open(self, finding: Finding, known: tuple[Incident, ...]) -> Change:
        scene, now = self._scene, self._now
        recent = [
            each for each in reversed(known) if self._may_resume(each) and _may_take(each, finding)
        ]
        if old := self._owner(finding, recent):
            resumed = self._seen(replace(old, closed=None, cleared_by=""), [finding], [])
            # An ack does not mend a state, but whoever gave it needs no second alert.
            return Change("updated" if old.cleared_by == scenes.ACK else "opened", resumed)
        part = scene.part_of(finding.subject)
        fresh = Incident(
            id=NEW,
            key=f"{finding.rule} {part}",
            part=part,
            finding=finding,
            opened=now,
            last_seen=now,
            boot_id=scene.snapshot.boot_id,
            serial=scene.serials.get(part),
            recurrence=scene.recurrence(finding, known),
            workloads=self._workloads_of(finding),
        )
        return Change("opened", self._seen(fresh, [finding], []))

    def _may_resume(self, incident: Incident) -> bool:
        if incident.closed is None or self._scene.rebooted(incident):
            return False
        if incident.cleared_by == scenes.ACK:  # Its record of what was acknowledged must stay.
            resumable = not any(map(is_past, members(incident.finding)))
        else:
            resumable = incident.cleared_by == scenes.RECOVERY
        ended = incident.closed if incident.closed <= self._now else incident.last_seen
        return resumable and abs(self._now - ended) < max(self.clear_after_s, 1) * FLAP_FACTOR

    def _workloads_of(self, finding: Finding) -> tuple[Workload, ...]:
        """A fault in anything but a GPU may touch every job on the node."""
        parts = {fault.part for fault in self._scene.faults(finding)}
        on_gpus = self._scene.part_of(finding.subject).startswith("GPU-")
        return tuple(w for w in self._workloads if w.gpu in parts or not on_gpus)[:_MOST_WORKLOADS]

    def _follow(self, incident: Incident, findings: list[Finding]) -> Iterator[Change]:
        scene = self._scene
        claimed = {fault for finding in findings for fault in scene.faults(finding)}
        lingering, reasons = [], []
        for each in members(incident.finding):
            fault = scene.fault(each, incident)
            if fault in claimed:
                continue
            reason = None if fault in self._found else scene.cleared_by(each, incident)
            if reason is None or not self._has_stayed_well(each, fault, reason):
                lingering.append(each)
            else:
                reasons.append(reason)
        if findings:
            after = self._seen(self._after_reboot(incident, findings[0]), findings, lingering)
            worse = _is_worse(after, incident)
            if worse or _differs(after, incident):
                yield Change("escalated" if worse else "updated", after)
        elif not lingering:
            reason = next((each for each in _TELLING_FIRST if each in reasons), reasons[0])
            if self._now < incident.opened:  # The clock has been set back.
                incident = replace(incident, last_seen=self._now)
            closed = max(self._now, incident.opened)
            yield Change("closed", replace(incident, closed=closed, cleared_by=reason))

    def _has_stayed_well(self, finding: Finding, fault: Fault, reason: str) -> bool:
        if scenes.outlasts_its_evidence(finding) or reason in (scenes.REPLACEMENT, scenes.IGNORED):
            return True
        if finding.rule in clearing().reset:
            return True
        since = self._well_since[fault] = self._was_well_since.get(fault, self._steady_s)
        return self._waited(since, self.clear_after_s)

    def _after_reboot(self, incident: Incident, finding: Finding) -> Incident:
        scene = self._scene
        settled = value_or(scene.snapshot.host.uptime_s, 0) >= _SETTLED_UPTIME_S
        if not scene.rebooted(incident) or not (settled or any(map(is_past, members(finding)))):
            return incident
        recurrence = incident.recurrence + scene.is_same_fault(finding, incident)
        return replace(
            incident,
            boot_id=scene.snapshot.boot_id,
            recurrence=recurrence,
            logged=None,
        )

    def _seen(self, incident: Incident, found: list[Finding], lingering: list[Finding]) -> Incident:
        scene = self._scene
        current = [each for finding in found for each in members(finding)]
        current[0] = escalated(current[0], incident.recurrence)
        # The lead stays while it lingers, unless something at least as grave has come.
        old_lead = members(incident.finding)[0]
        outranks = old_lead in lingering and old_lead.severity.rank > current[0].severity.rank
        finding = folded([*lingering, *current] if outranks else [*current, *lingering])
        if finding.severity.rank < incident.finding.severity.rank:  # It is told as at its worst.
            known = scene.faults(incident.finding, incident)
            news = [each for each in current if scene.fault(each) not in known]
            finding = folded([*members(incident.finding), *news])
        moved = finding.subject != incident.finding.subject
        logged = scene.last_logged(folded(current))
        if logged and incident.logged:
            logged = max(logged[0], incident.logged[0]), logged[1]
        return replace(
            incident,
            finding=finding,
            part=scene.part_of(finding.subject) if moved else incident.part,
            last_seen=self._now,
            logged=logged or incident.logged,
            workloads=incident.workloads or self._workloads_of(finding),
        )


def _may_take(incident: Incident, finding: Finding) -> bool:
    """An ack answers for what was known then, so news gets an incident of its own."""
    graver = finding.severity.rank > incident.finding.severity.rank
    return not (incident.acknowledged_by and (graver or any(map(is_past, members(finding)))))


def _are_kindred(one: Finding, other: Finding) -> bool:
    """Two rules that fail one part, or that ask for the same repair of it, see one fault."""
    both_fail = one.severity is other.severity is Severity.FAIL
    return both_fail or (one.action is other.action and one.action.needs_technician)


def _is_worse(after: Incident, before: Incident) -> bool:
    graver = after.finding.severity.rank > before.finding.severity.rank
    condemned = Action.REPLACE_GPU is after.finding.action is not before.finding.action
    return graver or condemned or after.recurrence > before.recurrence


def _differs(after: Incident, before: Incident) -> bool:
    """Readings in the evidence drift all the time, which is no reason to write it again."""

    def essence(incident: Incident) -> object:
        rules = [
            (m.rule, m.subject, m.severity, m.action, m.evidence if is_past(m) else ())
            for m in members(incident.finding)
        ]
        return rules, incident.logged, incident.boot_id, incident.workloads

    return essence(after) != essence(before) or (
        abs(after.last_seen - before.last_seen) >= _SEEN_EVERY_S
    )
