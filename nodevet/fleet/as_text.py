"""A fleet on one screen. What does not fit is counted, and --verbose shows it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from nodevet.checks.phrases import counted, listed
from nodevet.fleet.names import fold, fold_to
from nodevet.fleet.phrases import by_parts, devices, difference, gist, headline
from nodevet.fleet.summary import Summary
from nodevet.model.findings import Severity
from nodevet.report.page import Page

_SET_WIDTH = 36
_UNJUDGED_SET_WIDTH = 64
_LONGEST_LIST = 300  # A list for Slurm is shown whole or not at all.
_LONGEST_ROW = 220


class _Row(NamedTuple):
    lead: str
    text: str
    style: str = ""
    heading: bool = False  # It stands above or below the rows that are counted.


def as_text(summary: Summary, new_page: Callable[[], Page], columns: int, rows: int | None) -> Page:
    """With `rows` None, everything is shown."""
    writer = _Writer(summary, full=rows is None)
    sections = [list(islice(each, rows)) for each in writer.sections()]
    totals = writer.totals()
    lists = list(_slurm(summary, None if rows is None else _LONGEST_LIST))
    while True:
        page = new_page()
        verdict = summary.verdict.value
        page.line(headline(summary), f"{verdict.upper()} ", style=verdict)
        for section, (total, noun) in zip(sections, totals, strict=True):
            _write(page, section, total, noun)
        page.gap()
        for each in lists:
            page.unwrapped(each)
        height = str(page).count("\n") + 1 + sum((len(each) - 1) // columns for each in lists)
        if rows is None or height <= rows or not any(sections):
            return page
        _shorten(sections)


def _shorten(sections: list[list[_Row]]) -> None:
    """The longest section gives way, and a failure counts for half as much."""
    longest = max(
        reversed(sections),
        key=lambda rows: (
            sum(1 if row.style == "fail" else 2 for row in rows if not row.heading)
            + 0.5 * bool(rows)
        ),
    )
    longest.pop()
    while len(longest) > 1 and longest[-1].heading and longest[-1].text.endswith(":"):
        longest.pop()


def _write(page: Page, rows: Sequence[_Row], total: int, noun: str) -> None:
    if rows or total:
        page.gap()
    for row in rows:
        page.line(row.text, row.lead, " " * 4, row.style)
    shown = sum(not row.heading for row in rows)
    if total > shown:
        rest = counted(total - shown, f"more {noun}" if shown else noun)
        page.line(f"{'... and ' * bool(shown)}{rest}; --verbose shows all")


def _slurm(summary: Summary, longest: int | None) -> Iterator[str]:
    for option, nodes in (("nodelist", summary.nodelist), ("exclude", summary.exclude)):
        folded = fold(nodes, for_slurm=True)
        lead = f"{'Healthy' if option == 'nodelist' else 'The rest'} ({len(nodes):,}): "
        if not nodes:
            yield f"{lead}none"
        elif longest is None or len(folded) <= longest:
            yield f"{lead}--{option}='{folded}'" if "[" in folded else f"{lead}--{option}={folded}"
        else:
            yield f"{lead}too many to show; --print {option} gives them"


class _Writer:
    def __init__(self, summary: Summary, full: bool) -> None:
        self._summary, self._full = summary, full
        self._findings = [
            each for each in summary.findings if full or each.example.severity is not Severity.INFO
        ]

    def sections(self) -> list[Iterator[_Row]]:
        return [self._found(), self._unjudged(), self._odd(), self._notes()]

    def totals(self) -> list[tuple[int, str]]:
        summary = self._summary
        return [
            (len(self._findings), "finding"),
            (len(summary.unjudged), "unknown"),
            (sum(len(each.oddities) for each in summary.platforms), "difference"),
            (len(summary.notes), "note"),
        ]

    def _nodes(self, names: Sequence[str], width: int = _SET_WIDTH) -> str:
        return fold(names) if self._full else fold_to(names, width)

    def _row(self, lead: str, text: str, style: str = "") -> _Row:
        cut = not self._full and len(text) > _LONGEST_ROW
        return _Row(lead, text[: _LONGEST_ROW - 3] + "..." if cut else text, style)

    def _found(self) -> Iterator[_Row]:
        for like in self._findings:
            first, severity = like.example, like.example.severity.value
            parts = devices((device for device, _ in like.cases), 2)
            everywhere = all(len(nodes) == len(like.nodes) for nodes in like.cases.values())
            if not everywhere and len({device for device, _ in like.cases}) > 1:
                parts = f"some of {parts}"
            text = ": ".join(filter(None, (self._nodes(like.nodes), parts, gist(like))))
            text += f"; {first.action}" if first.action not in ("", "none") else ""
            yield self._row(f"{severity.upper()}[{first.rule}]: ", text, severity)
            if self._full and len(like.cases) > 1:
                for (device, summary), nodes in like.cases.items():
                    yield _Row("   | ", f"{fold(nodes)}: {device}: {summary}", heading=True)

    def _unjudged(self) -> Iterator[_Row]:
        for each in self._summary.unjudged:
            names = [self._nodes(each.nodes, _UNJUDGED_SET_WIDTH)] if each.nodes else []
            if each.files:
                short = [name if self._full else name.rpartition("/")[2] for name in each.files]
                names.append(listed(short, len(short) if self._full else 4))
            text = f"{', '.join(names)}: {each.reason}"
            yield self._row(f"UNKNOWN[{each.lapse.value}]: ", text, "unknown")

    def _odd(self) -> Iterator[_Row]:
        for platform in self._summary.platforms:
            count = len(platform.nodes)
            state = f"{len(platform.alike):,} alike" if count > 1 else "nothing to compare with"
            if platform.thin and count > 1:
                state += f" ({len(platform.thin):,} list no configuration)"
            text = f"{counted(count, 'node')}, {platform.name}: {state}"
            yield _Row("", text + "; odd ones out:" * bool(platform.oddities), heading=True)
            for oddity in platform.oddities:
                cases = by_parts(oddity)
                parts = devices((part for each in cases for part in each), 2)
                parts = f"some of {parts}" if len(cases) > 1 else parts
                text = f"{self._nodes(list(oddity.nodes))} {difference(oddity)}"
                yield self._row("  ", text + f" ({parts})" * bool(parts))
                for own, nodes in cases.items() if self._full and len(cases) > 1 else ():
                    yield _Row("   | ", f"{fold(nodes)}: {devices(own, 99)}", heading=True)

    def _notes(self) -> Iterator[_Row]:
        for note in self._summary.notes:
            yield self._row(
                f"NOTE[{note.kind}]: ", f"{self._nodes(note.names)}: {note.text}", "info"
            )
        gaps = self._summary.gaps
        if self._full:
            for gap in gaps:
                text = f"{fold(gap.nodes)}: {', '.join(gap.rules)}: {gap.reason}"
                yield _Row("Not checked: ", text, "heading", heading=True)
        elif gaps:
            rules = counted(len({rule for gap in gaps for rule in gap.rules}), "rule")
            text = f"{rules}, on some or all nodes; --verbose lists them"
            yield _Row("Not checked: ", text, "heading", heading=True)
