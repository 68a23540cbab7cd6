"""The timeline, and one entry of it in full."""

from collections.abc import Callable

from nodevet.report.topo_words import counted
from nodevet.tui.charts import Layout, Order
from nodevet.tui.ink import Command, Line, heading, inert, say, spread, wrapped
from nodevet.tui.shown import Shown, severity_mark
from nodevet.tui.table import Column, Table
from nodevet.tui.views.base import Sheet, View
from nodevet.tui.views.chart_sets import charts_of, most_telling_first
from nodevet.tui.views.device import CHART_HEIGHT, CHART_WIDTH
from nodevet.tui.views.timeline import Entry, entries_of, facts_of, headline, part_of

_KINDS: dict[str, Callable[[Entry], bool]] = {
    "everything": lambda entry: True,
    "incidents and findings": lambda entry: entry.event is None,
    "only what holds now": lambda entry: entry.state in ("OPEN", "open, acked", "found"),
}
_AROUND_S = 300
_ACTS = (("ack", "ack"), ("copy", "copy"), ("revisit", "rewind to it"))


class Incidents(View):
    title = "Incidents"

    def __init__(self) -> None:
        super().__init__()
        self.words = ""
        self._kind = 0
        self._entries: list[Entry] = []
        self._opened: Entry | None = None
        self._list_cursor = 0

    def _current(self) -> Entry | None:
        return self._opened or next(iter(self._entries[self.cursor :]), None)

    def _open(self, entry: Entry | None) -> None:
        self._opened, self._list_cursor, self._top = entry, self.cursor, 0

    def choose(self, shown: Shown) -> Command | None:
        if self._opened is None:
            self._open(self._current())
        return None

    def obey(self, command: Command, shown: Shown) -> Command | None:
        name, entry = command.name, self._current()
        if name == "back" and self._opened:
            self._opened, self.cursor, self._follow = None, self._list_cursor, True
        elif name in ("back", "filtered"):
            self.words, self._opened = command.value or "", None
        elif name == "mode":
            self._kind = (self._kind + 1) % len(_KINDS)
        elif name == "finding":
            alike = (e for e in entries_of(shown) if e.device == command.value.subject.device)
            same = (e for e in alike if e.finding and e.finding.rule == command.value.rule)
            self._open(next(same, None))
        elif name in ("ack", "copy", "revisit") and entry:
            return _act(name, entry, shown)
        else:
            return super().obey(command, shown)
        return None

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        every = entries_of(shown)
        if self._opened:  # It may have closed since, or not yet have happened.
            self._opened = next((e for e in every if e.name == self._opened.name), None)
        if self._opened:
            self.choices, self.hints = 0, (("back", "list"), *_ACTS)
            return self._in_full(self._opened, shown, width, height)
        self.hints = (
            ("choose", "open"),
            ("filter", "filter"),
            *_ACTS[:2],
            ("mode", "kinds"),
            _ACTS[2],
        )
        was = self._current()
        kind, wanted = list(_KINDS.items())[self._kind]
        self._entries = entries = [e for e in every if wanted(e) and e.matches(self.words)]
        # News must not slide another entry under the cursor just before it is acknowledged.
        self.cursor = next((n for n, e in enumerate(entries) if was and e.name == was.name), 0)
        self.offer(len(entries))
        about = say(f" {len(entries)} of {len(every)}: ", "bold") + say(kind, "", Command("mode"))
        about += say(f", matching '{self.words}'" if self.words else "", "info")
        later = len(shown.frame.incidents) - len(shown.incidents)
        above = [
            spread(about, say(f"{counted(later, 'later incident')} " * bool(later), "dim"), width)
        ]
        if not entries:
            return Sheet(
                [say(" Nothing matches." if every else " Nothing has happened.", "dim")], above
            )
        # Only the rows near the cursor and the window are laid out: there may be thousands.
        near = sorted(
            {n for at in (self.cursor, self._top) for n in range(at - height, at + 2 * height)}
            & set(range(len(entries)))
        )
        titles, *rows = _table(shown).lines([entries[n] for n in near], width - 1)
        body: list[Line] = [[]] * len(entries)
        for number, row in zip(near, rows, strict=True):
            body[number] = self.choice(number, row, width)
        return Sheet(body, [*above, say(" ") + titles], cursor_line=self.cursor)

    def _in_full(self, entry: Entry, shown: Shown, width: int, height: int) -> Sheet:
        style = entry.finding.severity.value if entry.finding else "bold"
        body = wrapped(headline(entry), width - 1, style, " ")
        for name, text in facts_of(entry, shown):
            body += wrapped(text, width - 1, "bold" * (name == "action"), f" {name:<9}")
        moment = shown.time if entry.time is None else entry.time
        charts = charts_of(shown, part_of(entry, shown))
        if moment is None or shown.time is None or not (shown.has_past or shown.frame.recent):
            return Sheet(body)
        charts = most_telling_first(charts, entry.finding.rule if entry.finding else "")
        abreast = max(width // CHART_WIDTH, 1)
        tall = max(min((height - len(body) - 1) // 2, 15), CHART_HEIGHT + 1)
        until = min(moment + _AROUND_S, -(-shown.time // 10) * 10 if shown.at is None else shown.at)
        layout = Layout(
            tuple(charts[: 2 * abreast]), abreast, width // abreast, tall, 2 * _AROUND_S
        )
        body.append(heading("Around that moment", width, "┊ marks it, ·· are siblings"))
        return Sheet(body + self.charts(Order(layout, until, (moment,))))


def _table(shown: Shown) -> Table[Entry]:
    def severity(entry: Entry) -> Line:
        return severity_mark(entry.finding.severity) if entry.finding else say("  log", "dim")

    return Table(
        [
            (Column("when", most=19), lambda e: say(e.when(shown.time), "dim")),
            (Column("id", right=True), lambda e: say(str(e.incident.id) if e.incident else "")),
            (Column("", 6), severity),
            (Column("state"), lambda e: say(e.state, "bold" if e.state == "OPEN" else "dim")),
            (Column("part", most=14), lambda e: say(e.device, "bold")),
            (Column("rule", spare=1), lambda e: say(e.finding.rule if e.finding else "", "dim")),
            (Column("what", 50), lambda e: say(e.summary)),
        ]
    )


def _act(name: str, entry: Entry, shown: Shown) -> Command:
    if name == "copy":
        facts = (f"{name}: {text}" for name, text in facts_of(entry, shown))
        return Command("to-clipboard", "\n".join(map(inert, (headline(entry), *facts))))
    if name == "revisit":
        return Command("go", entry.time) if entry.time else Command("say", "This has no time.")
    if entry.incident is None:
        return Command("say", "Only an incident can be acknowledged.")
    return Command("ask-note", entry.incident.id)
