"""Sums up stretches of the recent history, for the rules over time."""

from collections.abc import Iterable, Sequence

from nodevet.checks.node import Node
from nodevet.model.history import BUCKET_S, Bucket
from nodevet.model.metrics import Series
from nodevet.model.reading import UNTOLD, Missing, Why

RECENT_MINUTES = 10
ENOUGH_MINUTES = 5


def no_history(node: Node) -> Missing:
    if node.history.buckets:
        return Missing(Why.ABSENT, "the agent has not yet recorded enough")
    saved_text = node.snapshot.inputs and node.snapshot.timeout_s is None
    return UNTOLD if saved_text else Missing(Why.ABSENT, "no recent history", "run nodevet agent")


def _by_device(node: Node) -> dict[tuple[str, str], dict[str, tuple[Bucket, ...]]]:
    index: dict[tuple[str, str], dict[str, tuple[Bucket, ...]]] = {}
    for series, buckets in node.history.buckets.items():
        if buckets:
            index.setdefault((series.metric, series.device), {})[series.part] = buckets
    return index


def parts_of(node: Node, metric: str, device: str) -> dict[str, tuple[Bucket, ...]]:
    """The last hour of each of a device's series of one metric, by `Series.part`."""
    return node.once(_by_device).get((metric, device), {})


def recent(node: Node, buckets: Sequence[Bucket]) -> list[Bucket]:
    since = (node.snapshot.time or 0) - RECENT_MINUTES * BUCKET_S
    return [bucket for bucket in buckets[-RECENT_MINUTES - 1 :] if bucket.start >= since]


def recent_of(node: Node, metric: str, device: str, part: str = "") -> list[Bucket]:
    return recent(node, node.history.buckets.get(Series(metric, device, part), ()))


def rise(buckets: Sequence[Bucket]) -> int:
    """A reset or a wrap is a step down, and so adds nothing."""
    return round(sum(bucket.rise for bucket in buckets))


def mean(buckets: Sequence[Bucket]) -> float:
    samples = sum(bucket.samples for bucket in buckets)
    return sum(bucket.mean * bucket.samples for bucket in buckets) / samples if samples else 0


def median(values: Iterable[float]) -> float:
    from statistics import median  # It is slow to import, and most checks have no history.

    return median(values)


def minutes_ago(node: Node, bucket: Bucket) -> str:
    minutes = int(((node.snapshot.time or 0) - bucket.start) // BUCKET_S)
    return f"{minutes} min ago" if minutes > 0 else "within the last minute"


def has_stood_still(node: Node, series: Series, total: int) -> bool:
    """The agent has watched this total for a while, and it has not grown."""
    buckets = node.history.buckets.get(series, ())
    watched = len(recent(node, buckets)) >= ENOUGH_MINUTES and len(buckets) >= RECENT_MINUTES
    return watched and not rise(buckets) and total <= buckets[-1].last
