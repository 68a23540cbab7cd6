"""Keeps what a technician did to the ports during a pause from the rules that read history."""

import math
import sqlite3
from collections.abc import Sequence

from nodevet.model.history import BUCKET_S, WINDOW_S, Bucket
from nodevet.model.metrics import Series

Span = tuple[float, float]

_EXCUSED = ("ib.active", "ib.errors")  # The GPUs are not read at all.
_LATE_S = 15  # A counter shows a drop only when it is next read.


def with_mark(pauses: Sequence[Span], kind: str, time: float) -> list[Span]:
    """An agent that starts in a pause marks it anew, so a start ends one."""
    if kind not in ("pause", "resume", "start"):
        return list(pauses)
    ended = ((start, time if end == math.inf else end) for start, end in pauses)
    recent = [(start, end) for start, end in ended if abs(time - end) < 2 * WINDOW_S]
    return [*recent, (time, math.inf)] if kind == "pause" else recent


def read_pauses(connection: sqlite3.Connection) -> list[Span]:
    pauses: list[Span] = []
    query = "select kind, time from marks where kind in ('pause', 'resume', 'start') order by id"
    for kind, time in connection.execute(query):
        pauses = with_mark(pauses, kind, time)
    return pauses


def excused(
    buckets: dict[Series, tuple[Bucket, ...]], pauses: Sequence[Span]
) -> dict[Series, tuple[Bucket, ...]]:
    """The minutes that a pause touches show no change."""

    def stilled(bucket: Bucket) -> Bucket:
        touched = (bucket.rise or bucket.falls) and any(
            start - BUCKET_S < bucket.start <= end + _LATE_S for start, end in pauses
        )
        return bucket._replace(rise=0, falls=0) if touched else bucket

    if not pauses:
        return buckets
    return {
        series: tuple(map(stilled, each)) if series.metric in _EXCUSED else each
        for series, each in buckets.items()
    }
