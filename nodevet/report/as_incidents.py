"""Incidents, for a person and as the JSON of the command-line contract."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from nodevet.model.history import Incident, Workload
from nodevet.report.as_history_times import local_time, span
from nodevet.report.as_json import SCHEMA, finding_document, iso_time
from nodevet.report.page import Page, name_range

_MOST_CLOSED = 15
_MOST_RELATED = 3
_INDENT = "      "


def incident_document(incident: Incident) -> dict[str, Any]:
    return {
        "id": incident.id,
        "opened": iso_time(incident.opened),
        "closed": None if incident.closed is None else iso_time(incident.closed),
        **finding_document(incident.finding),
        "device_id": incident.part,
        "serial": incident.serial,
        "last_seen": iso_time(incident.last_seen),
        "cleared_by": incident.cleared_by or None,
        "recurrence": incident.recurrence,
        "acknowledged_by": incident.acknowledged_by or None,
        "ack_note": incident.note or None,
        "workloads": [msgspec.structs.asdict(each) for each in incident.workloads],
    }


def incidents_document(incidents: Sequence[Incident], host: str | None) -> dict[str, Any]:
    documents = map(incident_document, incidents)
    listed = [{**document, "host": document["host"] or host} for document in documents]
    return {"schema": SCHEMA, "host": host, "incidents": listed}


def write_incidents(
    page: Page, incidents: Sequence[Incident], labels: Mapping[str, str], now: float, verbose: bool
) -> None:
    """The open ones first, worst on top, and then the closed ones, newest on top."""
    still_open = [each for each in incidents if each.closed is None]
    still_open.sort(key=lambda each: (-each.finding.severity.rank, each.opened))
    closed = sorted((each for each in incidents if each.closed is not None), key=lambda e: -e.id)
    for incident in still_open:
        page.gap()
        write_incident(page, incident, labels, now, verbose)
    shown = closed if verbose else closed[:_MOST_CLOSED]
    if closed:
        page.gap()
        page.line("", "Closed:", style="heading")
    for incident in shown:
        write_incident(page, incident, labels, now, verbose)
    if len(closed) > len(shown):
        page.line(f"... and {len(closed) - len(shown)} more; --verbose shows them")


def write_incident(
    page: Page, incident: Incident, labels: Mapping[str, str], now: float, verbose: bool
) -> None:
    finding = incident.finding
    device, today = finding.subject.device, labels.get(incident.part, finding.subject.device)
    renumbered = f" (now {today})" if today != device and today.startswith("GPU ") else ""
    lead = f"{incident.id:>4}  {finding.severity.value.upper()}[{finding.rule}]: "
    page.unwrapped(f"{device}{renumbered}: {finding.summary}", lead, finding.severity.value)
    page.line(_life(incident, now), _INDENT)
    if incident.acknowledged_by:
        note = f": {incident.note}" if incident.note else ""
        page.line(f"acknowledged by {incident.acknowledged_by}{note}", _INDENT)
    if incident.closed is not None and not verbose:
        return
    if verbose and (facts := [f for f in (finding.subject.pci, finding.subject.detail) if f]):
        page.line(", ".join(facts), f"{_INDENT}part: ")
    for evidence in finding.evidence if verbose else ():
        expected = f", expected {evidence.expected}" if evidence.expected else ""
        page.line(f"{evidence.what}: {evidence.seen}{expected}", f"{_INDENT}| ", f"{_INDENT}|   ")
    related = finding.related if verbose else finding.related[:_MOST_RELATED]
    for each in related:
        page.line(f"{each.subject.device}: {each.summary}", f"{_INDENT}also: ")
    if len(related) < len(finding.related):
        page.line(f"{len(finding.related) - len(related)} more", f"{_INDENT}also: ")
    if incident.workloads:
        names = dict.fromkeys(_workload(each, verbose) for each in incident.workloads)
        page.line(name_range(names, len(names) if verbose else 4), f"{_INDENT}running: ")
    if incident.closed is None:
        page.line(finding.advice, f"{_INDENT}action: ")


def _life(incident: Incident, now: float) -> str:
    life = f"opened {local_time(incident.opened)}, "
    if incident.closed is None:
        life += f"open for {span(now - incident.opened)}"
    else:
        cure = incident.cleared_by or "recovery"
        life += f"closed after {span(incident.closed - incident.opened)} ({cure})"
    if incident.recurrence:
        times = "once" if incident.recurrence == 1 else f"{incident.recurrence} times"
        life += f"; it has come back {times} after a reset or a reboot"
    return life


def _workload(workload: Workload, verbose: bool) -> str:
    job = f"job {workload.slurm_job}" if workload.slurm_job else ""
    owner = job or (f"pod {workload.pod}" if workload.pod else "")
    process = f"{workload.name} pid {workload.pid}".strip() if verbose or not owner else ""
    user = f"({workload.user})" if workload.user else ""
    return " ".join(filter(None, (owner, process, user)))
