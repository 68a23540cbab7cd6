"""The last hour of the series that rules read, in memory and packed for a quick load.

Reading the hour from its 50,000 rows would take longer than the rest of a `check`.
"""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

import msgspec

from nodevet.agent.store.connect import MINUTE
from nodevet.agent.store.minute import Block, Minute
from nodevet.agent.store.summaries import join
from nodevet.model.history import WINDOW_S, Bucket
from nodevet.model.metrics import METRICS, Series

_TREND_METRICS = frozenset(name for name, metric in METRICS.items() if metric.trend)
_PACKED = msgspec.msgpack.Decoder(tuple[list[int], list[Bucket], list[int]])


def pack(block: Block, ids: Mapping[Series, int]) -> bytes:
    """Series ids, the distinct buckets, and which of those each series has."""
    readings = [each for each in block.readings if each.series.metric in _TREND_METRICS]
    places: dict[Bucket, int] = {}
    picks = [places.setdefault(each.bucket, len(places)) for each in readings]
    distinct = [(*map(float, bucket[:6]), *bucket[6:]) for bucket in places]
    return msgspec.msgpack.encode(([ids[each.series] for each in readings], distinct, picks))


class Trends:
    def __init__(self) -> None:
        self._buckets: dict[Series, tuple[Bucket, ...]] = {}

    def add(self, block: Block) -> None:
        newest = ((each.series, each.bucket) for each in block.readings)
        _append(self._buckets, (pair for pair in newest if pair[0].metric in _TREND_METRICS))
        self.trim((block.times[-1] // MINUTE + 1) * MINUTE)

    def trim(self, now: float) -> None:
        """Drops what is too old, and what a clock that was set back has left in the future."""
        oldest = now - WINDOW_S - MINUTE
        for series, buckets in list(self._buckets.items()):
            if len(buckets) > 1 and buckets[0].start <= oldest < buckets[1].start:
                buckets = self._buckets[series] = buckets[1:]
            if buckets[0].start <= oldest or buckets[-1].start > now:
                self._buckets[series] = tuple(b for b in buckets if oldest < b.start <= now)
                if not self._buckets[series]:
                    del self._buckets[series]

    def with_minute(self, minute: Minute) -> dict[Series, tuple[Bucket, ...]]:
        buckets = dict(self._buckets)
        if minute.times:
            slots = [n for n, each in enumerate(minute.series) if each.metric in _TREND_METRICS]
            series = (minute.series[slot] for slot in slots)
            _append(buckets, zip(series, minute.buckets(slots), strict=True))
        return buckets

    def load(self, connection: sqlite3.Connection, names: Mapping[int, Series], now: float) -> None:
        rows = connection.execute(
            "select first_time, packed from trends join blocks using (id)"
            " where first_time >= ? and first_time <= ? order by id",
            ((now - WINDOW_S) // MINUTE * MINUTE, now),
        )
        minutes = ((time // MINUTE, *_PACKED.decode(packed)) for time, packed in rows)
        for ids, alike in groupby(minutes, key=lambda minute: minute[1]):
            # Without each block's own copy of the ids, which outweighs all the rest.
            run = [(minute, distinct, picks) for minute, _, distinct, picks in alike]
            table = [map(distinct.__getitem__, picks) for _, distinct, picks in run]
            whole = all(run[n][0] < run[n + 1][0] for n in range(len(run) - 1))
            for number, buckets in zip(ids, zip(*table, strict=True), strict=True):
                earlier = self._buckets.get(names[number], ())
                in_order = whole and not (earlier and earlier[-1].start >= buckets[0].start)
                every = earlier + buckets
                self._buckets[names[number]] = every if in_order else _one_a_minute(every)

    def last_values(self) -> dict[Series, float]:
        newest = max((buckets[-1].start for buckets in self._buckets.values()), default=0)
        lasts = ((series, buckets[-1]) for series, buckets in self._buckets.items())
        return {series: bucket.last for series, bucket in lasts if bucket.start == newest}


def _append(
    buckets: dict[Series, tuple[Bucket, ...]], newest: Iterable[tuple[Series, Bucket | None]]
) -> None:
    for series, bucket in newest:
        if bucket is None:
            continue
        earlier = buckets.get(series, ())
        if not earlier or earlier[-1].start < bucket.start:
            buckets[series] = (*earlier, bucket)
        elif earlier[-1].start == bucket.start:
            buckets[series] = (*earlier[:-1], _joined(earlier[-1], bucket))
        else:
            buckets[series] = _one_a_minute((*earlier, bucket))


@lru_cache(maxsize=512)
def _joined(earlier: Bucket, later: Bucket) -> Bucket:
    """Series that stand still share their buckets, and so go on sharing them."""
    return join((earlier, later))


def _one_a_minute(buckets: Sequence[Bucket]) -> tuple[Bucket, ...]:
    """Where the clock went back, the minutes that are lived again replace the first ones."""
    kept: list[Bucket] = []
    for bucket in buckets:
        while kept and kept[-1].start > bucket.start:
            kept.pop()
        same = kept and kept[-1].start == bucket.start
        kept.append(_joined(kept.pop(), bucket) if same else bucket)
    return tuple(kept)


def read_tail(connection: sqlite3.Connection) -> Minute:
    """The minute that the agent was in when it last wrote."""
    minute = Minute()
    slots = "select metric, device, part from series where slot is not null order by slot"
    minute.series = list(map(Series._make, connection.execute(slots)))
    for time, readings in connection.execute("select time, readings from tail order by id"):
        minute.add_row(time, msgspec.json.decode(readings))
    return minute


def series_names(connection: sqlite3.Connection) -> dict[int, Series]:
    rows = connection.execute("select id, metric, device, part from series")
    return {row[0]: Series._make(row[1:]) for row in rows}


def last_block_time(connection: sqlite3.Connection) -> float | None:
    newest = "select last_time from blocks where span = ? order by odometer desc, id desc limit 1"
    row = connection.execute(newest, (MINUTE,)).fetchone()
    return float(row[0]) if row else None
