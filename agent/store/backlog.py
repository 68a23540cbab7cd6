"""What the agent has handed over and the file does not hold yet. It is bounded."""

import sqlite3
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from nodevet.agent.store.connect import inert_text
from nodevet.agent.store.documents import as_json
from nodevet.agent.store.incident_rows import Ack
from nodevet.agent.store.minute import Block
from nodevet.model.events import Event
from nodevet.model.gpu import Gpu
from nodevet.model.history import Incident, Workload
from nodevet.model.reading import value_or

_MOST_BLOCKS = 10
_MOST_STATEMENTS = 5000


class LogCursor(NamedTuple):
    boot_id: str
    sequence: int  # Of the last kernel record that was read.


class Backlog:
    def __init__(self) -> None:
        self.incidents: dict[int, Incident] = {}  # Never dropped.
        self.cursor: LogCursor | None = None
        self.memory: dict[str, str] = {}
        self.blocks: list[Block] = []
        self.state: tuple[float, str, bytes, bytes] | None = None
        self.state_replaces = False
        self._events: list[tuple[object, ...]] = []
        self._statements: deque[tuple[str, tuple[object, ...]]] = deque(maxlen=_MOST_STATEMENTS)
        self._lost_samples: tuple[float, float] | None = None
        self._lost_events: tuple[float, int] | None = None

    def add(self, statement: str, *values: object) -> None:
        safe = (inert_text(value) if isinstance(value, str) else value for value in values)
        self._statements.append((statement, tuple(safe)))

    def mark(self, kind: str, time: float, detail: str = "", until: float | None = None) -> None:
        statement = "insert into marks (time, until, kind, detail) values (?, ?, ?, ?)"
        self.add(statement, time, until, kind, detail)

    def take_in(self, ack: Ack) -> None:
        self.add(
            "update acks set taken = 1 where incident = ?1 and id <="
            " (select max(id) from acks where incident = ?1 and time = ?2)",
            *(ack.incident, ack.time),
        )

    def add_block(self, block: Block) -> None:
        self.blocks.append(block)
        if len(self.blocks) > _MOST_BLOCKS:
            lost = self.blocks.pop(0)
            self._lost_samples = ((self._lost_samples or lost.times)[0], self.blocks[0].times[0])

    def add_events(self, events: Iterable[Event], boot_id: str | None, now: float) -> None:
        for event in events:
            time = now if event.first.time is None else event.first.time
            line = (event.kind.value, event.pci, inert_text(event.text), event.code, event.count)
            self._events.append((time, boot_id, *line, as_json(event)))

    def bound_events(self, now: float) -> None:
        """The first events name the cause, so those are the ones to keep."""
        if len(self._events) > _MOST_STATEMENTS:
            since, count = self._lost_events or (now, 0)
            self._lost_events = (since, count + len(self._events) - _MOST_STATEMENTS)
            del self._events[_MOST_STATEMENTS:]

    def gpu_seen(self, gpu: Gpu, now: float) -> None:
        facts = (gpu.uuid, gpu.serial, gpu.name, gpu.pci, gpu.vbios)
        if isinstance(gpu.uuid, str) and gpu.trouble is None:
            self.add(
                "insert or replace into gpus values (null, ?, ?, ?, ?, ?, ?)",
                *(value_or(fact, None) for fact in facts),
                now,
            )

    def workload_started(self, workload: Workload, now: float) -> None:
        self.add(
            "insert into workloads (started, pid, gpu, name, user, slurm_job, pod)"
            " values (?, ?, ?, ?, ?, ?, ?)",
            *(now, workload.pid, workload.gpu, workload.name, workload.user),
            *(workload.slurm_job, workload.pod),
        )

    def workload_ended(self, workload: Workload, now: float) -> None:
        self.add(
            "update workloads set ended = ? where id = (select id from workloads"
            " where pid = ? and gpu = ? and ended is null order by id desc limit 1)",
            *(now, workload.pid, workload.gpu),
        )

    def write_records(self, connection: sqlite3.Connection) -> None:
        """All but the samples."""
        connection.executemany(
            "insert or replace into incidents values (?, ?, ?, ?)",
            [(i.id, i.opened, i.closed, as_json(i)) for i in self.incidents.values()],
        )
        connection.executemany(
            "insert into events (time, boot_id, kind, pci, text, code, count, document)"
            " values (?, ?, ?, ?, ?, ?, ?, ?)",
            self._events,
        )
        if self.cursor is not None:
            connection.execute("insert or replace into log_cursor values (1, ?, ?)", self.cursor)
        connection.executemany(
            "insert or replace into memory (name, value) values (?, ?)", self.memory.items()
        )
        for statement, values in self._statements:
            connection.execute(statement, values)
        mark = "insert into marks (time, until, kind, detail) values (?, ?, ?, ?)"
        if self._lost_samples is not None:
            reason = "the database could not be written"
            connection.execute(mark, (*self._lost_samples, "gap", reason))
        if self._lost_events is not None:
            since, count = self._lost_events
            connection.execute(mark, (since, None, "lost", f"{count} log events were not stored"))
        if self.state is not None:
            if self.state_replaces:
                connection.execute("delete from states where id = (select max(id) from states)")
            connection.execute("insert into states values (null, ?, ?, ?, ?)", self.state)

    def records_written(self) -> None:
        self.incidents.clear()
        self.memory.clear()
        self._events.clear()
        self._statements.clear()
        self.cursor = self.state = self._lost_samples = self._lost_events = None
