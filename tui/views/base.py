"""What all screens share: a cursor, scrolling, and lines that stay put."""

from collections.abc import Sequence
from typing import NamedTuple

from nodevet.tui.charts import Drawn, Order
from nodevet.tui.ink import Command, Line, Span, clickable, fit, restyled, say, spread
from nodevet.tui.shown import Shown


class Sheet(NamedTuple):
    body: list[Line]
    above: Sequence[Line] = ()
    below: Sequence[Line] = ()
    cursor_line: int | None = None


class View:
    title = ""
    hints: tuple[tuple[str, str], ...] = ()  # For the footer: a command, and its word here.

    def __init__(self) -> None:
        self.cursor = 0
        self.choices = 0  # How many places the cursor has. With none, the arrows scroll.
        self.order: Order | None = None  # The charts that it would like.
        self.drawn: Drawn | None = None
        self._top = 0
        self._page = 1
        self._follow = True

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        raise NotImplementedError

    def choose(self, shown: Shown) -> Command | None:
        """What Enter does."""
        return None

    def obey(self, command: Command, shown: Shown) -> Command | None:
        """Returns what is left for the application to do."""
        name, value = command
        if name in ("move", "page"):
            step = value * (self._page if name == "page" else 1)
            if self.choices:
                self._follow = 0 <= self.cursor + step < self.choices or abs(step) > 1
                self.cursor = max(0, min(self.cursor + step, self.choices - 1))
            if not self.choices or not self._follow or name == "page":
                self._top += step
        elif name == "scroll":
            self._top, self._follow = self._top + value, False
        elif name == "point" and value != self.cursor:
            self.cursor, self._follow = value, True
        elif name in ("choose", "point"):
            return self.choose(shown)
        else:
            return command
        return None

    def offer(self, choices: int) -> None:
        self.choices, self.cursor = choices, max(0, min(self.cursor, choices - 1))

    def choice(self, number: int, line: Line, width: int) -> Line:
        """A line that the cursor can rest on."""
        here = number == self.cursor
        line = fit([Span("▸" if here else " ", "heading"), *line], width)
        return clickable(restyled(line, "chosen") if here else line, Command("point", number))

    def charts(self, order: Order) -> list[Line]:
        """Until newer ones are drawn, the last of the same things will do."""
        self.order = order
        if self.drawn is None or self.drawn.order.layout != order.layout:
            return [say(" drawing…", "dim")]
        return self.drawn.lines

    def lines(self, shown: Shown, width: int, height: int) -> list[Line]:
        self.order = None
        body, above, below, cursor_line = self.draw(shown, width, height)
        room = max(height - len(above) - len(below), 1)
        if scrolls := len(body) > room > 1:
            room -= 1
        if cursor_line is not None and self._follow:
            self._top = max(min(self._top, cursor_line - 1), cursor_line - room + 1)
        self._top, self._page = max(0, min(self._top, len(body) - room)), room
        seen = body[self._top : self._top + room]
        if scrolls:
            hidden = (("↑", self._top, -room), ("↓", len(body) - room - self._top, room))
            more = [
                Span(f" {arrow} {count} more ", "dim", Command("scroll", step))
                for arrow, count, step in hidden
                if count
            ]
            seen.append(spread([], more, width))
        return [*above, *seen, *[[]] * (room - len(seen)), *below][:height]
