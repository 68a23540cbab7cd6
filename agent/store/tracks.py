"""Reads series back, from the finest blocks that still cover a range of time."""

import math
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import msgspec

from nodevet.agent.store.connect import HOUR, KEYS_PER_BLOCK, MINUTE, TEN_MINUTES
from nodevet.agent.store.minute import decoded
from nodevet.agent.store.summaries import Column, summarise
from nodevet.agent.store.trends import read_tail
from nodevet.model.history import Bucket
from nodevet.model.metrics import Series
from nodevet.model.record import LONGEST_BRIDGE_S, Stretch, Track

STEPS_S = (1, MINUTE, TEN_MINUTES, HOUR)
_READING = """select low, coalesce(mean, low), coalesce(high, low), coalesce(last, low),
    coalesce(rise, 0), coalesce(falls, 0), coalesce(samples, ?), scale, case when ? then raw end
    from readings where id = ?"""


class Listed(NamedTuple):
    id: int
    series: Series
    label: str
    kind: str
    unit: str


class _Block(NamedTuple):
    odometer: float
    id: int
    span: int
    ticks: int
    first: float
    last: float


class Tracks:
    """`step_s` is the finest detail wanted, one of STEPS_S."""

    def __init__(
        self, connection: sqlite3.Connection, since: float, until: float, step_s: int
    ) -> None:
        self._connection, self._since, self._until, self._step_s = connection, since, until, step_s
        self._times: dict[int, list[float]] = {}
        self._tail = read_tail(connection)
        self._slots = {series: slot for slot, series in enumerate(self._tail.series)}

    @cached_property
    def _blocks(self) -> list[_Block]:
        levels: dict[int, list[_Block]] = defaultdict(list)
        for row in self._connection.execute(
            "select odometer, id, span, ticks, first_time, last_time from blocks"
            " where last_time >= ? and first_time <= ? order by odometer",
            (self._since - HOUR, self._until + HOUR),
        ):
            levels[row[2]].append(_Block._make(row))
        chosen = self._choose(levels[TEN_MINUTES], levels[MINUTE])
        chosen = self._choose(levels[HOUR], chosen)
        return [b for b in chosen if b.last >= self._since and b.first <= self._until]

    def _choose(self, coarse: list[_Block], fine: list[_Block]) -> list[_Block]:
        """Each coarse block, or else the finer ones that it sums up."""
        odometers = [block.odometer for block in coarse]
        parts: dict[_Block, list[_Block]] = {block: [] for block in coarse}
        chosen = []
        for block in fine:
            place = bisect_left(odometers, block.odometer)
            if place < len(coarse) and coarse[place].first <= block.first <= coarse[place].last:
                parts[coarse[place]].append(block)
            else:
                chosen.append(block)
        for whole, finer in parts.items():
            detailed = self._step_s < whole.span and self._cover(whole, finer)
            chosen += finer if detailed else [whole]
        return sorted(chosen)

    def _cover(self, whole: _Block, parts: list[_Block]) -> bool:
        if sum(part.ticks for part in parts) == whole.ticks:
            return True
        start, end = max(self._since, whole.first), min(self._until, whole.last)
        inside = [(p.first, p.last) for p in parts if p.last >= start and p.first <= end]
        edges = pairwise([(start, start), *inside, (end, end)])
        return bool(inside) and all(later[0] - earlier[1] < MINUTE for earlier, later in edges)

    def read(self, listed: Listed) -> Track:
        stretches: list[Stretch] = []
        samples: list[tuple[float, float]] = []
        before = None
        for block in self._blocks:
            row = self._connection.execute(
                _READING,
                (block.ticks, self._step_s < MINUTE, block.id * KEYS_PER_BLOCK + listed.id),
            ).fetchone()
            before = None if row is None else (block.last, row[3])
            if row is None:
                continue
            if self._step_s < MINUTE and block.span == MINUTE:
                column = decoded(row[0], row[7], row[8], block.ticks)
                samples += self._within(self._times_of(block), column)
            else:
                stretches.append(Stretch(Bucket(block.first, *row[:7]), block.last, block.span))
        times, slot = self._tail.times, self._slots.get(listed.series)
        if times and slot is not None and times[-1] >= self._since and times[0] <= self._until:
            column = [row[slot] if slot < len(row) else None for row in self._tail.rows]
            bridged = before[1] if before and times[0] - before[0] <= LONGEST_BRIDGE_S else None
            if self._step_s < MINUTE:
                samples += self._within(times, column)
            elif bucket := summarise(times[0], column, bridged):
                stretches.append(Stretch(bucket, times[-1], MINUTE))
        return Track(
            series=listed.series,
            label=listed.label,
            stretches=tuple(stretches),
            samples=tuple(samples),
        )

    def that_moved(self, among: Iterable[Listed]) -> list[Listed]:
        moved: set[int] = set()
        for block in self._blocks:
            base = block.id * KEYS_PER_BLOCK
            rows = self._connection.execute(
                "select id - ?1 from readings where id between ?1 and ?2 and (rise or falls)",
                (base, base + KEYS_PER_BLOCK - 1),
            )
            moved.update(number for (number,) in rows)
        return [each for each in among if each.id in moved or self._moved_in_tail(each)]

    def _moved_in_tail(self, listed: Listed) -> bool:
        slot = self._slots.get(listed.series)
        if slot is None or not self._tail.times or self._tail.times[0] > self._until:
            return False
        values = {row[slot] if slot < len(row) else None for row in self._tail.rows}
        if self._blocks:
            last = "select coalesce(last, low) from readings where id = ?"
            key = self._blocks[-1].id * KEYS_PER_BLOCK + listed.id
            values.update(self._connection.execute(last, (key,)).fetchone() or ())
        return len(values - {None}) > 1

    def _times_of(self, block: _Block) -> list[float]:
        if block.id not in self._times:
            query = "select times from blocks where id = ?"
            [(offsets,)] = self._connection.execute(query, (block.id,))
            self._times[block.id] = [block.first + ms / 1000 for ms in msgspec.json.decode(offsets)]
        return self._times[block.id]

    def _within(self, times: Sequence[float], column: Column) -> Iterable[tuple[float, float]]:
        pairs = zip(times, column, strict=True)
        if self._since <= times[0] and times[-1] <= self._until and None not in column:
            return pairs  # type: ignore[return-value]
        since, until = self._since, self._until
        return [(t, v) for t, v in pairs if v is not None and since <= t <= until]


def step_for(seconds: float, series: int, most_points: int) -> int:
    """The finest detail that keeps an answer to a sensible size."""
    points = (math.ceil(seconds / step) * series for step in STEPS_S)
    return next((step for step, n in zip(STEPS_S, points, strict=True) if n <= most_points), HOUR)
