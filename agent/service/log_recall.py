"""What an earlier agent counted in this boot, and the kernel log can no longer tell."""

from collections import deque
from collections.abc import Iterable, Iterator

from nodevet.evidence.kmsg import Record
from nodevet.model.events import Event, Kind

NVML_EVENT = "NVML event"
SAME_XID_S = 10
_RECALLED = (Kind.XID, Kind.SXID, Kind.DRIVER_LOAD)  # The faults, and what clears them.

Xid = tuple[str, int]  # The card and the code.


class Echoes:
    """Xids that were counted on NVML's word, and whose lines the kernel may still log."""

    def __init__(self) -> None:
        self._due: dict[Xid, tuple[float, int]] = {}

    def _left(self, xid: Xid, now: float) -> int:
        since, count = self._due.get(xid, (now, 0))
        return count if abs(now - since) < SAME_XID_S else 0

    def expect(self, xid: Xid, now: float, count: int) -> None:
        self._due[xid] = now, self._left(xid, now) + count

    def take(self, xid: Xid, now: float) -> bool:
        if left := self._left(xid, now):
            self._due[xid] = self._due[xid][0], left - 1
        return left > 0


class Recall:
    """Hands stored events out between the replayed lines, in the order in which they came."""

    def __init__(self, stored: Iterable[Event]) -> None:
        self._events: deque[tuple[float, Event]] = deque()  # With the uptime of the line before.
        self._log_starts_s = float("inf")
        self._has_journal = False
        logged_s = -1.0
        for event in stored:
            if event.first.source != NVML_EVENT:
                logged_s = max(logged_s, event.last.uptime_s or 0)
            if event.kind in _RECALLED:
                self._events.append((logged_s, event))

    def before(self, record: Record, source: str) -> Iterator[Event]:
        self._log_starts_s = min(self._log_starts_s, record.uptime_s)
        self._has_journal |= source == "journal"  # It has the lines of what NVML told, too.
        return self._until(record.uptime_s)

    def rest(self) -> Iterator[Event]:
        return self._until(float("inf"))

    def _until(self, uptime_s: float) -> Iterator[Event]:
        while self._events and self._events[0][0] < uptime_s:
            _, event = self._events.popleft()
            if event.first.source == NVML_EVENT:
                if not self._has_journal:
                    yield event
            elif (event.last.uptime_s or 0) < self._log_starts_s:
                yield event
