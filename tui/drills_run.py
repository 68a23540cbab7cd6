"""A drill under way: a feed that keeps the checks' conclusions back until it is answered."""

import threading
import time

from msgspec.structs import replace

from nodevet.model.errors import InputError
from nodevet.sim.drill import Drill
from nodevet.sim.live import LiveNode
from nodevet.tui.drills_feed import Clock, SimulatedFeed
from nodevet.tui.feed import Frame

_PAST_S = 900
WITHHELD = "the findings are hidden until you answer"


class DrillFeed(SimulatedFeed):
    def __init__(self, drill: Drill, clock: Clock = time.time, started_s_ago: float = 0) -> None:
        self.drill, self.revealed = drill, False
        self._skipped_s = -started_s_ago
        self._lock = threading.Lock()  # The screen's thread may outlive the screen.
        node = LiveNode(drill.scenario, drill.seed)
        super().__init__(node, "drill", lambda: clock() + self._skipped_s, _PAST_S)
        self._skipped_s = 0

    def reveal(self) -> None:
        """An early answer skips ahead, so that the whole fault is there to explain."""
        self._skipped_s += max(self.replay.origin + self.drill.unfolded_s - self._clock(), 0)
        self.revealed = True

    def frame(self, at: float | None = None) -> Frame:
        revealed = self.revealed
        with self._lock:
            frame = super().frame(at)
        if revealed:
            return frame
        report = replace(frame.report, findings=(), not_checked=(), statuses={})
        return replace(frame, report=report, incidents=(), note=WITHHELD)

    def acknowledge(self, incident: int, note: str) -> None:
        if not self.revealed:
            raise InputError(WITHHELD)
        with self._lock:
            super().acknowledge(incident, note)

    def close(self) -> None:
        with self._lock:
            self.replay.on_change = lambda change: None
