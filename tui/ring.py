"""The recent past in memory, for charts and rewinding where there is no database."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import NamedTuple

from nodevet.model.errors import InputError
from nodevet.model.findings import Report
from nodevet.model.history import Incident, Workload
from nodevet.model.metrics import Series, samples_of
from nodevet.model.snapshot import Snapshot
from nodevet.tui import counters
from nodevet.tui.feed import RECENT_S, RISE_S, Frame, Points

# Up to each age, one moment is kept in so many seconds.
_KEPT = ((600, 0), (3600, 10), (86400, 300))
_THIN_EVERY = 60
_MOST_MOMENTS = 2000


class _Moment(NamedTuple):
    snapshot: Snapshot
    report: Report
    workloads: tuple[Workload, ...]
    row: "array[float]"
    turning: bool  # The findings changed here, so it outlasts its neighbours.


class Ring:
    def __init__(self) -> None:
        self._times: list[float] = []
        self._moments: list[_Moment] = []
        self._slots: dict[Series, int] = {}
        self._added = 0

    def add(
        self,
        snapshot: Snapshot,
        report: Report,
        workloads: tuple[Workload, ...] = (),
        samples: Mapping[Series, float] | None = None,
    ) -> None:
        now = snapshot.time or 0
        samples = samples_of(snapshot) if samples is None else samples
        for series in samples:
            self._slots.setdefault(series, len(self._slots))
        row = array("d", [samples.get(series, nan) for series in self._slots])
        lived_again = bisect_left(self._times, now)  # The clock may have been set back.
        del self._times[lived_again:], self._moments[lived_again:]
        turning = bool(self._moments) and _faults(self._moments[-1].report) != _faults(report)
        self._times.append(now)
        self._moments.append(_Moment(snapshot, report, workloads, row, turning))
        self._added += 1
        if self._added % _THIN_EVERY == 0:
            self._thin(now)

    def _thin(self, now: float) -> None:
        kept: list[int] = []
        for index, time in enumerate(self._times):
            step = next((step for age, step in _KEPT if now - time <= age), None)
            if step is None:
                continue
            first_in_step = not step or not kept or time // step != self._times[kept[-1]] // step
            if first_in_step or self._moments[index].turning:
                kept.append(index)
        self._times = [self._times[index] for index in kept[-_MOST_MOMENTS:]]
        self._moments = [self._moments[index] for index in kept[-_MOST_MOMENTS:]]

    def frame(self, at: float | None, incidents: Sequence[Incident] = ()) -> Frame:
        if not self._times:
            raise InputError("nothing has been read yet")
        end = len(self._times) if at is None else max(bisect_right(self._times, at), 1)
        now, moment = self._times[end - 1], self._moments[end - 1]
        start = max(min(bisect_left(self._times, now - counters.RATE_WINDOW_S), end - 2), 0)
        times, rows = self._times[start:end], [each.row for each in self._moments[start:end]]
        old = self._moments[bisect_left(self._times, now - RISE_S)].row
        rates, rises, busy = {}, {}, []
        for series, slot in self._slots.items():
            if series.metric in counters.TRAFFIC:
                rate = counters.latest_rate(times, [_value(row, slot) for row in rows])
                if rate is not None:
                    rates[series] = rate
            elif series.metric in counters.ERRORS and old is not moment.row:
                before, value = _value(old, slot), _value(moment.row, slot)
                if before is not None and value is not None:
                    rises[series] = counters.rise(before, value)
            elif series.metric == counters.SPARKLINE:
                busy.append(series)
        return Frame(
            snapshot=moment.snapshot,
            report=moment.report,
            incidents=tuple(incidents),
            workloads=moment.workloads,
            rates=rates,
            rises=rises,
            recent=self.series(busy, now - RECENT_S, now),
            earliest=self._times[0],
        )

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        start, end = bisect_left(self._times, since), bisect_right(self._times, until)
        rows = list(zip(self._times[start:end], self._moments[start:end], strict=True))
        return {
            series: [(time, _value(moment.row, slot)) for time, moment in rows]
            for series in wanted
            if (slot := self._slots.get(series)) is not None
        }


def _value(row: "array[float]", slot: int) -> float | None:
    return None if slot >= len(row) or isnan(value := row[slot]) else value


def _faults(report: Report) -> list[tuple[object, ...]]:
    return [(each.rule, each.subject, each.severity) for each in report.findings]
