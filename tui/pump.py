"""The one thread that talks to the feed, so that nothing it waits for can freeze the screen."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from nodevet.model.errors import InputError
from nodevet.tui.charts import Drawn, Order, draw_charts
from nodevet.tui.feed import Feed, Frame

_RETRY_S = 0.05  # Until the first frame, for a while.
_EAGER_S = 3


class Wish(NamedTuple):
    at: float | None = None
    order: Order | None = None


class Answer(NamedTuple):
    wish: Wish
    source: str
    live: bool
    latest: Frame | None
    frame: Frame | None  # For `wish.at`.
    drawn: Drawn | None
    trouble: str  # Why the frames are those of an earlier answer.
    notices: tuple[str, ...]


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error) + (error.help and f"; {error.help}")
    return f"nodevet itself failed: {error!a}"


class Pump:
    def __init__(
        self,
        open_feed: Callable[[], Feed],
        refresh_s: float,
        unicode: bool,
        deliver: Callable[[Answer], object],
    ) -> None:
        self.wish = Wish()
        self.busy_since: float | None = None
        self.acknowledgements: deque[tuple[int, str]] = deque()
        self._open_feed, self._refresh_s = open_feed, refresh_s
        self._unicode, self._deliver = unicode, deliver
        self._feed: Feed | None = None
        self._last = Answer(Wish(), "", False, None, None, None, "", ())
        self._wake, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ask(self, wish: Wish) -> None:
        if wish != self.wish:
            self.wish = wish
            self._wake.set()

    def acknowledge(self, incident: int, note: str) -> None:
        self.acknowledgements.append((incident, note))
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(1)

    def _run(self) -> None:
        started = due = time.monotonic()
        while not self._stopping:
            self._wake.clear()
            self.busy_since = now = time.monotonic()
            if refresh := now >= due:
                due = now + self._refresh_s
            acknowledging = len(self.acknowledgements)
            answer = self._answer(self.wish, refresh or bool(acknowledging), acknowledging)
            self._last, self.busy_since = answer, None
            self._deliver(answer)
            for _ in range(acknowledging):
                self.acknowledgements.popleft()
            if answer.frame is None and now - started < _EAGER_S:
                due = now + _RETRY_S
            self._wake.wait(due - time.monotonic())
        if self._feed is not None:
            self._feed.close()

    def _answer(self, wish: Wish, refresh: bool, acknowledging: int) -> Answer:
        last, notices = self._last, []
        try:
            feed = self._feed = self._feed or self._open_feed()
            for incident, note in list(self.acknowledgements)[:acknowledging]:
                try:
                    feed.acknowledge(incident, note)
                    notices.append(f"Incident {incident} is acknowledged.")
                except InputError as error:
                    notices.append(f"Not acknowledged: {_reason(error)}")
            latest = feed.frame() if refresh or last.trouble or not last.latest else last.latest
            if wish.at is None:
                frame = latest
            elif wish.at == last.wish.at and last.frame and not (last.trouble or acknowledging):
                frame = last.frame
            else:
                frame = feed.frame(wish.at)
            drawn = last.drawn
            if wish.order and (drawn is None or drawn.order != wish.order):
                drawn = draw_charts(feed, wish.order, self._unicode)
        except Exception as error:  # The screen must say so, and go on.
            kept = wish._replace(at=last.wish.at)
            return last._replace(wish=kept, trouble=_reason(error), notices=tuple(notices))
        return Answer(wish, feed.name, feed.live, latest, frame, drawn, "", tuple(notices))
