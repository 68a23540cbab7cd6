"""What stands above and below every screen."""

from collections.abc import Sequence

from nodevet.model.findings import Action, Verdict
from nodevet.report import topo_words
from nodevet.report.as_text import group_alike
from nodevet.report.page import name_range
from nodevet.tui.figures import clock, duration
from nodevet.tui.ink import Command, Line, Span, clickable, fit, say, spread, width_of
from nodevet.tui.keys import SCREENS, keys_for
from nodevet.tui.shown import Shown, severity_mark

_MEANINGS = {
    Verdict.PASS: "no fault found",
    Verdict.WARN: "jobs can run; look when convenient",
    Verdict.FAIL: "take this node out of service",
    Verdict.UNKNOWN: "could not be judged",
}


def verdict_line(shown: Shown, source: str, live: bool, stale: bool, width: int) -> Line:
    report, verdict = shown.report, shown.report.verdict
    meaning = _MEANINGS[verdict]
    if verdict is Verdict.WARN and [each.rule for each in shown.problems] == ["gpu.none"]:
        meaning = "no GPU to judge"
    left = say(f" {verdict.value.upper()} ", f"{verdict.value} badge")
    if stale:
        left, meaning = say(" STALE ", "unknown badge"), f"was {verdict.value.upper()}"
    left += say(f" {topo_words.heading(report)}", "bold") + say(f": {meaning}")
    if shown.at is not None:
        right = say(" REWOUND ", "info badge") + say(
            f" {clock(shown.at, None if width > 110 else shown.at)} "
        )
    elif shown.time is None:
        right = say(f"{source} ", "dim")
    else:
        right = say(f"{source} ", "dim") + say(
            f"{clock(shown.time, shown.time if live and not stale else None)} "
        )
    return spread(left, right, width)


def worst_line(shown: Shown, width: int) -> Line:
    if groups := group_alike(shown.problems):
        worst = groups[0][0]
        line = say(" ") + severity_mark(worst.severity)
        line += say(f" {name_range(each.subject.device for each in groups[0])}: ", "bold")
        line += say(worst.summary)
        more = say(f"+{len(groups) - 1} more ", "dim", Command("screen", 3)) * (len(groups) > 1)
        for advice in (worst.advice, worst.action.value)[: 1 + (worst.action is not Action.NONE)]:
            if width_of(line) + len(advice) + 4 + width_of(more) <= width:
                line += say(f" → {advice}", "dim")
                break
        return spread(clickable(line, Command("finding", worst)), more, width)
    gaps = shown.report.not_checked
    if blinding := next((gap for gap in gaps if gap.blinding), None):
        return say(
            f" ? {blinding.reason}" + (blinding.remedy and f"; {blinding.remedy}"), "unknown"
        )
    if shown.report.verdict is not Verdict.PASS:
        return say(f" {shown.frame.note or (gaps[0].reason if gaps else '')}", "info")
    unchecked = len({gap.rule for gap in gaps})
    told = f"; {topo_words.counted(unchecked, 'rule')} not fully checked" if unchecked else ""
    return say(f" {topo_words.census(shown.graph, shown.report)}{told}", "dim")


def tabs_line(current: int | None, width: int) -> Line:
    line: Line = []
    for number, name in enumerate(SCREENS):
        text = f"{number + 1} {name}" if width >= 76 or number == current else str(number + 1)
        click = Command("screen", number)
        line += (
            say(f"[{text}]", "heading chosen", click)
            if number == current
            else say(f" {text} ", "dim", click)
        )
    return fit(line + say(" " + "─" * max(width - width_of(line) - 2, 0), "rule"), width)


def rewind_line(shown: Shown, latest: float, width: int) -> Line:
    """A bar from a while before the moment shown until now, with the incidents on it."""
    at = latest if shown.at is None else shown.at
    start = max(shown.frame.earliest or at, latest - max(2 * (latest - at), 600))
    start = min(start, at)
    left, right = say(f" {clock(start, latest)} ", "dim"), say(f" {duration(latest - at):>7} back ")
    size = max(width - width_of(left) - width_of(right), 2)
    step = max(latest - start, 1) / (size - 1)
    bar = [Span("─", "rule", Command("go", start + n * step)) for n in range(size)]
    for each in shown.frame.incidents:
        if start <= each.opened <= latest:
            mark = severity_mark(each.finding.severity)[0]
            bar[round((each.opened - start) / step)] = Span(
                mark.text[0], mark.style, Command("go", each.opened)
            )
    bar[min(round((at - start) / step), size - 1)] = Span("●", "heading")
    return [*left, *bar, *right]


def footer_line(hints: Sequence[tuple[str, str]], shown: Shown | None, width: int) -> Line:
    if shown and shown.at is not None:
        hints = (
            ("live", "now"),
            ("step", "step"),
            ("jump", "incident"),
            *hints,
            ("ask-time", "time"),
        )
    elif shown and shown.has_past:
        hints = (
            *hints,
            ("pause", "pause"),
            ("jump", "incident"),
            ("step", "step"),
            ("ask-time", "time"),
        )
    last = _hint("help", "help") + _hint("quit", "quit")
    line: Line = []
    for command, word in (*hints, ("turn", "screen"), ("theme", "theme")):
        if width_of(line) + width_of(hint := _hint(command, word)) + width_of(last) < width:
            line += hint
    return spread(line, last, width)


def _hint(command: str, word: str) -> Line:
    keys = keys_for(command)[: 1 if command == "turn" else 2]
    shown = (span for key in keys for span in say(f" {key.shown}", "heading", key.command))
    return [*shown, *say(f" {word} ", "dim", keys[0].command)]
