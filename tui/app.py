"""The dashboard: keys in, lines out."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.filter import LineFilter
from textual.message import Message
from textual.screen import Screen

from nodevet.model.errors import InputError
from nodevet.tui import chrome
from nodevet.tui.canvas import Canvas
from nodevet.tui.feed import Feed, Frame
from nodevet.tui.ink import Command, Line, plain, restyled, say, wrapped
from nodevet.tui.keys import GROUPS, KEYS
from nodevet.tui.launch import lacks_unicode
from nodevet.tui.palette import AsciiOnly
from nodevet.tui.pump import Answer, Pump, Wish
from nodevet.tui.rewind import REWINDS, moment_after
from nodevet.tui.shown import Shown
from nodevet.tui.views.base import View
from nodevet.tui.views.device import Device
from nodevet.tui.views.fabric import Fabric
from nodevet.tui.views.help import Help
from nodevet.tui.views.incidents import Incidents
from nodevet.tui.views.overview import Overview
from nodevet.tui.views.processes import Processes
from nodevet.tui.views.topology import Topology

TimeParser = Callable[[str, float], float]
_PATIENCE_S = 3
_NOTICE_S = 8
_SMALLEST = (40, 8)


class Answered(Message):
    def __init__(self, answer: Answer) -> None:
        super().__init__()
        self.answer = answer


class Dashboard(App[None]):
    TITLE = "nodevet top"
    CSS = "#body { height: 1fr; } #keys { height: 1; background: $surface; }"
    BINDINGS = [
        *(
            Binding(key.names, f"press({n})", key.help, show=False, priority="tab" in key.names)
            for n, key in enumerate(KEYS)
        ),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(
        self,
        open_feed: Callable[[], Feed],
        refresh_s: float = 1.0,
        parse_time: TimeParser | None = None,
    ) -> None:
        self.ascii = lacks_unicode()
        self._ascii_only = [AsciiOnly()] if self.ascii else []
        super().__init__()
        self.copied: list[str] = []
        self._parse_time = parse_time
        self._pump = Pump(open_feed, refresh_s, not self.ascii, self._deliver)
        self._incidents, self._device, self._help = Incidents(), Device(), Help()
        self._views = (Overview(), Topology(), Fabric(), self._incidents, self._device, Processes())
        self._tab, self._helping = 0, False
        self._body, self._keys = Canvas("body"), Canvas("keys")
        self._at: float | None = None
        self._answer: Answer | None = None
        self._shown: Shown | None = None
        self._notice = self._silence = ""
        self._noticed = 0.0

    def compose(self) -> ComposeResult:
        yield self._body
        yield from self.compose_panel()
        yield self._keys

    def compose_panel(self) -> ComposeResult:
        """For a subclass: widgets that stand between the screen and the footer."""
        yield from ()

    def frame_shown(self, frame: Frame) -> None:
        """For a subclass."""

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii_only]

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for group in ("Screens", "Rewind", "On some screens"):
            for key in GROUPS[group]:
                yield SystemCommand(key.help, f"key: {key.shown}", partial(self.obey, key.command))

    def on_load(self) -> None:
        self._pump.start()

    def on_mount(self) -> None:
        self.set_interval(1, self._watch_the_clock)

    def on_unmount(self) -> None:
        self._pump.stop()

    def _deliver(self, answer: Answer) -> None:
        self.post_message(Answered(answer))

    def on_answered(self, message: Answered) -> None:
        before, answer, was_silent = self._answer, message.answer, self._silence
        self._answer, self._silence = answer, ""
        if answer.notices:
            self._say(" ".join(answer.notices))
        if answer.frame is not None:
            old = self._shown
            if old is None or old.frame is not answer.frame or old.at != answer.wish.at:
                self._shown = Shown(answer.frame, answer.wish.at)
                self.frame_shown(answer.frame)
        if (
            was_silent
            or before is None
            or any(a is not b for a, b in zip(before[3:], answer[3:], strict=True))
            or before.wish != answer.wish
        ):
            self._draw()

    def _watch_the_clock(self) -> None:
        if self._notice and time.monotonic() - self._noticed > _NOTICE_S:
            self._notice = ""
            self._draw()
        since = self._pump.busy_since
        if since is not None and (waited := time.monotonic() - since) > _PATIENCE_S:
            self._silence = f"the source of the readings has not answered for {waited:.0f} s"
            self._draw()

    async def settled(self, patience_s: float = 20) -> None:
        """Returns once what was last asked for is on the screen."""
        deadline = time.monotonic() + patience_s
        while not (
            self._answer
            and self._body.lines
            and (self._answer.trouble or self._answer.wish == self._pump.wish)
            and not self._pump.acknowledgements
        ):
            if time.monotonic() > deadline:
                raise TimeoutError("the feed has not answered")
            await asyncio.sleep(0.005)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "press" or len(self.screen_stack) == 1

    def action_press(self, number: int) -> None:
        self.obey(KEYS[number].command)

    def on_canvas_asked(self, message: Canvas.Asked) -> None:
        if message.command.name == "redraw":
            self._draw()
        else:
            self.obey(message.command)

    @property
    def _view(self) -> View:
        return self._help if self._helping else self._views[self._tab]

    def obey(self, command: Command) -> None:
        self._notice = ""
        if command.name in ("finding", "filter"):
            self._show(self._incidents)
        closes_help = self._helping and command.name == "back"
        left: Command | None = Command("help") if closes_help else command
        if self._shown and left:
            left = self._view.obey(left, self._shown)
        try:
            if left:
                self._carry_out(left)
        except InputError as error:
            self._say(str(error) + (error.help and f"; {error.help}"))
        self._draw()

    def _show(self, view: View) -> None:
        self._tab, self._helping = self._views.index(view), False

    def _carry_out(self, command: Command) -> None:
        name, value = command
        latest = self._answer.latest if self._answer else None
        if name == "quit":
            self.exit()
        elif name in ("screen", "turn"):
            self._show(self._views[(value + self._tab * (name == "turn")) % len(self._views)])
        elif name == "device":
            self._device.key = value
            self._show(self._device)
        elif name == "help":
            self._helping = not self._helping
        elif name == "theme":
            self.theme = "textual-light" if self.current_theme.dark else "textual-dark"
        elif name in REWINDS and self._shown and latest:
            self._at = moment_after(command, self._at, self._shown.frame, latest)
        elif name == "ask-time" and latest and (parse := self._parse_time):
            now = latest.snapshot.time or 0
            self._ask(
                "Go to (10m, 03:12, 2026-01-31T14:00):",
                "",
                lambda text: Command("go", parse(text, now)),
            )
        elif name == "filter":
            self._ask("Filter:", self._incidents.words, partial(Command, "filtered"))
        elif name == "ask-note":
            self._ask(
                f"Acknowledge incident {value}. Note:",
                "",
                lambda note: Command("noted", (value, note)),
            )
        elif name == "noted":
            self._pump.acknowledge(*value)
        elif name == "to-clipboard":
            self.copy_to_clipboard(value)
            self.copied += [value] * (value not in self.copied)
            self._say("Copied, if the terminal allows it. It is also printed when you quit.")
        elif name == "say":
            self._say(value)

    def _say(self, notice: str) -> None:
        self._notice, self._noticed = notice, time.monotonic()

    def _ask(self, question: str, text: str, then: Callable[[str], Command]) -> None:
        from nodevet.tui.prompt import Prompt

        def answered(reply: str | None) -> None:
            try:
                if reply is not None:
                    self.obey(then(reply))
            except InputError as error:
                self.obey(Command("say", f"{error}; {error.help}"))

        self.push_screen(Prompt(question, text), answered)

    def _draw(self) -> None:
        width, height = self._body.size
        if not width:
            return
        shown, answer, view = self._shown, self._answer, self._view
        trouble = self._silence or (answer.trouble if answer else "")
        if width < _SMALLEST[0] or height < _SMALLEST[1]:
            verdict = f"{shown.report.verdict.value.upper()}. " if shown and not trouble else ""
            lines = wrapped(f"{verdict}The terminal is too small.", width)
        elif shown is None or answer is None:
            lines = [
                say(" nodevet top", "heading"),
                *wrapped(trouble or "Starting…", width, lead=" "),
            ]
        else:
            lines = self._screen(shown, answer, trouble or shown.frame.stale, width, height)
        self._pump.ask(Wish(self._at, view.order))
        self._body.show(lines)
        footer = chrome.footer_line(view.hints, shown, width)
        self._keys.show([say(f" {self._notice}", "info") if self._notice else footer])

    def _screen(
        self, shown: Shown, answer: Answer, stale: str, width: int, height: int
    ) -> list[Line]:
        lines = [
            chrome.verdict_line(shown, answer.source, answer.live, bool(stale), width),
            chrome.worst_line(shown, width),
        ]
        if stale:
            lines += wrapped(f"Not current: {stale}", width, "unknown", " ")[:2]
        elif (note := shown.frame.note) and note not in plain(lines[1]):
            lines.append(say(f" {note}", "info"))
        if shown.at is not None and answer.latest:
            latest = max(answer.latest.snapshot.time or 0, shown.at)
            lines.append(chrome.rewind_line(shown, latest, width))
        lines.append(chrome.tabs_line(None if self._helping else self._tab, width))
        self._view.drawn = answer.drawn
        try:
            body = self._view.lines(shown, width, height - len(lines))
        except Exception as error:  # A bug in one screen must not take the verdict away.
            body = wrapped(
                f"nodevet itself failed on this screen: {error!a}", width, "unknown", " "
            )
        return lines + ([restyled(line, "faded") for line in body] if stale else body)
