"""Explains a moment or a job from what the agent recorded: whose fault, and what to do."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodevet.checks.why_clues import Clue, Clues, Weight
from nodevet.checks.why_context import is_in_gap, job_entries, recording_entries
from nodevet.model.findings import Action
from nodevet.model.history import Incident
from nodevet.model.record import Cause, Entry, Explanation, Record
from nodevet.model.snapshot import Snapshot
from nodevet.rules.rule_docs import rule_docs
from nodevet.rules.settings import Settings

MOST_ENTRIES = 20
_SAME_FAULT_S = 60  # An incident opens within this long of the line or the reading behind it.
_NEAR_S = 900
_ELSEWHERE = "if it ran on other nodes too, ask them: a fault there ends the job here"


def explain(
    record: Record,
    focus: float | None,
    snapshot: Snapshot | None,
    settings: Settings,
    job: str | None = None,
    most_entries: int = MOST_ENTRIES,
    boot_id: str | None = None,
) -> Explanation:
    """`focus` is the moment asked about, or when the job ended. `boot_id` is today's."""
    if job is not None:
        own = (s for s in record.stays if job in (s.workload.slurm_job, s.workload.pod))
        record = replace(record, stays=tuple(own))
    gpus = {stay.workload.gpu for stay in record.stays} if job is not None else set()
    source = Clues(record, snapshot, settings)
    clues = _with_incidents(source.all(), record)
    telling = [clue for clue in clues if clue.weight is not Weight.CONTEXT]
    ours = [clue for clue in telling if not (gpus and clue.gpus) or gpus & clue.gpus]
    unrecorded = _is_unrecorded(record, focus, job)
    first = _first_cause(ours, record, focus, unrecorded)

    shown = [clue for clue in clues if clue.entry.time >= record.since or clue is first]
    context = (*job_entries(record, source.label), *recording_entries(record))
    shown += (Clue(entry) for entry in context)
    timeline, left_out = _timeline(shown, first, focus or record.until, most_entries)
    notes = [
        f"{_said(clue)}; the job did not use that GPU"
        if clue not in ours
        else f"incident {clue.entry.incident} was already open: {_said(clue)}"
        for clue in telling
        if clue is not first
        and (clue.entry.time < record.since or (clue not in ours and clue.weight is Weight.FAILURE))
    ]
    told = Explanation(
        cause=Cause.NOT_RECORDED if unrecorded else Cause.NO_EVIDENCE,
        headline="",
        since=record.since,
        until=record.until,
        job=job,
        timeline=timeline,
        left_out=left_out,
        notes=tuple(notes[:5]),
    )
    return _without_cause(told) if first is None else _with_cause(told, first, boot_id)


def job_not_seen(job: str, since: float, until: float) -> Explanation:
    return Explanation(
        cause=Cause.NOT_RECORDED,
        headline=f"the agent never saw job {job} on this node's GPUs",
        since=since,
        until=until,
        job=job,
        advice="check that it ran here (sacct -j), then ask by time: nodevet why --at TIME",
    )


def _with_incidents(clues: list[Clue], record: Record) -> list[Clue]:
    """A log line or a dropped link takes the place of the incident that it opened."""
    merged = list(clues)
    for opening in (clue for clue in clues if clue.incident is not None):
        assert opening.incident is not None
        behind = [
            clue
            for clue in merged
            if clue.incident is None
            and (clue.entry.raw or clue.weight is Weight.DROPPED_LINK)
            and _is_behind(clue, opening, opening.incident, record)
        ]
        if behind:
            lead = min(behind, key=lambda clue: (clue.weight, clue.entry.time))
            merged[merged.index(lead)] = opening._replace(
                entry=replace(lead.entry, incident=opening.incident.id),
                weight=min(lead.weight, opening.weight),
                gpus=lead.gpus | opening.gpus if opening.gpus else frozenset(),
            )
            merged.remove(opening)
    return merged


def _is_behind(clue: Clue, opening: Clue, incident: Incident, record: Record) -> bool:
    finding = incident.finding
    findings = (finding, *finding.related)
    if any(clue.entry.raw and clue.entry.raw == e.seen for f in findings for e in f.evidence):
        return True
    same_part = clue.entry.device == opening.entry.device
    if clue.weight is Weight.DROPPED_LINK:  # A flapping link stays one incident for long.
        about_links = any(each.rule.startswith(("ib.", "nvlink.")) for each in findings)
        return same_part and about_links and clue.entry.time <= (incident.closed or record.until)
    close = abs(clue.entry.time - incident.opened) <= _SAME_FAULT_S
    return same_part and close and clue.weight is opening.weight is Weight.FAILURE


def _is_unrecorded(record: Record, focus: float | None, job: str | None) -> bool:
    if focus is None:
        return is_in_gap(record, record.since, record.until)
    if job is not None:  # It was last seen as the recording broke off.
        just_after = min(focus + 0.5, record.until)
        return is_in_gap(record, just_after, just_after)
    whole_minute = focus % 60 == 0  # People who type 03:12 mean any second of it.
    return is_in_gap(record, focus, min(focus + 59 * whole_minute, record.until))


