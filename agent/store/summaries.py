"""Sums up a run of samples, and joins such summaries. Pure."""

import math
from collections.abc import Iterable, Sequence
from operator import sub

from nodevet.model.history import Bucket

Column = Sequence[float | None]  # One series' samples, with None where it gave no reading.


def summarise(start: float, column: Column, before: float | None) -> Bucket | None:
    """`before` is the sample that preceded these, if one is known."""
    values: Sequence[float] = column  # type: ignore[assignment]
    try:
        total = sum(values)
    except TypeError:  # Gaps are rare, and looking for them first would cost more.
        total = math.nan
    if not math.isfinite(total):
        values = [value for value in column if value is not None and math.isfinite(value)]
        total = sum(values)
    if not values:
        return None
    ordered = sorted(values)
    first, last = values[0], values[-1]
    if ordered == list(values):
        rise, falls = last - first, 0
    else:
        drops = [step for step in map(sub, values, values[1:]) if step > 0]
        rise, falls = max(last - first + sum(drops), 0), len(drops)
    if before is not None:
        rise, falls = rise + max(first - before, 0), falls + (first < before)
    count = len(values)
    return Bucket(start, ordered[0], total / count, ordered[-1], last, rise, falls, count)


def summarise_all(
    start: float, columns: Iterable[Column], befores: Iterable[float | None]
) -> list[Bucket | None]:
    """Most series stand still, at the same few values, and those share their buckets."""
    still: dict[float | None, Bucket | None] = {}
    buckets = []
    for column, before in zip(columns, befores, strict=True):
        if column[-1] == before and column.count(before) == len(column):
            if before not in still:
                still[before] = summarise(start, column, before)
            buckets.append(still[before])
        else:
            buckets.append(summarise(start, column, before))
    return buckets


def join(buckets: Sequence[Bucket]) -> Bucket:
    starts, lows, means, highs, lasts, rises, falls, counts = zip(*buckets, strict=True)
    low, high, count = min(lows), max(highs), sum(counts)
    mean = low if low == high else sum(m * n for m, n in zip(means, counts, strict=True)) / count
    return Bucket(starts[0], low, mean, high, lasts[-1], sum(rises), sum(falls), count)
