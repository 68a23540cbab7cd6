"""Corrects a report by what the incidents remember."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.checks.incidents_scene import (
    ACK,
    Scene,
    escalated,
    folded,
    is_past,
    members,
    outlasts_its_evidence,
)
from nodevet.model.findings import Action, Finding, Report, Severity, Status, Verdict
from nodevet.model.history import BUCKET_S, History, Incident
from nodevet.model.snapshot import Snapshot


def with_incidents(report: Report, snapshot: Snapshot, history: History | None) -> Report:
    """Sets aside what is acknowledged, escalates what has come back, and adds what still stands
    although a reboot or a wrapped log has taken its evidence away.
    """
    if history is None or not history.incidents:
        return report
    scene, incidents = Scene(report, snapshot, history.incidents), history.incidents
    findings, statuses = [], dict(report.statuses)
    for finding in report.findings:
        if finding.severity is Severity.INFO:
            findings.append(finding)
            continue
        if rest := unacknowledged(finding, scene, incidents):
            findings.append(escalated(rest, _recurrence(rest, scene, incidents)))
        answered = (m for m in members(finding) if scene.is_acknowledged(m, incidents))
        findings += map(_as_acknowledged, answered)
    for remembered in _still_standing(scene, incidents):
        findings.append(remembered)
        statuses[remembered.rule] = Status.FINDING
    findings.sort(key=lambda finding: -finding.severity.rank)
    return replace(
        report, findings=tuple(findings), statuses=statuses, verdict=_verdict(report, findings)
    )


def since_acknowledged(history: History, now: float | None = None) -> History:
    """For `judge`: an ack answers for its part's past, so rules over time start afresh."""
    acks = {i.part: i.closed for i in history.incidents if i.cleared_by == ACK and i.closed}
    if now is not None:  # One that the clock has gone back past would blind them until then.
        acks = {part: at for part, at in acks.items() if at <= now + BUCKET_S}
    if not acks:
        return history
    buckets = {
        series: tuple(each for each in kept if each.start >= acks[series.device])
        if series.device in acks
        else kept
        for series, kept in history.buckets.items()
    }
    return replace(history, buckets={series: kept for series, kept in buckets.items() if kept})


def unacknowledged(
    finding: Finding, scene: Scene, incidents: tuple[Incident, ...]
) -> Finding | None:
    rest = [each for each in members(finding) if not scene.is_acknowledged(each, incidents)]
    return folded(rest) if rest else None


def _recurrence(finding: Finding, scene: Scene, incidents: tuple[Incident, ...]) -> int:
    ongoing = [
        incident.recurrence + (scene.rebooted(incident) and is_past(finding))
        for incident in incidents
        if incident.closed is None and scene.is_same_fault(finding, incident)
    ]
    return max([scene.recurrence(finding, incidents), *ongoing])


def _as_acknowledged(finding: Finding) -> Finding:
    return replace(
        finding,
        summary=f"acknowledged: {finding.summary}",
        severity=Severity.INFO,
        action=Action.NONE,
        advice="nothing, unless it comes back",
        note="nodevet incidents shows who acknowledged it, and why",
    )


def _still_standing(scene: Scene, incidents: tuple[Incident, ...]) -> Iterator[Finding]:
    serious = (each for each in scene.report.findings if each.severity is not Severity.INFO)
    found = {fault for finding in serious for fault in scene.faults(finding)}
    for incident in (each for each in incidents if each.closed is None):
        standing = [
            each
            for each in members(incident.finding)
            if outlasts_its_evidence(each)
            and scene.fault(each, incident) not in found
            and scene.cleared_by(each, incident) is None
        ]
        if standing:
            lead = standing[0]
            part = scene.fault(lead, incident).part
            # The number of a GPU that has gone may now be a healthy one's.
            gone = f"GPU {lead.subject.pci}" if part.startswith("GPU-") else lead.subject.device
            label = scene.labels.get(part, gone)
            note = f"incident {incident.id} is still open; nodevet ack {incident.id} clears it"
            yield replace(
                folded(standing),
                subject=replace(lead.subject, device=label),
                note="; ".join(filter(None, (lead.note, note))),
            )


def _verdict(report: Report, findings: list[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if Severity.FAIL in severities:
        return Verdict.FAIL
    if report.verdict is Verdict.UNKNOWN or any(gap.blinding for gap in report.not_checked):
        return Verdict.UNKNOWN
    return Verdict.WARN if Severity.WARN in severities else Verdict.PASS
