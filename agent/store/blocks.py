"""Writes samples: the tail of the current minute, whole minutes, and their roll-ups."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import msgspec

from nodevet.agent.store import trends
from nodevet.agent.store.connect import HOUR, KEYS_PER_BLOCK, MINUTE, TEN_MINUTES, inert_text
from nodevet.agent.store.minute import Block, Minute, Reading
from nodevet.agent.store.summaries import join
from nodevet.model.history import WINDOW_S, Bucket
from nodevet.model.metrics import METRICS, Series

_INSERT_BLOCK = """insert into blocks
    (span, ticks, rolled_up, first_time, last_time, odometer, times) values (?, ?, 0, ?, ?, ?, ?)"""
_MOST_UNJOINED = 3  # Of a series' buckets in a roll-up. A quick interval makes hundreds.
_Row = tuple[int, Bucket, int | None, str | None]  # Series id, summary, scale, raw.


class BlockWriter:
    """Holds what it has written in mind, so one whose transaction failed must be dropped."""

    def __init__(self, connection: sqlite3.Connection, interval_s: float) -> None:
        self._connection = connection
        self._longest_step_s = max(MINUTE, interval_s)
        self._ids = {series: number for number, series in trends.series_names(connection).items()}
        self._labels: dict[str, str] = {}
        self._slots = 0
        self._tail: list[float] | None = None  # The minute whose first ticks are in the table.
        self._ticks = 0

    def label(self, labels: Mapping[str, str]) -> None:
        if labels != self._labels:
            self._labels = dict(labels)
            self._connection.executemany(
                "update series set label = ?2 where device = ?1 and label != ?2",
                ((inert_text(device), inert_text(label)) for device, label in labels.items()),
            )

    def drop_old_tail(self, minute: Minute) -> None:
        if self._tail is not minute.times:
            self._connection.execute("delete from tail")
            self._tail, self._ticks = minute.times, 0

    def write_tail(self, minute: Minute) -> None:
        if self._slots != len(minute.series):
            self._register(minute.series)
            self._connection.execute("update series set slot = null where slot is not null")
            slots = ((slot, self._ids[series]) for slot, series in enumerate(minute.series))
            self._connection.executemany("update series set slot = ? where id = ?", slots)
            self._slots = len(minute.series)
        rows = (msgspec.json.encode(row).decode() for row in minute.rows[self._ticks :])
        self._connection.executemany(
            "insert into tail (time, readings) values (?, ?)",
            zip(minute.times[self._ticks :], rows, strict=True),
        )
        self._ticks = len(minute.times)

    def write(self, block: Block) -> None:
        self._register([reading.series for reading in block.readings])
        first, last = block.times[0], block.times[-1]
        odometer = self._odometer(last)
        times = msgspec.json.encode([round((time - first) * 1000) for time in block.times])
        number = self._insert(
            (MINUTE, len(block.times), first, last, odometer, times.decode()),
            map(self._row, block.readings),
        )
        execute = self._connection.execute
        execute("insert into trends values (?, ?)", (number, trends.pack(block, self._ids)))
        execute(
            "delete from trends where id <= (select id from blocks where span = ? and odometer < ?"
            " order by odometer desc limit 1)",
            (MINUTE, odometer - WINDOW_S - 2 * MINUTE),
        )
        self._roll_up(MINUTE, TEN_MINUTES, odometer)
        self._roll_up(TEN_MINUTES, HOUR, odometer)

    def _row(self, reading: Reading) -> _Row:
        return self._ids[reading.series], reading.bucket, reading.scale, reading.raw

    def _odometer(self, time: float) -> float:
        """Seconds recorded so far. Data ages by this, so a wild clock cannot expire it."""
        newest = "select odometer, last_time from blocks order by odometer desc limit 1"
        odometer, before = self._connection.execute(newest).fetchone() or (0.0, time)
        return float(odometer + min(max(time - before, 0.001), self._longest_step_s))

    def _register(self, wanted: Iterable[Series]) -> None:
        for series in wanted:
            if series not in self._ids:
                metric = METRICS.get(series.metric)
                names = tuple(map(inert_text, series))
                label = inert_text(self._labels.get(series.device, series.device))
                self._connection.execute(
                    "insert or ignore into series (metric, device, part, label, kind, unit)"
                    " values (?, ?, ?, ?, ?, ?)",
                    (*names, label, *(metric[:2] if metric else ("gauge", ""))),
                )
                [(self._ids[series],)] = self._connection.execute(
                    "select id from series where metric = ? and device = ? and part = ?", names
                )

    def _insert(self, block: Sequence[object], rows: Iterable[_Row]) -> int:
        number = self._connection.execute(_INSERT_BLOCK, block).lastrowid
        assert number is not None
        base, ticks = number * KEYS_PER_BLOCK, block[1]
        # In key order, so that SQLite appends and fills each page.
        for still, run in groupby(sorted(rows), key=lambda row: _is_still(row[1], ticks)):
            if still:
                self._connection.executemany(
                    "insert into readings (id, low) values (?, ?)",
                    [(base + series, _storable(bucket.low)) for series, bucket, _, _ in run],
                )
            else:
                self._connection.executemany(
                    "insert into readings values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    [(base + row[0], *map(_storable, row[1][1:]), *row[2:]) for row in run],
                )
        return number

    def _roll_up(self, span: int, into: int, odometer: float) -> None:
        """Sums up every period but the newest, which may still grow."""
        waiting = self._connection.execute(
            "select id, ticks, first_time, last_time, odometer from blocks"
            " where span = ? and odometer > ? and not rolled_up order by odometer, id",
            (span, odometer - 4 * HOUR),
        ).fetchall()
        periods = [list(run) for _, run in groupby(waiting, key=lambda row: row[2] // into)]
        for period in periods[:-1]:
            numbers, ticks, firsts, lasts, odometers = zip(*period, strict=True)
            parts: dict[int, list[Bucket]] = defaultdict(list)
            for number, count in zip(numbers, ticks, strict=True):
                for series, bucket in read_block(self._connection, number, count):
                    held = parts[series]
                    held.append(bucket)
                    if len(held) > _MOST_UNJOINED:
                        held[:] = [join(held)]
                self._connection.execute("update blocks set rolled_up = 1 where id = ?", (number,))
            self._insert(
                (into, sum(ticks), min(firsts), max(lasts), odometers[-1], None),
                ((series, join(buckets), None, None) for series, buckets in parts.items()),
            )


def read_block(connection: sqlite3.Connection, block: int, ticks: int) -> list[tuple[int, Bucket]]:
    base = block * KEYS_PER_BLOCK
    rows = connection.execute(
        "select id - ?1, 0, low, coalesce(mean, low), coalesce(high, low), coalesce(last, low),"
        " coalesce(rise, 0), coalesce(falls, 0), coalesce(samples, ?3)"
        " from readings where id between ?1 and ?2",
        (base, base + KEYS_PER_BLOCK - 1, ticks),
    )
    return [(row[0], Bucket._make(row[1:])) for row in rows]


def _is_still(bucket: Bucket, ticks: object) -> bool:
    return bucket.low == bucket.high and bucket[5:] == (0, 0, ticks)


def _storable(number: float) -> float:
    """A saturated 64-bit counter does not fit SQLite's signed integers."""
    return number if -(2**63) <= number < 2**63 else float(number)
