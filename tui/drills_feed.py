"""Feeds the dashboard from a simulated node. Any past moment is worked out when it is asked for."""

import math
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from nodevet.agent.service.periods import COUNTERS_S
from nodevet.checks.engine import judge
from nodevet.model.metrics import Series, gpu_key, samples_of
from nodevet.model.reading import value_or
from nodevet.rules.settings import Settings
from nodevet.sim.live import LiveNode
from nodevet.sim.scenario import load_scenario
from nodevet.tui.counters import SPARKLINE
from nodevet.tui.drills_replay import Replay
from nodevet.tui.feed import RECENT_S, RISE_S, Frame, Points
from nodevet.tui.ring import Ring

Clock = Callable[[], float]
_DEMO_PAST_S = 1800
_MOST_POINTS = 200
_STEPS_S = (2, 5, 10, 20, 60, 300, 3600)
_CHARTS_KEPT = 8


def demo_feed(clock: Clock | None = None) -> "SimulatedFeed":
    """By the real clock somebody is waiting, so the first frame does not wait for the past."""
    node = LiveNode(load_scenario("demo-live"))
    return SimulatedFeed(node, "demo", clock or time.time, _DEMO_PAST_S, hurried=clock is None)


class SimulatedFeed:
    live = True

    def __init__(
        self, node: LiveNode, name: str, clock: Clock, past_s: float, hurried: bool = False
    ) -> None:
        self.name, self._clock, self._hurried = name, clock, hurried
        self.replay = Replay(node, math.floor(clock()), past_s)
        self._now_s = 0
        self._charts: dict[tuple[Series, ...], dict[int, list[float | None]]] = {}

    def frame(self, at: float | None = None) -> Frame:
        replay = self.replay
        if at is None:
            # It stands still while the clock that was set back catches up.
            self._now_s = max(self._now_s, math.floor(self._clock() - replay.origin))
        wanted_s = self._now_s if at is None else math.floor(at - replay.origin)
        at_s = max(min(wanted_s, self._now_s), replay.first_s)
        snapshot = replay.snapshot(at_s)
        if self._hurried and at is None:
            report = judge(snapshot, Settings())
        else:
            replay.advance(self._now_s)
            report = replay.report(at_s)
        self._hurried = False
        ring = Ring()  # With the two earlier moments that its rises and its rates need.
        for back_s in (RISE_S, COUNTERS_S + 1):  # Only a longer standstill counts as idle.
            ring.add(replay.snapshot(at_s - back_s), report)
        ring.add(snapshot, report, replay.node.workloads(snapshot))
        busy = [Series(SPARKLINE, gpu_key(gpu)) for gpu in value_or(snapshot.gpus, ())]
        now = replay.origin + at_s
        return replace(
            ring.frame(None, replay.incidents),
            recent=self.series(busy, now - RECENT_S, now),
            earliest=replay.origin + replay.first_s,
        )

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        origin, key = self.replay.origin, tuple(wanted)
        since_s = max(since - origin, self.replay.first_s)
        until_s = min(until - origin, self._now_s)
        step = next((s for s in _STEPS_S if until_s - since_s <= s * _MOST_POINTS), _STEPS_S[-1])
        times = range(math.ceil(since_s / step) * step, math.floor(until_s) + 1, step)
        known = self._charts.pop(key, {})
        rows = self._charts[key] = {t: known.get(t) or self._row(key, t) for t in times}
        if len(self._charts) > _CHARTS_KEPT:
            del self._charts[next(iter(self._charts))]
        return {
            series: [(origin + at_s, row[column]) for at_s, row in rows.items()]
            for column, series in enumerate(key)
            if any(row[column] is not None for row in rows.values())
        }

    def _row(self, wanted: Sequence[Series], at_s: float) -> list[float | None]:
        snapshot = self.replay.node.snapshot(at_s)
        linked = {series.device for series in wanted if series.metric.startswith("nvlink.")}
        # The links are most of the samples, and few charts show them.
        gpus = (
            gpu if gpu_key(gpu) in linked else replace(gpu, nvlinks=())
            for gpu in value_or(snapshot.gpus, ())
        )
        return list(map(samples_of(replace(snapshot, gpus=tuple(gpus))).get, wanted))

    def acknowledge(self, incident: int, note: str) -> None:
        self.replay.acknowledge(incident, note, self._now_s)

    def close(self) -> None:
        pass