def _first_cause(
    clues: Sequence[Clue], record: Record, focus: float | None, unrecorded: bool
) -> Clue | None:
    fresh = [clue for clue in clues if clue.entry.time >= record.since]
    # In a long job, only a failure can reach from far back to its end.
    near = [clue for clue in fresh if focus is None or clue.entry.time >= focus - _NEAR_S]
    failures = [clue for clue in fresh if clue.weight is Weight.FAILURE]
    standing = [c for c in clues if c.weight is Weight.FAILURE and c.entry.time < record.since]
    if unrecorded:  # A lesser sign from another minute does not explain the missing one.
        near = [c for c in near if c.weight is Weight.FAILURE or _is_at(c, focus)]
        standing = []
    first = min(near, key=lambda clue: (clue.weight, clue.entry.time), default=None)
    if first is not None and first.weight <= Weight.DROPPED_LINK:
        return first
    older = [c for c in (*failures, *standing) if _was_open(c, focus)]
    if first is not None and first.weight is Weight.APPLICATION:
        # A job's error on a GPU that had already failed is not the job's fault.
        older = [clue for clue in older if clue.gpus & first.gpus]
    return max(older, key=lambda clue: clue.entry.time, default=first)


def _is_at(clue: Clue, focus: float | None) -> bool:
    return focus is None or abs(clue.entry.time - focus) <= _SAME_FAULT_S


def _was_open(clue: Clue, focus: float | None) -> bool:
    closed = clue.incident.closed if clue.incident else None
    return closed is None or focus is None or closed >= focus


def _timeline(
    clues: list[Clue], first: Clue | None, focus: float, most: int
) -> tuple[tuple[Entry, ...], int]:
    rest = _folded([clue for clue in clues if clue is not first])
    centre = first.entry.time if first else focus

    def importance(clue: Clue) -> tuple[int, float]:
        rank = Weight.WARNING if clue.entry.kind == "recording" else clue.weight
        return rank, abs(clue.entry.time - centre)

    kept = sorted(rest, key=importance)[: most - (first is not None)]
    entries = sorted((clue.entry for clue in kept), key=lambda entry: entry.time)
    top = [replace(first.entry, first_cause=True)] if first else []
    return (*top, *entries), len(rest) - len(kept)


def _folded(clues: list[Clue]) -> list[Clue]:
    """The same thing on several devices at once is one line, and so are its repeats on one."""
    groups: list[list[Clue]] = []
    latest: dict[object, list[Clue]] = {}
    for clue in sorted(clues, key=lambda each: each.entry.time):
        entry = clue.entry
        likeness = (entry.kind, entry.text, entry.incident)
        group = latest.get((likeness, entry.device)) if entry.kind == "event" else None
        if group is None and entry.device:
            group = latest.get(likeness)
            group = group if group and entry.time - group[0].entry.time <= _SAME_FAULT_S else None
        if group is None:
            groups.append(group := [])
        group.append(clue)
        latest[likeness] = latest[likeness, entry.device] = group
    return [_as_one(group) for group in groups]


def _as_one(group: list[Clue]) -> Clue:
    entries = [clue.entry for clue in group]
    counts = [entry.count for entry in entries]
    entry = replace(
        entries[0],
        device=", ".join(sorted({entry.device for entry in entries})),
        count=sum(counts) if entries[0].kind == "event" else max(counts),
    )
    return Clue(entry, min(clue.weight for clue in group))


def _said(clue: Clue) -> str:
    return ": ".join(filter(None, (clue.entry.device, clue.entry.text)))


def _without_cause(told: Explanation) -> Explanation:
    if told.cause is Cause.NOT_RECORDED:
        return replace(
            told,
            headline="the agent was not watching then",
            advice="look in the system's own log (journalctl -k), and run nodevet check",
        )
    victim = "; the job may be the victim of another node" * (told.job is not None)
    return replace(
        told,
        headline=f"nothing that was recorded points to a fault on this node{victim}",
        advice=f"none on this node; read the job's own log, and {_ELSEWHERE}",
    )


def _with_cause(told: Explanation, first: Clue, boot_id: str | None) -> Explanation:
    told = replace(told, headline=_said(first), action=first.action, advice=first.advice)
    if first.weight is Weight.APPLICATION:
        clears = "Nothing needs clearing: the node is not at fault."
        return replace(told, cause=Cause.APPLICATION, clears=clears)
    told = replace(told, cause=Cause.HARDWARE, clears=_what_clears(first.incident))
    if first.weight is Weight.WARNING:
        doubt = "this is a warning, which can slow a job but seldom ends one"
        told = replace(told, notes=(doubt, *told.notes))
    incident = first.incident
    if incident and incident.cleared_by in ("reset", "reboot", "replacement", "ack"):
        return replace(told, action=Action.NONE, advice="none now, unless it comes back")
    if incident and incident.closed is None and _outlived_a_reboot(incident, boot_id):
        note = f"the node has been rebooted since, and incident {incident.id} is still open"
        advice = "run nodevet check; if the fault is still there, have the part serviced"
        return replace(told, advice=advice, notes=(note, *told.notes))
    return told


def _outlived_a_reboot(incident: Incident, boot_id: str | None) -> bool:
    rebooted = bool(boot_id and incident.boot_id) and boot_id != incident.boot_id
    return rebooted and incident.finding.action in (Action.RESET_GPU, Action.REBOOT)


def _what_clears(incident: Incident | None) -> str:
    if incident is None:
        return "No incident is open for it; nodevet check tells how the node is now."
    if incident.closed is not None:
        return f"Incident {incident.id} has since been cleared by {incident.cleared_by}."
    finding = incident.finding
    by_hand = f"Or: nodevet ack {incident.id}"
    if finding.rule.startswith(("xid.", "sxid.")):
        if finding.action.needs_technician:
            return f"When the part is replaced. {by_hand}"
        return f"On a reboot, or once the log shows that the GPU was reset. {by_hand}"
    doc = rule_docs().get(finding.rule)  # A site's own rule, or a later release's, has none.
    return doc.clears if doc else "When it reads well again."
