"""Charts of series over time. They take too long to draw on the screen's thread."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nodevet.model.metrics import METRICS, Series
from nodevet.tui.counters import ERRORS, TRAFFIC, rates_over
from nodevet.tui.feed import Feed, Points
from nodevet.tui.figures import GIB, count, local
from nodevet.tui.ink import Line, Span, say, side_by_side

# plotext paints with numbered colours, which are turned back into our styles.
_OWN, _SIBLING, _MARK = 1, 2, 3
_STYLES = {str(_OWN): "heading", str(_SIBLING): "dim", str(_MARK): "fail"}
_ESCAPE = re.compile(r"\x1b\[(?:38;5;([0-9]+)|[0-9;]*)m")
_LABEL_WIDTH = 4
_SHORTEST_GAP_S = 30
_SUMS_S = 7 * 86400  # Over longer, the links of all the siblings take too long to read.

Curve = list[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    own: tuple[Series, ...]  # Of one metric, and summed.
    siblings: tuple[tuple[Series, ...], ...] = ()
    top: float = 0  # The scale reaches at least this far.


class Layout(NamedTuple):
    charts: tuple[Chart, ...]
    abreast: int
    width: int  # Of each.
    height: int
    seconds: float


class Order(NamedTuple):
    layout: Layout
    until: float
    marks: tuple[float, ...] = ()


class Drawn(NamedTuple):
    order: Order
    lines: list[Line]


def draw_charts(feed: Feed, order: Order, unicode: bool) -> Drawn:
    layout = order.layout
    charts = [
        chart._replace(siblings=()) if len(chart.own) > 1 and layout.seconds > _SUMS_S else chart
        for chart in layout.charts
    ]
    wanted = [s for c in charts for group in (c.own, *c.siblings) for s in group]
    points = feed.series(wanted, order.until - layout.seconds, order.until)
    blocks = [_block(chart, points, order, unicode) for chart in charts]
    rows = (blocks[n : n + layout.abreast] for n in range(0, len(blocks), layout.abreast))
    return Drawn(order, [line for row in rows for line in side_by_side(row, layout.width)])


def _summed(group: Sequence[Series], points: dict[Series, Points]) -> Points:
    """A part that gives no reading, such as a link that is down, adds nothing."""
    sums: dict[float, float | None] = {}
    for series in group:
        before = None
        for time, value in points.get(series, ()):
            if value is not None and (series.metric in TRAFFIC or series.metric in ERRORS):
                sums[time] = (sums.get(time) or 0) + (
                    0 if before is None else max(value - before, 0)
                )
                before = value
            elif value is not None:
                sums[time] = (sums.get(time) or 0) + value
            else:
                sums.setdefault(time, None)
    summed = sorted(sums.items())
    if not group or (group[0].metric not in TRAFFIC and group[0].metric not in ERRORS):
        return summed
    total = 0.0
    running = [(t, None if step is None else (total := total + step)) for t, step in summed]
    return rates_over(running) if group[0].metric in TRAFFIC else running


def _curves(points: Points, scale: float, order: Order) -> list[Curve]:
    """Broken wherever nothing was read. Each column keeps its extremes, so no spike is lost."""
    layout = order.layout
    since, column_s = order.until - layout.seconds, layout.seconds / layout.width / 2
    curves: list[dict[float, Curve]] = []
    steps = [later[0] - earlier[0] for earlier, later in pairwise(points)]
    for n, (time, value) in enumerate(points):
        if value is None or not since <= time <= order.until:
            continue
        # Older samples lie further apart, so a gap is a step much longer than both beside it.
        beside = [*steps[max(n - 2, 0) : n - 1], *steps[n : n + 1]] if n else []
        usual = max(_SHORTEST_GAP_S, column_s, *(2.5 * step for step in beside))
        if not curves or points[n - 1][1] is None or steps[n - 1] > usual:
            curves.append({})
        curves[-1].setdefault((time - since) // column_s, []).append((time - since, value / scale))
    return [[point for column in curve.values() for point in _extremes(column)] for curve in curves]


def _extremes(column: Curve) -> Curve:
    return sorted({min(column, key=lambda p: p[1]), max(column, key=lambda p: p[1])})


def _unit(metric: str) -> tuple[str, float]:
    if metric in TRAFFIC:
        return "GB/s", 1e9
    return ("GiB", GIB) if METRICS[metric].unit == "B" else (METRICS[metric].unit, 1)


def _label(value: float) -> str:
    if abs(value) < 10:
        return f"{round(value, 2 if abs(value) < 1 else 1):g}"
    return f"{value:.0f}" if value < 9999 else count(value)


def _block(chart: Chart, points: dict[Series, Points], order: Order, unicode: bool) -> list[Line]:
    unit, scale = _unit(chart.own[0].metric)
    summed = _summed(chart.own, points)
    own = _curves(summed, scale, order)
    others = [c for group in chart.siblings for c in _curves(_summed(group, points), scale, order)]
    title = say(f" {chart.title}", "bold") + say(unit and f" ({unit})", "dim")
    values = [value for curve in own for _, value in curve]
    if values:
        last = "?" if (value := summed[-1][1]) is None else _label(value / scale)
        title += say(f"  last {last}") + say(
            f"  {_label(min(values))} to {_label(max(values))}", "dim"
        )
    else:
        title += say("  no readings in this range", "unknown")
    if not own and not others:
        return [title, *[[]] * (order.layout.height - 1)]
    return [title, *map(_spans, _plot(own, others, chart.top / scale, order, unicode))]


def _plot(
    own: list[Curve], others: list[Curve], top: float, order: Order, unicode: bool
) -> list[str]:
    import plotext

    layout = order.layout
    since = order.until - layout.seconds
    values = [value for curve in (*own, *others) for _, value in curve]
    low, high = min(values), max(*values, top)
    if top or low == high or low < high / 2:
        low = min(low, 0)
    high = high if high > low else low + 1
    plotext.clear_figure()
    plotext.limit_size(False, False)
    plotext.plot_size(layout.width - 1, layout.height - 1)
    plotext.theme("clear")
    for mark in order.marks:
        if since <= mark <= order.until:
            plotext.plot([mark - since] * 2, [low, high], marker="┊", color=_MARK)
    # Siblings often lie on one another, and plotext's time goes by the point.
    across, up = (layout.width - 1) / layout.seconds, 4 * layout.height / (high - low)
    spots = {(round(x * across), round((y - low) * up)) for curve in others for x, y in curve}
    if spots:
        xs = [min(x / across, layout.seconds) for x, _ in spots]
        ys = [min(low + y / up, high) for _, y in spots]
        plotext.scatter(xs, ys, marker="·", color=_SIBLING)
    for curve in own:
        plotext.plot(*zip(*curve, strict=True), marker="hd" if unicode else "#", color=_OWN)
    levels = [low, (low + high) / 2, high] if layout.height > 6 else [low, high]
    plotext.ylim(low, high)
    plotext.yticks(levels, [_label(level).rjust(_LABEL_WIDTH) for level in levels])
    form = "%T" if layout.seconds < 1200 else "%H:%M" if layout.seconds <= 86400 else "%b %d"
    parts = max(layout.width // 24, 1)
    ticks = [layout.seconds * n / parts for n in range(parts + 1)]
    plotext.xlim(0, layout.seconds)
    plotext.xticks(ticks, [local(since + tick, form) for tick in ticks])
    return str(plotext.build()).splitlines()


def _spans(row: str) -> Line:
    first, *rest = _ESCAPE.split(row)
    pieces = zip(rest[::2], rest[1::2], strict=True)
    return [Span(first, "dim"), *(Span(text, _STYLES.get(c, "dim")) for c, text in pieces if text)]
