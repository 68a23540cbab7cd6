"""The samples of the minute in progress, and the block that they become."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from nodevet.agent.store.connect import MINUTE
from nodevet.agent.store.summaries import Column, summarise_all
from nodevet.model.history import Bucket
from nodevet.model.metrics import Series

MOST_TICKS = 64  # A quick interval makes more blocks, and not larger ones.


class Reading(NamedTuple):
    series: Series
    bucket: Bucket
    scale: int | None  # Set where `raw` counts in steps of this size, up from the lowest value.
    raw: str | None  # None where every tick gave the same value.


class Block(NamedTuple):
    times: Sequence[float]
    readings: Sequence[Reading]


class Minute:
    """Each tick is a row, in which a series keeps its slot for as long as the agent runs."""

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.times: list[float] = []
        self.rows: list[list[float | None]] = []
        self.before: dict[Series, float] = {}  # Each series' last value in the previous block.

    def takes(self, time: float) -> bool:
        if not self.times:
            return True
        same_minute = time // MINUTE == self.times[0] // MINUTE
        return same_minute and time >= self.times[-1] and len(self.times) < MOST_TICKS

    def add(self, time: float, samples: Mapping[Series, float]) -> None:
        if list(samples) == self.series:
            self.add_row(time, list(samples.values()))
            return
        row = list(map(samples.get, self.series))
        if len([value for value in row if value is not None]) < len(samples):
            known = set(self.series)
            self.series += [series for series in samples if series not in known]
            row = list(map(samples.get, self.series))
        self.add_row(time, row)

    def add_row(self, time: float, row: list[float | None]) -> None:
        self.times.append(time)
        self.rows.append(row)

    def buckets(self, slots: Sequence[int]) -> list[Bucket | None]:
        columns = self._columns()
        return self._summaries([columns[slot] for slot in slots], [self.series[s] for s in slots])

    def close(self) -> Block:
        columns = self._columns()
        buckets = self._summaries(columns, self.series)
        readings = [
            Reading(series, bucket, *_encoded(column, bucket))
            for series, column, bucket in zip(self.series, columns, buckets, strict=True)
            if bucket is not None
        ]
        block = Block(self.times, readings)
        self.before = {reading.series: reading.bucket.last for reading in readings}
        self.times, self.rows = [], []
        return block

    def _summaries(self, columns: list[Column], series: list[Series]) -> list[Bucket | None]:
        start = self.times[0] // MINUTE * MINUTE
        return summarise_all(start, columns, map(self.before.get, series))

    def _columns(self) -> list[Column]:
        width = len(self.series)
        rows = (row + [None] * (width - len(row)) if len(row) < width else row for row in self.rows)
        return list(zip(*rows, strict=True))


def _encoded(column: Column, bucket: Bucket) -> tuple[int | None, str | None]:
    """Counters are long numbers that move in whole KiB, so their offsets are much shorter."""
    low = bucket.low
    if bucket.samples < len(column):
        return None, msgspec.json.encode(column).decode()
    if low == bucket.high:
        return None, None
    try:
        offsets: list[int] = [value - low for value in column]  # type: ignore[operator, misc]
        scale = math.gcd(*offsets)
    except TypeError:  # Fractions.
        return None, msgspec.json.encode(column).decode()
    if bucket.high >= 2**63 or low < 0:
        return None, msgspec.json.encode(column).decode()
    if scale > 1:
        offsets = [offset // scale for offset in offsets]
    return scale, msgspec.json.encode(offsets).decode()


def decoded(low: float, scale: int | None, raw: str | None, ticks: int) -> Column:
    if raw is None:
        return [low] * ticks
    numbers: list[float] = msgspec.json.decode(raw)
    return numbers if scale is None else [low + scale * number for number in numbers]
