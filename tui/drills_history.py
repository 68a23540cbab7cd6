"""The minutes of a simulated node, summed up as the agent's database would hold them."""

import math
from collections.abc import Sequence

from nodevet.model.history import BUCKET_S, WINDOW_S, Bucket
from nodevet.model.metrics import METRICS, Series, samples_of
from nodevet.sim.live import LiveNode

_Samples = dict[Series, float]
_MINUTES = WINDOW_S // BUCKET_S
_TRENDS = frozenset(name for name, metric in METRICS.items() if metric.trend)


class Minutes:
    """A minute is sampled at its end and at each change, which is all that its rules can tell."""

    def __init__(self, node: LiveNode, origin: float, first_s: float) -> None:
        self._node, self._origin = node, origin
        self._first = math.ceil(first_s / BUCKET_S)
        self._whole: dict[int, dict[Series, Bucket]] = {}
        self._window: tuple[range, dict[Series, tuple[Bucket, ...]]] = range(0), {}

    def buckets(self, at_s: float) -> dict[Series, tuple[Bucket, ...]]:
        current = int(at_s // BUCKET_S)
        buckets = dict(self._whole_minutes(range(max(current - _MINUTES, self._first), current)))
        for series, bucket in self._minute(current, at_s).items():
            buckets[series] = (*buckets.get(series, ()), bucket)
        return buckets

    def _whole_minutes(self, numbers: range) -> dict[Series, tuple[Bucket, ...]]:
        held, columns = self._window
        if numbers == held:
            return columns
        extends = bool(held) and numbers.start == held.start and numbers.stop > held.stop
        growing = {series: list(column) for series, column in columns.items()} if extends else {}
        for number in range(held.stop, numbers.stop) if extends else numbers:
            if number not in self._whole:
                self._whole[number] = self._minute(number, (number + 1) * BUCKET_S - 1)
            for series, bucket in self._whole[number].items():
                growing.setdefault(series, []).append(bucket)
        while len(self._whole) > 3 * _MINUTES:
            del self._whole[next(iter(self._whole))]
        self._window = numbers, {series: tuple(column) for series, column in growing.items()}
        return self._window[1]

    def _sample(self, at_s: float) -> _Samples:
        samples = samples_of(self._node.snapshot(at_s))
        return {series: value for series, value in samples.items() if series.metric in _TRENDS}

    def _minute(self, number: int, until_s: float) -> dict[Series, Bucket]:
        start_s = number * BUCKET_S
        start, seconds = self._origin + start_s, int(until_s - start_s) + 1
        if previous := self._whole.get(number - 1):
            before = {series: bucket.last for series, bucket in previous.items()}
        else:
            before = self._sample(start_s - 1)
        changes = [time for time in self._node.change_times if start_s <= time < until_s]
        times = [start_s, *changes, until_s] if changes else [until_s]
        rows = [self._sample(time) for time in times]
        weights = [b - a for a, b in zip(times, [*times[1:], until_s + 1], strict=True)]
        buckets: dict[Series, Bucket] = {}
        flat: dict[float, Bucket] = {}  # Most series stand still, and can share one.
        for series, last in rows[-1].items():
            was = before.get(series, last)
            if was != last or (changes and any(row.get(series) != last for row in rows)):
                values = [row.get(series, last) for row in rows]
                buckets[series] = _summary(start, was, values, weights, seconds)
            elif last in flat:
                buckets[series] = flat[last]
            else:
                buckets[series] = flat[last] = Bucket(start, last, last, last, last, 0, 0, seconds)
        return buckets


def _summary(
    start: float, before: float, values: Sequence[float], weights: Sequence[float], seconds: int
) -> Bucket:
    rise, falls, total = 0.0, 0, 0.0
    for value, weight in zip(values, weights, strict=True):
        rise, falls = rise + max(value - before, 0), falls + (value < before)
        before, total = value, total + value * weight
    mean = total / sum(weights)
    return Bucket(start, min(values), mean, max(values), values[-1], rise, falls, seconds)
