"""What a drill lays over the dashboard: a list to pick from, and a page to read."""

from collections.abc import Callable, Sequence

from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Label, OptionList

from nodevet.report.inert import for_terminal
from nodevet.tui.canvas import Canvas
from nodevet.tui.ink import Line, say

_AROUND_THE_CHOICES = 5  # The verdict, a border, two lines of question, and the keys.
_CSS = """
_ { background: $background 40%; align: center bottom; }
_ > Vertical { height: auto; max-height: 100%; background: $surface; border-top: hkey $primary; }
_ Label { width: 100%; padding: 0 1; text-style: bold; }
_ Canvas#hints { height: 1; }
"""


def key_hints(*pairs: tuple[str, str]) -> Line:
    return [span for k, w in pairs for span in say(f" {k}", "heading") + say(f" {w} ", "dim")]


def _hints(*pairs: tuple[str, str]) -> Canvas:
    canvas = Canvas("hints")
    canvas.lines = [key_hints(*pairs)]
    return canvas


class Picker(ModalScreen[int | None]):
    CSS = _CSS.replace("_", "Picker") + "Picker OptionList { scrollbar-size-vertical: 1; }"
    BINDINGS = [("escape", "dismiss"), ("q", "app.quit"), ("j", "move(1)"), ("k", "move(-1)")]

    def __init__(self, question: str, choices: Sequence[str]) -> None:
        super().__init__()
        self._question, self._choices = question, choices

    def compose(self) -> ComposeResult:
        # The arrow marks the choice where a terminal has no colour.
        options = OptionList(*map(self._option, range(len(self._choices))), compact=True)
        yield Vertical(
            Label(for_terminal(self._question), markup=False),
            options,
            _hints(("↑↓", "move"), ("enter", "choose"), ("esc", "back"), ("q", "quit")),
        )

    def on_resize(self) -> None:
        room = max(self.app.size.height - _AROUND_THE_CHOICES, 1)
        self.query_one(OptionList).styles.height = min(len(self._choices), room)

    def _option(self, number: int, here: int = 0) -> Content:
        return Content(f"{' ▸' if number == here else '  '} {for_terminal(self._choices[number])}")

    def action_move(self, step: int) -> None:
        options = self.query_one(OptionList)
        options.action_cursor_down() if step > 0 else options.action_cursor_up()

    def on_option_list_option_highlighted(self, message: OptionList.OptionHighlighted) -> None:
        for number in range(len(self._choices)):
            prompt = self._option(number, message.option_index)
            message.option_list.replace_option_prompt_at_index(number, prompt)

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        self.dismiss(message.option_index)


class Reader(ModalScreen[None]):
    CSS = _CSS.replace("_", "Reader") + "Reader VerticalScroll { scrollbar-size-vertical: 1; }"
    BINDINGS = [("escape,enter,n,d", "dismiss"), ("q", "app.quit")]

    def __init__(self, title: str, write: Callable[[int], list[Line]], leave: str) -> None:
        super().__init__()
        self._heading, self._write, self._leave = title, write, leave
        self._page, self._hints = Canvas("page"), Canvas("hints")

    def compose(self) -> ComposeResult:
        title = Label(for_terminal(self._heading), markup=False)
        yield Vertical(title, VerticalScroll(self._page), self._hints)

    def on_resize(self) -> None:
        self.rewrite()

    def rewrite(self) -> None:
        width, height = self.app.size
        lines, room = self._write(width - 2), max(height - 3, 1)
        self._page.styles.height = len(lines)
        self.query_one(VerticalScroll).styles.height = min(len(lines), room)
        self._page.show(lines)
        scroll = [("↑↓ pgdn", "more")] * (len(lines) > room)
        self._hints.show([key_hints(*scroll, ("esc", self._leave), ("q", "quit"))])

    def on_canvas_asked(self, message: Canvas.Asked) -> None:
        message.stop()  # The wheel scrolls this page, and not the dashboard beneath it.
