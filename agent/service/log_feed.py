"""This boot's log events, from the kernel log and from NVML, with each counted once."""

import time
from typing import NamedTuple

from nodevet.agent.service.messages import LogLines, LogState
from nodevet.agent.service.roles import EventKeeper
from nodevet.agent.store.backlog import LogCursor
from nodevet.evidence.kernel_lines import Sighting, recognise
from nodevet.evidence.kmsg import Record
from nodevet.evidence.log_tally import LogTally
from nodevet.model.events import KernelLog, Kind, Moment
from nodevet.model.pci import card_of
from nodevet.model.reading import Missing, Reading, Why

NVML_EVENT = "NVML event"
_KERNEL_FIRST_S = 0.8  # The kernel's line says more, so an NVML event waits this long for it.
_SAME_XID_S = 10
_MOST_WAITING = 1000

Xid = tuple[str, int]  # The card and the code.


class _Waiting(NamedTuple):
    xid: Xid
    heard: float
    time: float


class LogFeed:
    def __init__(self, store: EventKeeper, boot_id: str | None, booted: float | None) -> None:
        self.state: LogState | None = None
        self.news: set[Kind] = set()  # Of lines logged since the caller last cleared this.
        self._store, self._boot_id, self._booted = store, boot_id or "", booted
        self._tally, self._unstored = LogTally(), LogTally()
        self._log: Reading[KernelLog] | None = None
        self._order = 0
        cursor = store.log_cursor
        self._stored = cursor.sequence if cursor and cursor.boot_id == self._boot_id else -1
        self._sequence = -1
        # The journal has no sequence numbers, so its lines are told apart by their time.
        stored = store.events_of_boot(self._boot_id) if self._stored >= 0 else ()
        self._stored_s = max((event.last.uptime_s or 0 for event in stored), default=-1)
        self._uptime_s = -1.0
        self._waiting: list[_Waiting] = []
        self._in_kernel_log: dict[Xid, float] = {}
        self._ahead_of_log: dict[Xid, list[float]] = {}

    def take_state(self, state: LogState) -> None:
        self.state, self._log = state, None

    def take_lines(self, lines: LogLines, now: float) -> None:
        for record in lines.records:
            numbered = lines.source == "kmsg"
            if numbered:
                known, stored = record.sequence <= self._sequence, record.sequence <= self._stored
            else:
                known, stored = record.uptime_s < self._uptime_s, record.uptime_s <= self._stored_s
            if lines.replayed and (known or (not numbered and self.state is not None)):
                continue
            self._sequence = max(self._sequence, record.sequence)
            self._uptime_s = record.uptime_s
            live = self.state is not None
            if not live or self._is_first_word(record, now):
                # The kernel's clock drifts from the wall's over months.
                at = time.time() if live else self._booted and self._booted + record.uptime_s
                self._add(record, lines.source, at, store=not (lines.replayed and stored))

    def _is_first_word(self, record: Record, now: float) -> bool:
        """False for the line of an Xid that was counted when NVML told of it."""
        found = recognise(record.text)
        if not (isinstance(found, Sighting) and record.from_kernel):
            return True
        self.news.add(found.kind)
        if found.kind is not Kind.XID or found.code is None:
            return True
        xid = card_of(found.pci or ""), found.code
        self._in_kernel_log[xid] = now
        counted = [when for when in self._ahead_of_log.pop(xid, ()) if now - when < _SAME_XID_S]
        if len(counted) > 1:
            self._ahead_of_log[xid] = counted[1:]
        return not counted

    def take_xid(self, address: str, code: int, now: float) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(_Waiting((card_of(address), code), now, time.time()))

    @property
    def next_look_s(self) -> float | None:
        return self._waiting[0].heard + _KERNEL_FIRST_S if self._waiting else None

    def settle(self, now: float) -> None:
        """Counts the Xids of which the kernel log has said nothing."""
        while self._waiting and self._waiting[0].heard + _KERNEL_FIRST_S <= now:
            xid, heard, at = self._waiting.pop(0)
            if self._in_kernel_log.get(xid, float("-inf")) > heard - _SAME_XID_S:
                continue
            self._ahead_of_log[xid] = [*self._ahead_of_log.get(xid, ())[-_MOST_WAITING:], now]
            text = f"NVRM: Xid (PCI:{xid[0]}): {xid[1]}, as told by NVML, which gives no text"
            self._add(Record(0, at - (self._booted or at), text, True), NVML_EVENT, at, store=True)
            self.news.add(Kind.XID)

    def _add(self, record: Record, source: str, at: float | None, store: bool) -> None:
        self._order += 1
        moment = Moment(self._order, source, uptime_s=record.uptime_s, time=at)
        self._log = None
        for tally in (self._tally, self._unstored) if store else (self._tally,):
            tally.add(record.text, moment, from_kernel=record.from_kernel)

    def save(self) -> None:
        if len(self._unstored):
            self._stored = max(self._stored, self._sequence, 0)
            self._store.add_events(self._unstored.events(), LogCursor(self._boot_id, self._stored))
            self._unstored = LogTally()

    @property
    def log(self) -> Reading[KernelLog]:
        if self._log is None:
            unread = Missing(Why.TIMED_OUT, "the kernel log has not been read yet")
            state = self.state or LogState("", unread)
            if state.trouble is not None and not len(self._tally):
                self._log = state.trouble
            else:
                gap = state.gap if state.trouble is None else state.trouble.detail
                self._log = KernelLog(events=self._tally.events(), gap=gap)
        return self._log
