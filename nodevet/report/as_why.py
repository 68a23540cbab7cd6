"""An explanation: whose fault, a short timeline, and one action."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from nodevet.model.findings import Finding
from nodevet.model.history import Incident
from nodevet.model.record import Cause, Entry, Explanation
from nodevet.report.as_history_times import local_range, local_time, same_day
from nodevet.report.as_json import SCHEMA, iso_time
from nodevet.report.as_text import evidence_line
from nodevet.report.page import Page, name_range

_STYLES = {
    Cause.HARDWARE: "fail",
    Cause.APPLICATION: "warn",
    Cause.NO_EVIDENCE: "pass",
    Cause.NOT_RECORDED: "unknown",
}
_LONGEST_QUOTE = 240
_MOST_FIGURES = 6
_MOST_WITH_FIGURES = 6
_LONGEST_FIGURES = 150


def write_explanation(
    page: Page, told: Explanation, host: str | None, incidents: Iterable[Incident] = ()
) -> None:
    """The first of `incidents` on each part is shown with its figures."""
    openings = {(each.id, each.opened): each.finding for each in incidents}
    with_figures: set[str] = set()
    page.unwrapped(told.headline, f"{told.cause.value}: ", _STYLES[told.cause])
    scope = (host, told.job and f"job {told.job}", local_range(told.since, told.until))
    page.line(", ".join(filter(None, scope)), "  ")
    one_day = all(same_day(time, told.until) for time in (told.since, *_times(told)))
    page.gap()
    for entry in told.timeline:
        when = local_time(entry.time, "%H:%M:%S" if one_day else "%b %d %H:%M:%S")
        lead = f"{'>' if entry.first_cause else ' '} {when}  "
        page.line(_line(entry), lead, style="heading" if entry.first_cause else "")
        margin = " " * len(lead) + "| "
        if entry.raw and entry.first_cause:
            cut = "..." if len(entry.raw) > _LONGEST_QUOTE else ""
            page.unwrapped(entry.raw[:_LONGEST_QUOTE] + cut, margin)
        elif entry.kind == "incident" and len(with_figures) < _MOST_WITH_FIGURES:
            finding = openings.get((entry.incident or 0, entry.time))
            if finding and entry.device not in with_figures:
                with_figures.add(entry.device)
                for figures in _figures(finding, entry):
                    page.line(figures, margin, margin + "  ")
        if entry.first_cause:
            page.gap()
    if told.left_out:
        page.line(f"... and {told.left_out} lesser entries; --verbose shows them", "  ")
    page.gap()
    for note in told.notes:
        page.line(note, "note: ")
    page.line(told.advice, "action: ", style="heading")
    if told.clears:
        page.line(told.clears, "clears: ")


def _figures(finding: Finding, entry: Entry) -> Iterator[str]:
    """In full for the first cause, with what it did to the part. For the rest, one line."""
    if entry.device != finding.subject.device:  # Several parts were folded into this entry.
        return
    if not entry.first_cause:
        if text := "; ".join(evidence_line(replace(each, source="")) for each in finding.evidence):
            yield textwrap.shorten(text, _LONGEST_FIGURES, placeholder=" ...")
        return
    own = (each for each in (finding, *finding.related) if each.subject == finding.subject)
    lines = dict.fromkeys(evidence_line(evidence) for each in own for evidence in each.evidence)
    yield from islice(lines, _MOST_FIGURES)


def _times(told: Explanation) -> list[float]:
    return [entry.time for entry in told.timeline]


def _line(entry: Entry) -> str:
    device = f"{name_range(entry.device.split(', '))}: " if entry.device else ""
    repeats = f" x{entry.count:,}" if entry.count > 1 else ""
    name, colon, meaning = entry.text.partition(": ")
    text = f"{name}{repeats}{colon}{meaning}" if "Xid" in name else entry.text + repeats
    incident = f"incident {entry.incident}" if entry.incident is not None else ""
    tags = ", ".join(filter(None, ("first cause" if entry.first_cause else "", incident)))
    return device + text + (f" [{tags}]" if tags else "")


def explanation_document(told: Explanation, host: str | None) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "host": host,
        "cause": told.cause.value,
        "summary": told.headline,
        "job": told.job,
        "since": iso_time(told.since),
        "until": iso_time(told.until),
        "timeline": [
            {
                "time": iso_time(entry.time),
                "kind": entry.kind,
                "device": entry.device or None,
                "text": entry.text,
                "count": entry.count,
                "first_cause": entry.first_cause,
                "incident": entry.incident,
                "raw": entry.raw or None,
            }
            for entry in told.timeline
        ],
        "left_out": told.left_out,
        "notes": told.notes,
        "action": told.action.value,
        "advice": told.advice,
        "clears": told.clears or None,
    }
