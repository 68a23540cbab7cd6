"""A widget that shows lines, and repaints only those that have changed."""

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from nodevet.tui.ink import Command, Line, cells, fit, inert
from nodevet.tui.palette import style_of


class Canvas(Widget):
    ALLOW_SELECT = False

    class Asked(Message):
        def __init__(self, command: Command) -> None:
            super().__init__()
            self.command = command

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.lines: list[Line] = []
        self.auto_links = False

    def show(self, lines: list[Line]) -> None:
        before, self.lines, width = self.lines, lines, self.size.width
        rows = range(max(len(before), len(lines)))
        if changed := [y for y in rows if before[y : y + 1] != lines[y : y + 1]]:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        width, dark, base = self.size.width, self.app.current_theme.dark, self.rich_style
        runs: list[list[str]] = []  # Every change of style costs an escape sequence.
        for text, style, _ in fit(self.lines[y] if y < len(self.lines) else [], width):
            if runs and runs[-1][1] == style:
                runs[-1][0] += text
            elif text:
                runs.append([text, style])
        colour = not self.app.no_color
        return Strip([Segment(inert(t), style_of(s, dark, colour, base)) for t, s in runs], width)

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for span in self.lines[event.y] if 0 <= event.y < len(self.lines) else ():
            if (x := x - cells(span.text)) < 0:
                if span.click:
                    self.post_message(self.Asked(span.click))
                return

    def on_mouse_scroll_down(self) -> None:
        self.post_message(self.Asked(Command("scroll", 3)))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(self.Asked(Command("scroll", -3)))

    def on_resize(self) -> None:
        self.post_message(self.Asked(Command("redraw")))
