"""One metric over time as a terminal chart, with a table and the breaks in the recording."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import plotext

from nodevet.model.record import GAP
from nodevet.report.as_history import Point, Shown
from nodevet.report.as_history_times import local_range, local_time, span
from nodevet.report.inert import for_terminal
from nodevet.report.page import Page

_MOST_BREAKS = 6
_HEIGHT = 16
_LABEL_WIDTH = 7
_KEYS = "abcdefghijklmnopqrstuvwxyz"
_LOW_IS_BAD = ("nvlink.up", "ib.active", "chassis.fan_rpm")
_TO_ASCII = str.maketrans("┌┐└┘┬┴├┤┼─│•", "+++++++++-|*")


class _Line(NamedTuple):
    name: str
    columns: dict[int, tuple[float, float]]  # The lowest and highest value in each.
    figures: tuple[float, float, float, float]  # Lowest, mean, highest, and the last or the rise.


def write_chart(page: Page, shown: Shown, width: int, unicode: bool) -> None:
    points = [(track, shown.points(track)) for track in shown.tracks]
    start = min(each.time for _, some in points for each in some)
    end = max(each.time + each.length_s for _, some in points for each in some)
    if any(m.kind == GAP and end < (m.until or 0) for m in shown.marks):
        end = shown.until
    columns = width - _LABEL_WIDTH - 2
    scale = (columns - 1) / max(end - start, 1)

    combined = shown.by_device
    groups: dict[tuple[str, str], list[list[Point]]] = defaultdict(list)
    for track, some in points:
        name = track.label if combined else f"{track.label} {track.series.part}".strip()
        groups[name, track.series.device].append(some)
    names = [name for name, _ in groups]
    lines = [
        _line(
            name if names.count(name) == 1 else f"{name} {device[:12]}", group, shown, start, scale
        )
        for (name, device), group in groups.items()
    ]
    unit = f"{shown.unit}/s" if shown.is_counter else shown.unit
    page.line(shown.meaning + (f" ({unit})" if unit else ""), f"{shown.metric}: ", style="heading")
    page.line(local_range(start, end) + _detail([some for _, some in points]), "  ")
    keys = _keys(lines)
    if any(line.columns for line in lines):
        for row in _drawn(lines, keys, shown, (start, end, scale), width).splitlines():
            page.unwrapped((row if unicode else row.translate(_TO_ASCII)).rstrip())
    page.gap()
    _write_table(page, lines, keys, shown)
    page.gap()
    if len(lines) > 1:
        page.line("where lines meet, only one shows; the table has them all", "note: ")
    if combined:
        how = "sums" if shown.is_counter else "spans"
        page.line(f"each line {how} all of a device's parts; --device and --part pick", "note: ")
    _write_breaks(page, shown, start)


def _detail(points: Sequence[list[Point]]) -> str:
    coarsest = max(each.span_s for some in points for each in some)
    names = {60: "a minute", 600: "ten minutes", 3600: "an hour"}
    return f", in steps of up to {names[coarsest]}" if coarsest else ""


def _line(name: str, group: list[list[Point]], shown: Shown, start: float, scale: float) -> _Line:
    points = [each for some in group for each in some]
    if shown.is_counter:
        last = sum(each.rise for each in points)
        rates: dict[float, float] = defaultdict(float)
        for some in group:  # A clock that was set back can give one series a time twice.
            for time, rate in {p.time: p.rate for p in some if p.rate is not None}.items():
                rates[time] += rate
        at = {each.time: each for each in points}
        points = [at[time]._replace(value=r, low=r, high=r) for time, r in rates.items()]
    else:
        last = (min if shown.metric in _LOW_IS_BAD else max)(some[-1].value for some in group)
    if not points:
        return _Line(name, {}, (math.nan, math.nan, math.nan, last))
    columns: dict[int, tuple[float, float]] = {}
    for each in points:
        first = round((each.time - start) * scale)
        for column in range(first, round((each.time + each.length_s - start) * scale) + 1):
            low, high = columns.get(column, (each.low, each.high))
            columns[column] = min(each.low, low), max(each.high, high)
    mean = sum(p.value * p.samples for p in points) / sum(p.samples for p in points)
    lowest, highest = min(p.low for p in points), max(p.high for p in points)
    return _Line(name, columns, (lowest, mean, highest, last))


def _keys(lines: Sequence[_Line]) -> list[str]:
    """The character that draws each line: colour would not survive a pipe or a ticket."""
    if len(lines) == 1:
        return ["•"]
    digits = [match[1] for line in lines if (match := re.search(r"[ _]([0-9])$", line.name))]
    if len(set(digits)) == len(lines):
        return digits
    return [_KEYS[place % len(_KEYS)] for place in range(len(lines))]


def _drawn(
    lines: Sequence[_Line],
    keys: Sequence[str],
    shown: Shown,
    axis: tuple[float, float, float],
    width: int,
) -> str:
    """Each column shows a line's extremes, so no spike is averaged away and a gap stays empty."""
    start, end, scale = axis
    plotext.clear_figure()
    plotext.limit_size(False, False)
    plotext.plot_size(width, _HEIGHT)
    plotext.theme("clear")
    # The calmest first, so that where lines meet, one that does something unusual is on top.
    calm_first = sorted(zip(lines, keys, strict=True), key=lambda pair: _swing(pair[0]))
    fill = range(_HEIGHT + 1) if len(lines) == 1 else (0, _HEIGHT)
    for line, key in calm_first:
        spots = {
            (column, low + (high - low) * level / _HEIGHT)
            for column, (low, high) in line.columns.items()
            for level in fill
        }
        if spots:
            plotext.scatter([x for x, _ in spots], [y for _, y in spots], marker=key)
    low = min(ends[0] for line in lines for ends in line.columns.values())
    high = max(ends[1] for line in lines for ends in line.columns.values())
    if shown.is_counter or low == high:
        low, high = min(low, 0), max(high, 0) or 1
    levels = [low + (high - low) * quarter / 4 for quarter in range(5)]
    plotext.ylim(low, high)
    plotext.yticks(levels, [_short(level).rjust(_LABEL_WIDTH) for level in levels])
    length_s = max(end - start, 1)
    pattern = "%H:%M:%S" if length_s < 1200 else "%H:%M" if length_s < 86400 else "%b %d %H:%M"
    count = max(width // 24, 1)
    ticks = [length_s * tick / count for tick in range(count + 1)]
    plotext.xlim(0, length_s * scale)
    plotext.xticks([t * scale for t in ticks], [local_time(start + t, pattern) for t in ticks])
    return str(plotext.uncolorize(plotext.build()))


def _swing(line: _Line) -> float:
    return line.figures[2] - line.figures[0] if line.columns else 0


def _write_table(page: Page, lines: Sequence[_Line], keys: Sequence[str], shown: Shown) -> None:
    names = [for_terminal(line.name) for line in lines]
    room = max(map(len, names))
    heads = (
        ("min/s", "mean/s", "max/s", "total")
        if shown.is_counter
        else ("min", "mean", "max", "last")
    )
    page.unwrapped("".join(f"{head:>10}" for head in heads), " " * (room + 4))
    for line, key, name in zip(lines, keys, names, strict=True):
        figures = "".join(f"{_short(figure):>10}" for figure in line.figures)
        page.unwrapped(f"  {key if len(lines) > 1 else ' '} {name:<{room}}{figures}")


def _write_breaks(page: Page, shown: Shown, start: float) -> None:
    breaks = [mark for mark in shown.breaks if max(mark.time, mark.until or 0) > start + 1]
    for mark in breaks[-_MOST_BREAKS:]:
        until = mark.until or mark.time
        if mark.kind == GAP:
            length = span(until - mark.time)
            page.line(f"{length} from {local_time(mark.time)}: {mark.detail}", "gap: ")
        else:
            page.line(f"from {local_time(mark.time)} to {local_time(until)}", "clock step: ")
    if len(breaks) > _MOST_BREAKS:
        page.line(f"... and {len(breaks) - _MOST_BREAKS} earlier breaks; --json lists them all")


def _short(number: float) -> str:
    if math.isnan(number):
        return "-"
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= max(size, 1e4):
            return f"{number / size:.4g}{prefix}"
    return f"{number:.4g}" if abs(number) >= 10 else f"{number:.3g}"
