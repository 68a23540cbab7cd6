"""The agent's side of the database."""

import contextlib
import sqlite3
import time
import zlib
from collections.abc import Iterable, Mapping

import msgspec

from nodevet import __version__
from nodevet.agent.store.backlog import Backlog, LogCursor
from nodevet.agent.store.connect import inert_text
from nodevet.agent.store.documents import as_json
from nodevet.agent.store.incident_rows import RECENT_S, Ack, is_kept, waiting_acks
from nodevet.agent.store.minute import Minute
from nodevet.agent.store.pauses import excused, with_mark
from nodevet.agent.store.resume import why_unrecorded
from nodevet.agent.store.sink import Sink
from nodevet.model.events import Event
from nodevet.model.findings import Report
from nodevet.model.history import History, Incident, Workload
from nodevet.model.metrics import Series
from nodevet.model.reading import value_or
from nodevet.model.record import LONGEST_BRIDGE_S
from nodevet.model.snapshot import Snapshot

__all__ = ["Ack", "LogCursor", "Store"]

FLUSH_S = 5.0
_FLUSH_TICKS = 10  # Keeps readers close behind an agent with a quick interval.
_HISTORY_TICKS = 5
_SMALLEST_CLOCK_STEP_S = 2.0
_LATEST_STATE_S = 30.0
_KEPT_STATE_S = 600.0


