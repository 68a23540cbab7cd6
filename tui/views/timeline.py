"""Incidents, findings and log lines as entries of one timeline, and each as text for a ticket."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.model.events import Event
from nodevet.model.findings import Finding
from nodevet.model.history import Incident
from nodevet.model.metrics import HOST
from nodevet.report.as_text import evidence_line
from nodevet.tui.figures import clock, duration, local
from nodevet.tui.shown import GpuRow, PortRow, Shown
from nodevet.tui.views.overview import event_text, event_time

_MOST_EVENTS = 300
_WORD = re.compile(r"(?:gpu|xid) [0-9]+|\S+")  # GPU 1 is one word, and is not GPU 12.


class Entry(NamedTuple):
    name: object  # The same from frame to frame.
    time: float | None
    device: str
    finding: Finding | None = None
    incident: Incident | None = None
    event: Event | None = None

    @property
    def summary(self) -> str:
        if self.event:
            return event_text(self.event)[:400]
        return self.finding.summary if self.finding else ""

    @property
    def state(self) -> str:
        if (incident := self.incident) is None:
            return "logged" if self.event else "found"
        if incident.closed is None:
            return "open, acked" if incident.acknowledged_by else "OPEN"
        return "acked" if incident.cleared_by == "ack" else "closed"

    def when(self, today: float | None) -> str:
        if self.event:
            return event_time(self.event, today)
        return "-" if self.time is None else clock(self.time, today)

    def matches(self, words: str) -> bool:
        lead = self.finding
        about = f"{lead.rule} {lead.severity.value}" if lead else "log"
        number = f"#{self.incident.id}" if self.incident else ""
        text = f"{number} {self.device} {self.state} {about} {self.summary}".lower()
        return all(
            re.search(re.escape(word) + "(?![0-9])" * word[-1].isdigit(), text)
            for word in _WORD.findall(words.lower())
        )


def entries_of(shown: Shown) -> list[Entry]:
    """What holds now comes first, and then the rest, newest first."""
    incidents = [
        Entry(each.id, each.opened, each.finding.subject.device, each.finding, each)
        for each in sorted(shown.incidents, key=lambda each: -each.opened)
    ]
    ongoing = [each for each in incidents if each.incident and each.incident.closed is None]
    owned = {
        (member.rule, member.subject.device)
        for each in ongoing
        if each.finding
        for member in (each.finding, *each.finding.related)
    }
    findings = [
        Entry((each.rule, each.subject.device, each.summary), None, each.subject.device, each)
        for each in shown.report.findings
        if (each.rule, each.subject.device) not in owned
    ]
    events = [
        Entry(each.first, each.first.time, shown.device_of(each), event=each)
        for each in shown.events[:_MOST_EVENTS]
    ]
    closed = [each for each in incidents if each.incident and each.incident.closed is not None]
    places = {(each.rule, each.subject.device): n for n, each in enumerate(shown.report.findings)}

    def as_in_the_report(entry: Entry) -> tuple[int, int]:
        assert entry.finding is not None
        place = places.get((entry.finding.rule, entry.device), len(places))
        return -entry.finding.severity.rank, place

    now = sorted(ongoing + findings, key=as_in_the_report)
    return now + sorted(closed + events, key=lambda each: -(each.time or 0))


def part_of(entry: Entry, shown: Shown) -> str:
    """The key of the part whose charts tell about it."""
    rows: list[GpuRow | PortRow] = [*shown.gpus, *shown.ports]
    if entry.incident and any(row.key == entry.incident.part for row in rows):
        return entry.incident.part
    return next((row.key for row in rows if row.label == entry.device), HOST)


def facts_of(entry: Entry, shown: Shown) -> Iterator[tuple[str, str]]:
    """Each a name and a paragraph."""
    yield "node", (shown.report.host or "unnamed") + " (simulated)" * shown.report.simulated
    if event := entry.event:
        yield "part", ", ".join(dict.fromkeys(filter(None, (entry.device, event.pci))))
        yield (
            "logged",
            f"{entry.when(None)} ({event.first.cite})"
            + f", {event.count} times" * (event.count > 1),
        )
        yield "line", event.text
    if (finding := entry.finding) is None:
        return
    subject = finding.subject
    address = subject.pci if subject.pci and subject.pci not in subject.device else ""
    yield "part", ", ".join(filter(None, (subject.device, address, subject.detail)))
    if entry.incident:
        yield from _history(entry.incident)
    yield "action", finding.advice
    for each in finding.evidence:
        yield "evidence", evidence_line(each, verbose=True)
    for other in finding.related:
        yield "also", f"{other.subject.device}: {other.summary} [{other.rule}]"
        for each in other.evidence if other.subject == subject else ():
            yield "evidence", evidence_line(each, verbose=True)
    if finding.note:
        yield "note", finding.note


def _history(incident: Incident) -> Iterator[tuple[str, str]]:
    yield "opened", f"{local(incident.opened, '%F %T %Z')}, as incident {incident.id}"
    if incident.closed is not None:
        lasted = duration(incident.closed - incident.opened)
        yield (
            "closed",
            f"{local(incident.closed, '%F %T %Z')}, after {lasted}, by {incident.cleared_by}",
        )
    if incident.acknowledged_by:
        yield "acked", f"by {incident.acknowledged_by}" + (incident.note and f": {incident.note}")
    jobs = dict.fromkeys(
        ", ".join(
            filter(
                None,
                (w.slurm_job and f"job {w.slurm_job}", w.pod and f"pod {w.pod}", w.user, w.name),
            )
        )
        for w in incident.workloads
    )
    if running := "; ".join(filter(None, jobs)):
        yield "running", running


def headline(entry: Entry) -> str:
    lead = (
        f"{entry.finding.severity.value.upper()}[{entry.finding.rule}]: " if entry.finding else ""
    )
    return f"{lead}{entry.device}: {entry.summary}"
