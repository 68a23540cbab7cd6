"""Answers questions about the past. It never writes."""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator

import msgspec

from nodevet.agent.store.incident_rows import current_incidents
from nodevet.agent.store.recent import reading
from nodevet.agent.store.tracks import Listed, Tracks
from nodevet.agent.store.trends import last_block_time
from nodevet.model.errors import InputError
from nodevet.model.events import Event
from nodevet.model.findings import Report
from nodevet.model.history import Incident, Workload
from nodevet.model.metrics import Series
from nodevet.model.record import GAP, KnownGpu, Logged, Mark, Record, Stay
from nodevet.model.snapshot import Snapshot

_LAG_S = 12  # How far the file may trail a running agent, on top of its interval.
_MOST_EVENTS = 5000
_STAYS = "select started, ended, pid, gpu, name, user, slurm_job, pod from workloads"


@contextlib.contextmanager
def open_reader(path: str) -> Iterator["Reader"]:
    """Leave it soon: while it is open, the agent cannot reuse its write-ahead log."""
    with reading(path) as connection:
        yield Reader(connection)


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def hostname(self) -> str | None:
        row = self._connection.execute("select hostname from runs order by id desc").fetchone()
        return str(row[0]) if row and row[0] else None

    def series(self) -> list[Listed]:
        query = "select id, metric, device, part, label, kind, unit from series order by id"
        return [Listed(r[0], Series(*r[1:4]), *r[4:]) for r in self._connection.execute(query)]

    def gpus(self) -> list[KnownGpu]:
        query = "select uuid, serial, name, pci, vbios, last_seen from gpus order by pci, last_seen"
        return [KnownGpu(*row) for row in self._connection.execute(query)]

    def tracks(self, since: float, until: float, step_s: int = 1) -> Tracks:
        return Tracks(self._connection, since, until, step_s)

    def incidents(self, since: float, until: float = float("inf")) -> list[Incident]:
        """Those that were open at some time in the range."""
        return [each for each in current_incidents(self._connection, since) if each.opened <= until]

    def incident(self, number: int) -> Incident:
        incidents = self.incidents(-float("inf"))
        for incident in incidents:
            if incident.id == number:
                return incident
        still_open = [str(each.id) for each in incidents if each.closed is None]
        hint = f"open now: {', '.join(still_open[-10:])}" if still_open else "none is open"
        raise InputError(f"there is no incident {number}", help=f"{hint}; see nodevet incidents")

    def events(self, since: float, until: float) -> list[Logged]:
        """In a storm, the first few of each kind on each device stand for the rest."""
        rows = self._connection.execute(
            "select time, boot_id, document, kind, code, pci, count from events"
            " where time between ? and ? order by time, id",
            (since, until),
        )
        decoder = msgspec.json.Decoder(Event)
        events: list[Logged] = []
        latest: dict[tuple[object, ...], int] = {}
        extra: dict[int, int] = {}
        for time, boot_id, document, *likeness, count in rows:
            key = (boot_id, *likeness)
            if len(events) >= _MOST_EVENTS and key in latest:
                extra[latest[key]] = extra.get(latest[key], 0) + count
            else:
                latest[key] = len(events)
                events.append(Logged(time, boot_id, decoder.decode(document)))
        for place, count in extra.items():
            logged = events[place]
            event = msgspec.structs.replace(logged.event, count=logged.event.count + count)
            events[place] = Logged(logged.time, logged.boot_id, event)
        return events

    def stays(self, since: float, until: float) -> list[Stay]:
        where = "where started <= ? and (ended is null or ended >= ?) order by id"
        return list(map(_stay, self._connection.execute(f"{_STAYS} {where}", (until, since))))

    def stays_of_job(self, job: str) -> list[Stay]:
        """By Slurm job id, or by pod."""
        rows = self._connection.execute(f"{_STAYS} where ? in (slurm_job, pod) order by id", (job,))
        return list(map(_stay, rows))

    def recorded(self) -> tuple[float, float] | None:
        """The times of the oldest sample that is left, and of the last one taken."""
        [(first,)] = self._connection.execute("select min(first_time) from blocks")
        tail = [time for (time,) in self._connection.execute("select time from tail order by id")]
        last = tail[-1] if tail else last_block_time(self._connection)
        if last is None:
            return None
        return min(time for time in (first, *tail[:1]) if time is not None), last

    def silent_since(self, now: float) -> float | None:
        """When the recording ended, unless an agent is at it still."""
        newest = "select started, stopped, interval_s from runs order by id desc"
        started, stopped, interval_s = self._connection.execute(newest).fetchone() or (0, 0, 0)
        sampled = (self.recorded() or (0, 0))[1]
        last = sampled if sampled and started > now else max(started, sampled)  # The clock stepped.
        if stopped is not None:
            return float(stopped)
        return float(last) if now - last > _LAG_S + 2 * interval_s else None

    def marks(self, since: float, until: float, now: float) -> list[Mark]:
        """With a gap for every stretch that has no readings, at either end or in a pause too."""
        query = "select kind, time, until, detail from marks order by id"
        marks = [Mark(*row) for row in self._connection.execute(query)]
        marks += _pauses(marks, now)
        first = (self.recorded() or (now, now))[0]
        if since < first:
            marks.append(Mark(GAP, since, first, "before the recording begins"))
        if (silent := self.silent_since(now)) is not None and first <= silent < now:
            marks.append(Mark(GAP, silent, now, "the agent is not running, or cannot write"))
        return sorted(
            (mark for mark in marks if _overlaps(mark, since, until)), key=lambda mark: mark.time
        )

    def state_at(self, time: float) -> tuple[Snapshot, Report] | None:
        """The last that was kept at or before then, or else the first after."""
        row = self._connection.execute(
            "select snapshot, report from states where id = (select id from states"
            " order by time > ?1, abs(time - ?1) limit 1)",
            (time,),
        ).fetchone()
        if row is None:
            return None
        try:
            snapshot, report = map(zlib.decompress, row)
            decode = msgspec.json.decode
            return decode(snapshot, type=Snapshot), decode(report, type=Report)
        except (zlib.error, msgspec.DecodeError):  # Another release's, or damaged.
            return None

    def record(self, since: float, until: float, now: float) -> Record:
        """All but the tracks."""
        return Record(
            since=since,
            until=until,
            labels={each.series.device: each.label for each in self.series()},
            gpus=tuple(self.gpus()),
            incidents=tuple(self.incidents(since, until)),
            events=tuple(self.events(since, until)),
            stays=tuple(self.stays(since, until)),
            marks=tuple(self.marks(since, until, now)),
        )


def _stay(row: tuple[float, float | None, int, str, str, str, str, str]) -> Stay:
    started, ended, pid, gpu, name, user, job, pod = row
    workload = Workload(pid=pid, gpu=gpu, name=name, user=user, slurm_job=job, pod=pod)
    return Stay(workload, started, ended)


def _pauses(marks: list[Mark], now: float) -> list[Mark]:
    pauses, began = [], None
    for mark in (*marks, Mark("resume", now)):
        if mark.kind == "pause" and began is None:
            began = mark.time
        elif mark.kind in ("resume", "start", "stop") and began is not None:
            pauses.append(Mark(GAP, began, mark.time, "paused for maintenance"))
            began = None
    return pauses


def _overlaps(mark: Mark, since: float, until: float) -> bool:
    ends = (mark.time, mark.time if mark.until is None else mark.until)
    return min(ends) <= until and max(ends) >= since
