"""The agent's database, or a copy of it. No connection is held between two calls."""

import sqlite3
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from nodevet.agent.store.acks import acknowledge
from nodevet.agent.store.reader import Reader
from nodevet.agent.store.recent import reading
from nodevet.agent.store.tracks import step_for
from nodevet.model.errors import InputError
from nodevet.model.events import Event, KernelLog
from nodevet.model.findings import Report
from nodevet.model.history import Incident
from nodevet.model.metrics import Series
from nodevet.model.reading import Reading
from nodevet.model.record import Track
from nodevet.model.snapshot import Snapshot
from nodevet.tui.feed import Frame, Points
from nodevet.tui.feeds.restore import as_incidents_had_it, with_samples
from nodevet.tui.feeds.ticks import TickReader
from nodevet.tui.figures import clock, duration

_LOCK_WAIT_S = 0.5
_STATE_LAG_S = 6  # The agent saves a changed state within this long.
_STATE_HOLDS_S = 660  # And an unchanged one this often.
_SHORTEST_GAP_S = 15
_MOST_EVENTS = 200
_MOST_POINTS = 1500
_ALL_POINTS = 120_000
_CHANGES = """select (select max(time) from tail), (select max(id) from blocks),
    (select time from states order by id desc limit 1), (select max(id) from events),
    (select max(id) from acks), (select max(id) from marks), count(*), total(closed)
    from incidents"""
_EVENTS = "select time, document from events where time <= ? order by time desc, id desc limit ?"
_LAST_EVENTS = "select time, document from events where +time <= ? order by id desc limit ?"


