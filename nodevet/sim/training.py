"""What a training job asks of a GPU, as a function of time."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from nodevet.sim.scenario import Job

_STARTUP_S = 20  # The model loads, and no kernel runs yet.
_CHECKPOINT_S = 12
_QUICK_HEAT_S, _SLOW_HEAT_S = 8, 75  # The die, and its heat sink.


def noise(*keys: int) -> float:
    """From -1 to 1, and the same for the same keys on any machine."""
    bits = 0
    for key in keys:
        bits = (bits ^ key) * 0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019 & (1 << 64) - 1
        bits ^= bits >> 29
    return (bits >> 20 & 0xFFFF) / 0x8000 - 1


class Run:
    """A job with its habits: it trains, and pauses at intervals to write a checkpoint."""

    def __init__(self, job: Job, seed: int) -> None:
        self.job = job
        habits = Random(f"{seed} {job.id}")
        self._period_s = 240 + 120 * habits.random()
        self.memory_share = 0.72 + 0.2 * habits.random()
        self.power_share = 0.84 + 0.08 * habits.random()
        self.first_pid = job.pid or 10_000 + int(50_000 * habits.random())

    def is_running(self, at_s: float) -> bool:
        return self.job.start_s <= at_s < self.job.end_s

    def loaded_share(self, at_s: float) -> float:
        return min((at_s - self.job.start_s + 1) / _STARTUP_S, 1)

    def worked_s(self, at_s: float) -> float:
        """Seconds spent training so far. Traffic and heat both follow from it."""
        age_s = max(min(at_s, self.job.end_s) - self.job.start_s - _STARTUP_S, 0)
        cycles, rest_s = divmod(age_s, self._period_s)
        stretch_s = self._period_s - _CHECKPOINT_S
        return cycles * stretch_s + min(rest_s, stretch_s)


class Demand(NamedTuple):
    run: Run | None
    busy: float  # The share of the last second.
    heat: float  # From 0 when cold to 1 when warmed through.
    traffic_s: float  # It only grows, by about one for each second of training.


def demand_on(runs: Sequence[Run], at_s: float) -> Demand:
    """`runs` are all that one GPU ever has."""

    def worked_s(until_s: float) -> float:
        return sum(run.worked_s(until_s) for run in runs)

    total_s = worked_s(at_s)
    busy, quick, slow = (
        (total_s - worked_s(at_s - span_s)) / span_s for span_s in (1, _QUICK_HEAT_S, _SLOW_HEAT_S)
    )
    running = next((run for run in runs if run.is_running(at_s)), None)
    # The slopes of the ripples add up to less than 1, so that no counter steps back.
    ripples = 0.1 * math.sin(total_s / 0.7) + 0.9 * math.sin(total_s / 11)
    heat = min(0.35 * quick + 0.65 * slow, 1)
    return Demand(running, min(busy, 1) if running else 0, heat, total_s + ripples)
