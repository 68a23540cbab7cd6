"""The database's samples of every series around one moment."""

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nodevet.agent.store.connect import KEYS_PER_BLOCK, MINUTE
from nodevet.agent.store.minute import decoded
from nodevet.agent.store.summaries import Column
from nodevet.agent.store.trends import last_block_time, read_tail, series_names
from nodevet.model.metrics import Series
from nodevet.tui import counters
from nodevet.tui.feed import RECENT_S, RISE_S, Points

_MOST_BLOCKS_HELD = 12


class _Run(NamedTuple):
    times: list[float]
    columns: dict[Series, Column]


class Ticks(NamedTuple):
    time: float
    samples: dict[Series, float]
    rates: dict[Series, float]
    rises: dict[Series, float]
    recent: dict[Series, Points]


class TickReader:
    """A block never changes once it is written, so the last few stay decoded."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, float], _Run] = {}

    def at(self, db: sqlite3.Connection, at: float) -> Ticks | None:
        tail = read_tail(db)
        if at == float("inf"):  # The last to be taken, which a step back leaves behind others.
            at = tail.times[-1] if tail.times else (last_block_time(db) or 0) + 0.001
        width = len(tail.series)
        rows = (row + [None] * (width - len(row)) for row in tail.rows)
        newest = _Run(tail.times, dict(zip(tail.series, zip(*rows, strict=False), strict=False)))
        runs = self._runs_until(db, newest, at, RECENT_S)
        if not runs:
            return None
        times = [time for run in runs for time in run.times]
        end = bisect_right(times, at)
        now, samples = times[end - 1], _row(runs[-1], at)
        start = max(min(bisect_left(times, now - counters.RATE_WINDOW_S), end - 2), 0)
        older = self._runs_until(db, newest, now - RISE_S, 0)
        old = _row(older[-1], now - RISE_S) if older else self._first_row(db, newest)
        ticks = Ticks(now, samples, {}, {}, {})
        for series in runs[-1].columns:
            if series.metric in counters.TRAFFIC:
                rate = counters.latest_rate(times[start:end], _column(runs, series)[start:end])
                if rate is not None:
                    ticks.rates[series] = rate
            elif series.metric in counters.ERRORS and series in old and series in samples:
                ticks.rises[series] = counters.rise(old[series], samples[series])
            elif series.metric == counters.SPARKLINE:
                ticks.recent[series] = list(zip(times[:end], _column(runs, series), strict=False))
        return ticks

    def _first_row(self, db: sqlite3.Connection, tail: _Run) -> dict[Series, float]:
        """Of a recording that is younger than RISE_S."""
        [(first,)] = db.execute("select min(first_time) from blocks")
        first = tail.times[0] if first is None else first
        runs = self._runs_until(db, tail, first, 0)
        return _row(runs[-1], first) if runs else {}

    def _runs_until(
        self, db: sqlite3.Connection, tail: _Run, at: float, seconds: float
    ) -> list[_Run]:
        """Oldest first. The last holds the newest sample at or before `at`."""
        runs: list[_Run] = []
        for run in self._backwards(db, tail, at):
            if not runs or run.times[-1] < runs[0].times[0]:
                runs.insert(0, run)
            enough = not seconds or len(runs) > 1 or len(run.times) > 1
            if enough and runs[0].times[0] <= min(at, runs[-1].times[-1]) - seconds:
                break
        return runs

    def _backwards(self, db: sqlite3.Connection, tail: _Run, at: float) -> Iterator[_Run]:
        if tail.times and tail.times[0] <= at:
            yield tail
        # A roll-up holds only the values at its end.
        for number, ticks, first, last, offsets in db.execute(
            "select id, ticks, first_time, last_time, times from blocks where id in"
            " (select id from blocks where case span when ? then first_time else last_time end <= ?"
            " order by last_time desc, span limit 8) order by last_time desc, span",
            (MINUTE, at),
        ).fetchall():
            if (number, first) not in self._blocks:
                if len(self._blocks) >= _MOST_BLOCKS_HELD:
                    del self._blocks[next(iter(self._blocks))]
                self._blocks[number, first] = _read_block(db, number, ticks, first, last, offsets)
            yield self._blocks[number, first]


def _read_block(
    db: sqlite3.Connection, number: int, ticks: int, first: float, last: float, offsets: str | None
) -> _Run:
    names, base = series_names(db), number * KEYS_PER_BLOCK
    rows = db.execute(
        "select id - ?1, low, scale, raw, coalesce(last, low) from readings"
        " where id between ?1 and ?2",
        (base, base + KEYS_PER_BLOCK - 1),
    )
    if offsets is None:
        return _Run([last], {names[row[0]]: [row[4]] for row in rows})
    times = [first + ms / 1000 for ms in msgspec.json.decode(offsets)]
    return _Run(
        times, {names[n]: decoded(low, scale, raw, ticks) for n, low, scale, raw, _ in rows}
    )


def _row(run: _Run, at: float) -> dict[Series, float]:
    tick = bisect_right(run.times, at) - 1
    return {s: value for s, column in run.columns.items() if (value := column[tick]) is not None}


def _column(runs: list[_Run], series: Series) -> list[float | None]:
    column: list[float | None] = []
    for run in runs:
        column += run.columns.get(series) or [None] * len(run.times)
    return column