class DatabaseFeed:
    name = "agent"
    live = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._ticks = TickReader()
        self._latest: tuple[object, float, Frame] | None = None
        self._state: tuple[float, Snapshot, Report] | None = None

    def is_recording(self) -> bool:
        with reading(self._path, _LOCK_WAIT_S) as db:
            return Reader(db).silent_since(time.time()) is None

    def frame(self, at: float | None = None) -> Frame:
        try:
            return self._frame(at, time.time())
        except InputError as error:  # A long path would push the reason off the screen.
            raise InputError(str(error).replace(self._path, "the database")) from None

    def _frame(self, at: float | None, now: float) -> Frame:
        with reading(self._path, _LOCK_WAIT_S) as db:
            if at is not None:
                return self._read(db, at, now)
            changes = db.execute(_CHANGES).fetchone()
            if self._latest is None or self._latest[0] != changes or abs(now - self._latest[1]) > 6:
                self._latest = changes, now, self._read(db, None, now)
            return self._latest[2]

    def _read(self, db: sqlite3.Connection, at: float | None, now: float) -> Frame:
        reader = Reader(db)
        until = float("inf") if at is None else at
        recorded, incidents = reader.recorded(), reader.incidents(-float("inf"))
        ticks = self._ticks.at(db, until)
        saved, snapshot, report = self._state_for(db, at, incidents)
        moment = ticks.time if ticks else saved
        is_current = ticks is None or moment <= saved <= until  # The state is the newer of the two.
        seen = max(moment, saved) if saved <= until else moment
        stays = reader.stays(seen, seen)
        workloads = tuple(each.workload for each in stays)
        if ticks and not is_current:
            snapshot = with_samples(snapshot, ticks.samples, workloads)
        note = ""
        if (
            at is not None
            and not -_STATE_LAG_S <= moment - saved <= _STATE_HOLDS_S
            and not is_current
        ):
            note = (
                f"Readings and incidents of that moment, with the parts as of {clock(saved, None)}."
            )
        turns = (t for each in incidents for t in (each.opened, each.closed) if t is not None)
        if at is not None and (note or any(saved < turn <= at for turn in turns)):
            report = as_incidents_had_it(report, incidents, at)
        elif at is None and any(saved < i.opened and (i.closed or 0) <= now for i in incidents):
            times = (each.closed or each.opened for each in incidents)
            report = as_incidents_had_it(report, incidents, max(now, *times))
        if isinstance(uptime := snapshot.host.uptime_s, float | int) and not note:
            snapshot = replace(
                snapshot, host=replace(snapshot.host, uptime_s=uptime + seen - saved)
            )
        return Frame(
            snapshot=replace(snapshot, time=seen, log=_log(db, until, snapshot)),
            report=report,
            incidents=tuple(incidents),
            workloads=workloads,
            rates=ticks.rates if ticks else {},
            rises=ticks.rises if ticks else {},
            recent=ticks.recent if ticks else {},
            earliest=min(recorded[0], seen) if recorded else seen,
            stale=_staleness(db, at, seen, now),
            note=note,
        )

    def _state_for(
        self, db: sqlite3.Connection, at: float | None, incidents: Sequence[Incident]
    ) -> tuple[float, Snapshot, Report]:
        times: list[float] = [each for (each,) in db.execute("select time from states order by id")]
        if not times:
            raise InputError("the agent has not judged the node yet")
        wanted = times[-1]
        if at is not None:
            wanted = max((each for each in times if each <= at), default=min(times))
            # The state that shows a fault is saved a little after its incident opens.
            opened = max((each.opened for each in incidents if each.opened <= at), default=0)
            if opened > wanted:
                wanted = min(
                    (t for t in times if opened <= t <= opened + _STATE_LAG_S), default=wanted
                )
        if self._state is None or self._state[0] != wanted:
            if (state := Reader(db).state_at(wanted)) is None:
                raise InputError("the node's saved state is damaged, or another release's")
            self._state = (wanted, *state)
        return self._state

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        most = min(_MOST_POINTS, _ALL_POINTS // max(len(wanted), 1))
        names = set(wanted)
        with reading(self._path, _LOCK_WAIT_S) as db:
            reader = Reader(db)
            tracks = reader.tracks(since, until, step_for(until - since, 1, most))
            listed = (each for each in reader.series() if each.series in names)
            return {each.series: _points(tracks.read(each), each.kind) for each in listed}

    def acknowledge(self, incident: int, note: str) -> None:
        acknowledge(self._path, incident, note, time.time())

    def close(self) -> None:
        pass


def _points(track: Track, kind: str) -> Points:
    """A gauge keeps the lowest and the highest of each stretch, so that no spike is lost."""
    points: list[tuple[float, float | None]] = list(track.samples)
    for bucket, end, _ in track.stretches:
        if kind == "counter":
            points.append((end, bucket.last))
        else:
            rising = bucket.last >= bucket.mean
            first, second = (bucket.low, bucket.high) if rising else (bucket.high, bucket.low)
            quarter = (end - bucket.start) / 4
            points += [(bucket.start + quarter, first), (end - quarter, second)]
    return sorted(points, key=lambda point: point[0])


def _log(db: sqlite3.Connection, until: float, snapshot: Snapshot) -> Reading[KernelLog]:
    events = []
    query = _LAST_EVENTS if until == float("inf") else _EVENTS  # The clock may have gone back.
    for logged, document in db.execute(query, (until, _MOST_EVENTS)).fetchall():
        event = msgspec.json.decode(document, type=Event)
        events.append(replace(event, first=replace(event.first, time=logged)))
    readable = isinstance(snapshot.log, KernelLog)
    return KernelLog(events=tuple(reversed(events))) if events or readable else snapshot.log


def _staleness(db: sqlite3.Connection, at: float | None, seen: float, now: float) -> str:
    last_mark = db.execute(
        "select kind from marks where kind in ('pause', 'resume', 'start', 'stop') and time <= ?"
        " order by id desc limit 1",
        (now if at is None else at,),
    ).fetchone()
    if at is None and Reader(db).silent_since(now) is not None:
        return f"the recording ended {duration(now - seen)} ago: a copy, or a stopped agent"
    if last_mark == ("pause",):
        return f"the agent {'is' if at is None else 'was'} paused, and judged nothing"
    if at is None or at - seen < _SHORTEST_GAP_S:
        return ""
    [(interval_s,)] = db.execute("select coalesce(max(interval_s), 0) from runs")
    if at - seen < 2 * interval_s:
        return ""
    return f"the last readings kept before that moment are {duration(at - seen)} older"
