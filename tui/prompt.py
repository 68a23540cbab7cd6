"""Asks for one line of text, where the footer was."""

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Label

_LONGEST = 500


class Prompt(ModalScreen[str | None]):
    CSS = """
    Prompt { background: transparent; }
    Prompt Horizontal { dock: bottom; height: 1; background: $surface; }
    Prompt Label { padding: 0 1; text-style: bold; }
    Prompt Input { width: 1fr; }
    """
    BINDINGS = [("escape", "dismiss")]

    def __init__(self, question: str, text: str) -> None:
        super().__init__()
        self._question, self._text = question, text

    def compose(self) -> ComposeResult:
        field = Input(self._text, "enter accepts, esc cancels", max_length=_LONGEST, compact=True)
        field.cursor_blink = False
        yield Horizontal(Label(self._question, markup=False), field)

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value.strip())