class Store:
    """Only opening raises, and only InputError. After that, trouble shows in `problem`.

    Use it from one thread at a time.
    """

    def __init__(
        self,
        path: str,
        *,
        boot_id: str | None = None,
        hostname: str | None = None,
        interval_s: float = 1.0,
        max_bytes: int = 700 << 20,
        now: float | None = None,
    ) -> None:
        self._now = time.time() if now is None else now
        self._boot_id = boot_id
        self._backlog = Backlog()
        self._minute = Minute()
        self._labels: Mapping[str, str] = {}
        self._workloads: frozenset[Workload] = frozenset()
        self._incidents: dict[int, Incident] = {}
        self._run = (self._now, interval_s, boot_id, hostname, __version__)
        self._sink = Sink(path, max_bytes, interval_s, self._refill)
        past = self._sink.open(self._now)
        self.log_cursor = past.cursor
        self.memory = past.memory
        self.next_incident_id = past.last_incident_id + 1
        self._incidents = {incident.id: incident for incident in past.incidents}
        self._trends, self._pauses = past.trends, with_mark(past.pauses, "start", self._now)
        self._minute.before = past.last_values
        self._last_tick: tuple[float, float] | None = None
        self._unrecorded = (past.last_sample, why_unrecorded(past, boot_id))
        self._flushed, self._unflushed_ticks = -float("inf"), 0
        self._history: History | None = None
        self._history_age = 0
        self._acks_told: set[Ack] = set()
        self._acks_to_take: dict[int, Ack] = {}
        self._state: tuple[float, object] = (-float("inf"), None)
        self._state_kept, self._state_is_spare = -float("inf"), False
        if past.unfinished is not None:
            self._backlog.add_block(past.unfinished)
        ended = "update workloads set ended = max(started, ?) where ended is null"
        self._backlog.add(ended, past.last_sample or 0)
        if past.boot_id and boot_id and past.boot_id != boot_id:
            self._backlog.mark("boot", self._now, boot_id)
        self._backlog.mark("start", self._now, f"nodevet {__version__}")
        self._refill()
        self.flush(durable=True)

    @property
    def path(self) -> str:
        return self._sink.files.path

    @property
    def problem(self) -> str:
        """Why nothing is being written just now, or empty."""
        return self._sink.problem

    def notices(self) -> list[str]:
        """What has happened to the file since the last call, as sentences for the log."""
        notices, self._sink.notices = self._sink.notices, []
        return notices

    def configure(self, *, interval_s: float, max_bytes: int) -> None:
        self._sink.configure(interval_s, max_bytes)

    def record(
        self,
        now: float,
        samples: Mapping[Series, float],
        labels: Mapping[str, str],
        monotonic: float | None = None,
    ) -> None:
        """Call it every tick, even with no samples. Gaps and clock steps are noticed here."""
        steady = time.clock_gettime(time.CLOCK_BOOTTIME) if monotonic is None else monotonic
        if self._broke_off(now, steady) or not self._minute.takes(now):
            self._close_minute()
        self._now, self._labels, self._last_tick = now, labels, (now, steady)
        self._minute.add(now, samples)
        self._history_age += 1
        self._unflushed_ticks += 1
        due = steady - self._flushed >= FLUSH_S - 0.1
        if due or (self._unflushed_ticks >= _FLUSH_TICKS and not self.problem):
            self._flushed = steady
            self.flush()

    def add_events(self, events: Iterable[Event], cursor: LogCursor | None = None) -> None:
        """Events that no earlier call has given. They and the cursor commit together, at once."""
        news = list(events)
        self._backlog.add_events(news, cursor.boot_id if cursor else self._boot_id, self._now)
        if cursor is not None and cursor != self.log_cursor:
            self.log_cursor = self._backlog.cursor = cursor
        if news and not self.problem:
            self.flush()
        self._backlog.bound_events(self._now)

    def remember(self, name: str, value: str) -> None:
        """The next agent finds it in `memory`. It commits with whatever is written next."""
        value = inert_text(value)
        if self.memory.get(name) != value:
            self.memory[name] = self._backlog.memory[name] = value

    def events_of_boot(self, boot_id: str | None) -> list[Event]:
        query = "select document from events where boot_id is ? order by id"
        decoder = msgspec.json.Decoder(Event)
        with contextlib.suppress(sqlite3.Error, msgspec.DecodeError), self._sink.reading() as db:
            return [decoder.decode(text) for (text,) in db.execute(query, (boot_id,))]
        return []

    def save_incidents(self, incidents: Iterable[Incident]) -> None:
        """New or changed ones. Any change but of wording or last sighting is durable on return."""
        urgent = False
        for incident in incidents:
            known = self._incidents.get(incident.id)
            if ack := self._acks_to_take.pop(incident.id, None):
                self._backlog.take_in(ack)
                urgent = True
            if incident != known:
                urgent = urgent or known is None or _standing(known) != _standing(incident)
                self._incidents[incident.id] = self._backlog.incidents[incident.id] = incident
                self.next_incident_id = max(self.next_incident_id, incident.id + 1)
        if urgent:
            self.flush(durable=True)

    def new_acks(self) -> list[Ack]:
        """Each acknowledgement once. Saving its incident takes it in. Cheap: ask every tick."""
        with contextlib.suppress(sqlite3.Error):
            if self._sink.others_have_written():
                with self._sink.reading() as connection:
                    acks = waiting_acks(connection)
                news = [ack for n, ack in acks.items() if n in self._incidents]
                news = [ack for ack in news if ack not in self._acks_told]
                self._acks_told.update(news)
                self._acks_to_take.update({ack.incident: ack for ack in news})
                return news
        return []

    def set_workloads(self, workloads: Iterable[Workload], now: float) -> None:
        """All that are on the GPUs now. Leave the call out when that is not known."""
        present = frozenset(workloads)
        for workload in self._workloads - present:
            self._backlog.workload_ended(workload, now)
        for workload in present - self._workloads:
            self._backlog.workload_started(workload, now)
        self._workloads = present

    def mark(self, kind: str, now: float, detail: str = "") -> None:
        """pause, resume, device-added, device-removed, reload: whatever a timeline should show."""
        self._backlog.mark(kind, now, detail)
        self._pauses = with_mark(self._pauses, kind, now)
        if not self.problem:
            self.flush()

    def save_state(self, snapshot: Snapshot, report: Report) -> None:
        """Call it after every judgement: it keeps few of them."""
        saved, findings_then = self._state
        findings = [(each.rule, each.subject, each.severity) for each in report.findings]
        changed = findings != findings_then
        if abs(self._now - saved) < (FLUSH_S if changed else _LATEST_STATE_S):
            return
        packed = [zlib.compress(as_json(each).encode(), 3) for each in (snapshot, report)]
        if self._backlog.state is None:
            self._backlog.state_replaces = self._state_is_spare
        self._backlog.state = (self._now, report.verdict.value, packed[0], packed[1])
        self._state = (self._now, findings)
        self._state_is_spare = not changed and abs(self._now - self._state_kept) < _KEPT_STATE_S
        if not self._state_is_spare:
            self._state_kept = self._now
            for gpu in value_or(snapshot.gpus, ()):
                self._backlog.gpu_seen(gpu, self._now)

    def history(self) -> History:
        """From memory. The buckets lag by at most five ticks, and the incidents not at all."""
        if self._history is None or self._history_age * max(self._sink.interval_s, 1) >= (
            _HISTORY_TICKS
        ):
            self._history = History(
                buckets=excused(self._trends.with_minute(self._minute), self._pauses)
            )
            self._history_age = 0
        return History(buckets=self._history.buckets, incidents=tuple(self._incidents.values()))

    def flush(self, durable: bool = False) -> None:
        self._unflushed_ticks = 0
        self._sink.write(self._backlog, self._minute, self._labels, durable)

    def close(self, now: float | None = None) -> None:
        now = time.time() if now is None else now
        self._close_minute()
        self.set_workloads((), now)
        self._backlog.mark("stop", now)
        self._backlog.add("update runs set stopped = ? where id = (select max(id) from runs)", now)
        self.flush(durable=True)
        self._sink.close()

    def _refill(self, replaced: str = "") -> None:
        """Notes this run in the file. One that takes another's place also gets all we remember."""
        columns = "started, interval_s, boot_id, hostname, version"
        self._backlog.add(f"insert into runs ({columns}) values (?, ?, ?, ?, ?)", *self._run)
        if replaced or self._sink.replaced:
            self._backlog.mark("replaced", self._now, replaced or self._sink.replaced)
            self._backlog.incidents.update(self._incidents)
            self._backlog.cursor = self.log_cursor
            self._backlog.memory.update(self.memory)
            self._state_is_spare = False
            for workload in self._workloads:
                self._backlog.workload_started(workload, self._now)

    def _broke_off(self, now: float, steady: float) -> bool:
        """Whether a gap or a clock step lies between the last tick and this one."""
        longest_s = max(FLUSH_S, 3 * self._sink.interval_s)
        if self._last_tick is None:
            before, reason = self._unrecorded
            if before is None:
                return False
            passed, step = now - before, min(now - before, 0)
        else:
            before, reason = self._last_tick[0], "the agent or the whole node stood still"
            passed = steady - self._last_tick[1]
            step = now - before - passed
        stepped = abs(step) >= _SMALLEST_CLOCK_STEP_S
        paused = passed > (longest_s if self._last_tick else 2 * self._sink.interval_s)
        if paused:
            self._backlog.mark("gap", before, reason, until=before + passed)
        if stepped:
            self._backlog.mark("clock-step", now - step, until=now)
        if stepped or paused:
            self._close_minute()
            self._trends.trim(now)
            self._history = None
        if not 0 <= passed <= max(LONGEST_BRIDGE_S, longest_s):
            self._minute.before = {}
        return stepped or paused

    def _close_minute(self) -> None:
        if self._minute.times:
            block = self._minute.close()
            self._trends.add(block)
            self._backlog.add_block(block)
            for number, incident in list(self._incidents.items()):
                if not is_kept(incident, self._now - RECENT_S, self._boot_id):
                    del self._incidents[number]


def _standing(incident: Incident) -> object:
    finding = incident.finding
    fault = (finding.rule, finding.severity, finding.action, len(finding.related))
    return fault, incident.closed, incident.acknowledged_by, incident.note, incident.workloads
