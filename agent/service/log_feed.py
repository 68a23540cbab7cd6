"""This boot's log events, from the kernel log and from NVML, with each counted once."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.agent.service.log_recall import NVML_EVENT, SAME_XID_S, Echoes, Recall, Xid
from nodevet.agent.service.messages import LogLines, LogState
from nodevet.agent.service.roles import EventKeeper
from nodevet.agent.store.backlog import LogCursor
from nodevet.evidence.kernel_lines import Sighting, recognise
from nodevet.evidence.kmsg import Record
from nodevet.evidence.log_tally import LogTally
from nodevet.model.events import Event, KernelLog, Kind, Moment
from nodevet.model.pci import card_of
from nodevet.model.reading import Missing, Reading, Why

_KERNEL_FIRST_S = 0.8  # The kernel's line says more, so an NVML event waits this long for it.


class _Waiting(NamedTuple):
    heard: float
    time: float
    times: int


class LogFeed:
    def __init__(self, store: EventKeeper, boot_id: str | None, booted: float | None) -> None:
        self.state: LogState | None = None
        self.news: set[Kind] = set()  # Of lines logged since the caller last cleared this.
        self._store, self._boot_id, self._booted = store, boot_id or "", booted
        # Added to the steady clock it gives the uptime, whatever becomes of the wall clock.
        self._uptime_offset_s = (time.time() - booted if booted else 0) - time.monotonic()
        self._tally, self._unstored = LogTally(), LogTally()
        self._log: Reading[KernelLog] | None = None
        self._order = 0
        cursor = store.log_cursor
        self._stored = cursor.sequence if cursor and cursor.boot_id == self._boot_id else -1
        self._sequence = -1
        # The journal has no sequence numbers, so its lines are told apart by their time.
        stored = store.events_of_boot(self._boot_id) if self._stored >= 0 else ()
        self._stored_s = max((event.last.uptime_s or 0 for event in stored), default=-1)
        self._recall = Recall(stored)
        self._uptime_s = -1.0
        self._waiting: dict[Xid, _Waiting] = {}  # Like ones together, so a storm crowds none out.
        self._in_kernel_log: dict[Xid, float] = {}
        self._echoes, self._recalled_echoes = Echoes(), Echoes()  # By the steady clock; by uptime.

    def take_state(self, state: LogState) -> None:
        self._add_recalled(self._recall.rest())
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
            if not live:
                self._add_recalled(self._recall.before(record, lines.source))
            if self._is_first_word(record, now, live):
                # The kernel's clock drifts from the wall's over months.
                at = time.time() if live else self._booted and self._booted + record.uptime_s
                self._add(record, lines.source, at, store=not (lines.replayed and stored))

    def _is_first_word(self, record: Record, now: float, live: bool) -> bool:
        """False for the line of an Xid that was counted when NVML told of it."""
        found = recognise(record.text)
        if not (isinstance(found, Sighting) and record.from_kernel):
            return True
        if live:
            self.news.add(found.kind)
        if found.kind is not Kind.XID or found.code is None:
            return True
        xid = card_of(found.pci or ""), found.code
        # An NVML worker may be listening before the log has first been read.
        if live or abs(now + self._uptime_offset_s - record.uptime_s) < SAME_XID_S:
            self._in_kernel_log[xid] = now
            if self._echoes.take(xid, now):
                return False
        return not self._recalled_echoes.take(xid, record.uptime_s)

    def take_xid(self, address: str, code: int, now: float) -> None:
        xid = card_of(address), code
        heard, at, times = self._waiting.get(xid) or (now, time.time(), 0)
        self._waiting[xid] = _Waiting(heard, at, times + 1)

    @property
    def next_look_s(self) -> float | None:
        return next((each.heard + _KERNEL_FIRST_S for each in self._waiting.values()), None)

    def settle(self, now: float) -> None:
        """Counts the Xids of which the kernel log has said nothing."""
        for xid in [x for x, each in self._waiting.items() if each.heard + _KERNEL_FIRST_S <= now]:
            heard, at, times = self._waiting.pop(xid)
            if self._in_kernel_log.get(xid, float("-inf")) > heard - SAME_XID_S:
                continue
            self._echoes.expect(xid, now, times)
            text = f"NVRM: Xid (PCI:{xid[0]}): {xid[1]}, as told by NVML, which gives no text"
            record = Record(0, heard + self._uptime_offset_s, text, True)
            self._add(record, NVML_EVENT, at, store=True, times=times)
            self.news.add(Kind.XID)

    def _add(
        self, record: Record, source: str, at: float | None, store: bool, times: int = 1
    ) -> None:
        self._order += 1
        moment = Moment(self._order, source, uptime_s=record.uptime_s, time=at)
        self._log = None
        for tally in (self._tally, self._unstored) if store else (self._tally,):
            tally.add(record.text, moment, times, from_kernel=record.from_kernel)

    def _add_recalled(self, events: Iterable[Event]) -> None:
        for event in events:
            for moment, times in ((event.first, 1), (event.last, event.count - 1)):
                if times:
                    self._order += 1
                    self._tally.add(event.text, replace(moment, order=self._order), times)
            if event.first.source == NVML_EVENT and event.code is not None:
                xid = card_of(event.pci or ""), event.code
                self._recalled_echoes.expect(xid, event.last.uptime_s or 0, event.count)
            self._log = None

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
