"""Turns the samples of counters into rates and rises."""

from collections.abc import Sequence
from itertools import pairwise

from nodevet.agent.service.periods import COUNTERS_S
from nodevet.tui.feed import Points

TRAFFIC = frozenset(
    ("nvlink.sent_bytes", "nvlink.received_bytes", "ib.sent_bytes", "ib.received_bytes")
)
ERRORS = frozenset(("nvlink.errors", "ib.errors"))
SPARKLINE = "gpu.utilization_percent"
RATE_WINDOW_S = 2.5 * COUNTERS_S
_HELD_S = 1.5 * COUNTERS_S  # A counter that has stood for longer was read again, and is idle.


def latest_rate(times: Sequence[float], values: Sequence[float | None]) -> float | None:
    """Counters are read less often than they are sampled, so time runs from step to step."""
    if len(times) < 2 or (last := values[-1]) is None:
        return None
    step = len(times) - 1
    while step and values[step - 1] == last:
        step -= 1
    if times[-1] - times[step] > (_HELD_S if step else COUNTERS_S):
        return 0.0
    if not step or (before := values[step - 1]) is None or before > last:
        return None
    start = step - 1
    while start and values[start - 1] == before:
        start -= 1
    seconds = times[step] - times[start]
    if not start or seconds > _HELD_S:  # No earlier step shows when it was last read.
        seconds = max(COUNTERS_S, times[step] - times[step - 1])
    return (last - before) / seconds if seconds > 0 else None


def rates_over(points: Points) -> Points:
    """A rate for each stretch from step to step. A reset, or a missing sample, leaves a hole."""
    rates: list[tuple[float, float | None]] = []
    start = points[0][0] if points else 0
    for (then, before), (now, value) in pairwise(points):
        if value is None or before is None or value < before or now <= then:
            rates.append((now, None))
            start = now
        elif value > before:
            if rates or start > points[0][0] or now - start >= COUNTERS_S:  # Else it began earlier.
                rates.append((now, (value - before) / (now - start)))
            start = now
        elif now - start > _HELD_S:
            rates.append((now, 0.0))
            start = max(start, now - COUNTERS_S)
    return rates


def rise(before: float, now: float) -> float:
    """After a reset, all that a counter holds is new."""
    return now - before if now >= before else now
