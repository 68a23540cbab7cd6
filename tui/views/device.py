"""One part's charts, with its siblings beneath and what befell it marked."""

from nodevet.model.metrics import HOST
from nodevet.model.reading import value_or
from nodevet.tui.charts import Layout, Order
from nodevet.tui.figures import clock
from nodevet.tui.ink import Command, Line, joined, say, spread
from nodevet.tui.shown import GpuRow, PortRow, Shown
from nodevet.tui.views.base import Sheet, View
from nodevet.tui.views.chart_sets import charts_of
from nodevet.tui.views.overview import event_text

RANGES = {
    "5m": 300,
    "15m": 900,
    "1h": 3600,
    "6h": 21600,
    "24h": 86400,
    "7d": 604800,
    "90d": 7776000,
}
CHART_WIDTH, CHART_HEIGHT = 70, 8
_ROOMY_HEIGHT = 13
_REDRAW_S = 10
_MOST_MARKS = 20


class Device(View):
    title = "Device"
    hints = (("side", "device"), ("move", "more charts"), ("range", "range"))

    def __init__(self) -> None:
        super().__init__()
        self.key: str | None = None
        self._range = "15m"
        self._charts_page, self._pages = 0, 1

    def obey(self, command: Command, shown: Shown) -> Command | None:
        name, value = command
        if name == "side":
            keys = _keys(shown)
            self.key = keys[(keys.index(self._key(shown)) + value) % len(keys)]
        elif name == "range":
            names = list(RANGES)
            place = value if isinstance(value, str) else names.index(self._range) + value
            self._range = place if isinstance(place, str) else names[place % len(names)]
        elif name in ("move", "page", "scroll", "mode"):
            step = -1 if value and value < 0 else 1
            self._charts_page = (self._charts_page + step) % self._pages
        else:
            return command
        return None

    def _key(self, shown: Shown) -> str:
        keys = _keys(shown)
        if self.key is None:
            sick = (row.key for row in _parts(shown) if shown.findings_on(row.label, row.pci))
            self.key = next(sick, keys[0])
        return self.key if self.key in keys else keys[0]

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        key, seconds, now = self._key(shown), RANGES[self._range], shown.time
        row = next((row for row in _parts(shown) if row.key == key), None)
        ranges = joined(
            (
                say(
                    f"[{name}]" if name == self._range else name,
                    "heading" if name == self._range else "dim",
                    Command("range", name),
                )
                for name in RANGES
            ),
            " ",
        )
        above = [spread(_title(shown, row), ranges + say(" "), width)]
        if now is None or not (shown.has_past or shown.frame.recent):
            why = (
                " One moment has no past to chart. Run nodevet top on the node, or on its database."
            )
            return Sheet([[], say(why, "dim")], above)
        marks = [each for each in _marks(shown, row) if now - seconds <= each[0] <= now]
        below = [
            say(" ┊ ", "fail") + say(f"{clock(time, now)} ", "dim") + say(text)
            for time, text in marks[: 1 if height < 30 else 4]
        ]
        charts, room = charts_of(shown, key), height - 2 - len(below)
        abreast = max(width // CHART_WIDTH, 1)
        rows = max(room // (_ROOMY_HEIGHT if room >= 30 else CHART_HEIGHT), 1)
        self._pages = -(-len(charts) // (rows * abreast))
        page = self._charts_page % self._pages
        seen = tuple(charts[page * rows * abreast :][: rows * abreast])
        legend = say(" ■■ ", "heading") + say(row.label if row else HOST)
        legend += say("  ·· its siblings" if any(c.siblings for c in seen) else "", "dim")
        paging = say(f"charts {page + 1}/{self._pages} ", "dim", Command("mode"))
        above.append(spread(legend, paging, width))
        if shown.at is None:  # A chart is not worth drawing again until it has moved.
            step = max(seconds / width / 2, _REDRAW_S)
            now = -(-now // step) * step
        layout = Layout(seen, abreast, width // abreast, max(room // rows, 5), seconds)
        order = Order(layout, now, tuple(time for time, _ in marks[:_MOST_MARKS]))
        return Sheet(self.charts(order)[: max(room, 1)], above, below)


def _parts(shown: Shown) -> list[GpuRow | PortRow]:
    return [*shown.gpus, *shown.ports]


def _keys(shown: Shown) -> list[str]:
    return list(dict.fromkeys([*(row.key for row in _parts(shown)), HOST]))


def _title(shown: Shown, row: GpuRow | PortRow | None) -> Line:
    host = shown.snapshot.host
    line = say(" < ", "dim", Command("side", -1)) + say(row.label if row else HOST, "heading")
    line += say(" > ", "dim", Command("side", 1))
    if isinstance(row, GpuRow):
        facts = [value_or(row.gpu.name, ""), row.pci, value_or(row.gpu.serial, "")]
    elif row:
        facts = [value_or(row.nic.model, ""), row.pci, value_or(row.nic.firmware, "")]
    else:
        facts = [value_or(host.product, ""), value_or(host.kernel, "")]
    return line + joined([shown.health(row) if row else [], *(say(f, "dim") for f in facts if f)])


def _marks(shown: Shown, row: GpuRow | PortRow | None) -> list[tuple[float, str]]:
    """Its incidents first, then its log lines."""
    label = row.label if row else HOST
    keys = {each.key for each in _parts(shown)}
    incidents = [
        (each.opened, f"incident {each.id}: {each.finding.summary}")
        for each in reversed(shown.incidents)
        if (each.part == row.key if row else each.part not in keys)
    ]
    return incidents + [
        (event.first.time, event_text(event)[:400])
        for event in shown.events[:200]
        if event.first.time is not None and shown.device_of(event) == label
    ]
