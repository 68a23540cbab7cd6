"""The dashboard, with a drill's alert, question and explanation."""

from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding

from nodevet.report.page import Page
from nodevet.tui.app import Dashboard, TimeParser
from nodevet.tui.canvas import Canvas
from nodevet.tui.drills_cards import Picker, Reader, key_hints
from nodevet.tui.drills_evidence import write_evidence
from nodevet.tui.drills_quiz import Answer, again, debrief
from nodevet.tui.drills_run import DrillFeed
from nodevet.tui.feed import Frame
from nodevet.tui.ink import Command, Line, clickable, say, wrapped

_BADGE = " DRILL (simulated) "
_WIDEST_TEXT = 110
_MOST_ALERT_LINES = 3


class DrillApp(Dashboard):
    TITLE = "nodevet drill"
    CSS = Dashboard.CSS + " #drill { height: 2; background: $surface; }"
    BINDINGS = [Binding("d", "drill('answer')"), Binding("n", "drill('readings')")]

    def __init__(
        self, feed: DrillFeed, refresh_s: float = 1.0, parse_time: TimeParser | None = None
    ) -> None:
        super().__init__(lambda: feed, refresh_s, parse_time)
        self._drill_feed, self._drill = feed, feed.drill
        self._panel = Canvas("drill")
        self._given: Answer | None = None
        self._shown_s = 0.0
        self._readings: Reader | None = None

    def compose_panel(self) -> ComposeResult:
        yield self._panel

    def frame_shown(self, frame: Frame) -> None:
        self._shown_s = (frame.snapshot.time or 0) - self._drill_feed.replay.origin
        self._draw_panel()
        if self.screen is self._readings and self._readings.is_mounted:
            self._readings.rewrite()

    def on_resize(self) -> None:
        self._draw_panel()

    def _draw_panel(self) -> None:
        lesson, keys = self._drill.lesson, {"readings": "n", "answer": "d"}
        if self._given is not None:
            right = self._given == (lesson.part, lesson.action)
            told = (
                f"{'Right' if right else 'The answer was'}: {lesson.part}, {lesson.action.value}."
            )
            style = "pass" if right else "warn"
        elif self._shown_s < self._drill.alerted_s:
            told, style = "You are on call. Look around: this node is about to have a problem.", ""
        else:
            told, style = f"Alert: {lesson.alert}", "bold"
        words = {"readings": "raw readings", "answer": "explanation" if self._given else "answer"}
        top = say(_BADGE, "info badge")
        for name, key in keys.items():
            top += clickable(key_hints((key, words[name])), Command(name))
        lines = [top, *wrapped(told, self.size.width - 1, style, " ")[:_MOST_ALERT_LINES]]
        if lines != self._panel.lines:
            self._panel.styles.height = len(lines)
            self._panel.show(lines)

    def action_drill(self, name: str) -> None:
        if len(self.screen_stack) == 1:
            self.obey(Command(name))

    def obey(self, command: Command) -> None:
        if command.name == "readings":
            self._readings = Reader("Raw readings (simulated)", self._write_readings, "back")
            self.push_screen(self._readings)
        elif command.name != "answer":
            super().obey(command)
        elif self._given is None:
            self._ask_part()
        else:
            leave = "see the findings on the dashboard"
            self.push_screen(Reader("The answer (simulated)", self._write_debrief, leave))

    def _ask_part(self) -> None:
        width = max(map(len, self._drill.parts))
        choices = [
            f"{part:{width}}  {'' if pci in part else pci}"
            for part, pci in self._drill.parts.items()
        ]
        self.push_screen(
            Picker(f"{self._drill.question} First, the part:", choices), self._ask_action
        )

    def _ask_action(self, number: int | None) -> None:
        if number is not None:
            part, choices = list(self._drill.parts)[number], [a.value for a in self._drill.actions]
            self.push_screen(Picker(f"{part}. And the action:", choices), partial(self._mark, part))

    def _mark(self, part: str, number: int | None) -> None:
        if number is None:
            self._ask_part()
            return
        self._given = Answer(part, list(self._drill.actions)[number])
        self._drill_feed.reveal()
        self._draw_panel()
        self.obey(Command("live"))
        self.obey(Command("answer"))

    def _write_readings(self, width: int) -> list[Line]:
        page = Page(width - 1)
        write_evidence(page, self._drill_feed.replay.node, self._shown_s)
        rows = str(page).splitlines()
        return [say(f" {row}", "" if row.startswith(" ") else "heading") for row in rows]

    def _write_debrief(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for label, text, style in debrief(self._drill, self._given):
            first, *rest = wrapped(text, min(width, _WIDEST_TEXT), lead=" " * 8) or [[]]
            lines += [[], say(f" {label + ':':7}", style) + first[1:], *rest]
        return [*lines, [], *wrapped(again(self._drill), width, "dim", " Again: "), []]
