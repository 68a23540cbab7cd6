"""Puts runs of log lines, from one file or from several, in one order with their boots apart."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.evidence.log_tally import may_clear
from nodevet.evidence.logs.runs import Run, earliest_reboot, rebooted_between
from nodevet.evidence.logs.stamps import DAY_S, Clock
from nodevet.model.events import Event, KernelLog, Moment

_YEAR_S = 365.25 * DAY_S
_SAME_REBOOT_S = 30
_ANY_ZONE_S = 26 * 3600


class SavedLog(KernelLog, frozen=True, kw_only=True):
    """A log that still has what it takes to merge it with another."""

    runs: tuple[Run, ...] = ()


def saved_log(runs: Sequence[Run]) -> SavedLog:
    log = _in_order(runs)
    return SavedLog(events=log.events, boot=log.boot, runs=tuple(runs))


def join_logs(logs: Sequence[KernelLog]) -> KernelLog:
    if len(logs) == 1:
        return (
            KernelLog(events=logs[0].events, boot=logs[0].boot)
            if isinstance(logs[0], SavedLog)
            else logs[0]
        )
    joined = _in_order([run for log in logs for run in _runs_of(log)])
    return replace(joined, gap=next((log.gap for log in logs if log.gap), ""))


def _runs_of(log: KernelLog) -> Sequence[Run]:
    if isinstance(log, SavedLog):
        return log.runs
    if not log.events:
        return ()
    end = max((event.last for event in log.events), key=lambda at: at.order)
    start = min((event.first for event in log.events), key=lambda at: at.order)
    run = Run(start=start, end=end, events=log.events, boots_ago=log.boot - end.boot)
    if end.time is not None:
        run.clock = Clock.EXACT
        run.reboots = [] if end.uptime_s is None else [end.time - end.uptime_s]
    return [run]


def _in_order(runs: Sequence[Run]) -> KernelLog:
    if len(runs) == 1 and runs[0].start.order >= 0:
        return KernelLog(events=runs[0].events, boot=runs[0].end.boot + runs[0].boots_ago)
    shifts = _year_shifts(runs)
    ages = _boots_ago(runs, shifts)
    current = max((age + run.end.boot for run, age in zip(runs, ages, strict=True)), default=0)
    by_boot: dict[int, list[_Placed]] = {}
    for n, (run, age) in enumerate(zip(runs, ages, strict=True)):
        cleared_to = max((e.last.order for e in run.events if may_clear(e)), default=None)
        for at in {at for event in run.events for at in (event.first, event.last)}:
            time = None if at.time is None else at.time + shifts[n]
            stands = cleared_to is None or at.order > cleared_to
            boot = current - age - (run.end.boot - at.boot)
            by_boot.setdefault(boot, []).append(_Placed(n, at, time, run.clock, stands))
    moved: dict[tuple[int, Moment], Moment] = {}
    for boot, moments in sorted(by_boot.items()):
        for each in sorted(moments, key=_common_order(moments)):
            moved[each.run, each.at] = replace(each.at, order=len(moved) + 1, boot=boot)
    events = [
        _between(event, moved[n, event.first], moved[n, event.last])
        for n, run in enumerate(runs)
        for event in run.events
    ]
    return KernelLog(events=tuple(sorted(events, key=lambda e: e.first.order)), boot=current)


def _between(event: Event, one: Moment, other: Moment) -> Event:
    first, last = (one, other) if one.order <= other.order else (other, one)
    return replace(event, first=first, last=last)


class _Placed(NamedTuple):
    run: int
    at: Moment
    time: float | None
    clock: Clock | None
    stands: bool  # No recovery follows it in its own run.


def _common_order(moments: list[_Placed]) -> Callable[[_Placed], tuple[float, ...]]:
    if len({each.run for each in moments}) == 1:
        return lambda each: (each.at.order,)
    if all(each.at.uptime_s is not None for each in moments):
        return lambda each: (each.at.uptime_s or 0, each.stands, each.run, each.at.order)
    one_zone = len({each.clock is Clock.EXACT for each in moments}) == 1
    if one_zone and all(each.time is not None for each in moments):
        return lambda each: (each.time or 0, each.stands, each.run, each.at.order)
    # With no clock in common, one log's recovery must not clear another's fault.
    return lambda each: (each.stands, each.run, each.at.order)


def _year_shifts(runs: Sequence[Run]) -> list[float]:
    """What to add to the times of each run whose year was a guess, to bring it near the rest."""
    timed = [run for run in runs if run.end.time is not None]
    dated = [run for run in timed if run.clock is not Clock.NO_YEAR]
    anchor = max((run.end.time or 0 for run in dated or timed[:1]), default=0)
    return [
        _shift(run.end.time, anchor) if run.clock is Clock.NO_YEAR and run.end.time else 0
        for run in runs
    ]


def _shift(time: float, anchor: float) -> float:
    years = round((anchor - time) / _YEAR_S)
    try:
        date = datetime.fromtimestamp(time)
        return date.replace(year=date.year + years).timestamp() - time
    except (ValueError, OverflowError, OSError):  # Such as 29 February.
        return years * _YEAR_S


def _boots_ago(runs: Sequence[Run], shifts: list[float]) -> list[int]:
    """How many reboots are proven to have come after the end of each run."""
    zoned = _reboot_times(runs, shifts, zoned=True)
    unzoned = _reboot_times(runs, shifts, zoned=False)
    ages = []
    for run, shift in zip(runs, shifts, strict=True):
        age = 0
        if run.end.time is not None:
            alike, unlike = (zoned, unzoned) if run.clock is Clock.EXACT else (unzoned, zoned)
            end = run.end.time + shift
            age = max(
                len(alike) - bisect_right(alike, end),
                len(unlike) - bisect_right(unlike, end + _ANY_ZONE_S),
            )
        ages.append(max(age, run.boots_ago))
    return ages


def _reboot_times(runs: Sequence[Run], shifts: list[float], zoned: bool) -> list[float]:
    def shifted(at: Moment, shift: float) -> Moment:
        return at if at.time is None else replace(at, time=at.time + shift)

    timed = [
        replace(
            run,
            start=shifted(run.start, shift),
            end=shifted(run.end, shift),
            reboots=[time + shift for time in run.reboots],
        )
        for run, shift in zip(runs, shifts, strict=True)
        if run.end.time is not None and (run.clock is Clock.EXACT) == zoned
    ]
    times = [time for run in timed for time in run.reboots]
    times += [(run.end.time or 0) + 1 for run in timed if run.boots_ago]
    for earlier, later in pairwise(sorted(timed, key=lambda run: run.end.time or 0)):
        if later.start.time is None or later.start.time <= (earlier.end.time or 0):
            continue
        if earlier.last_boot_id and later.first_boot_id:
            rebooted = earlier.last_boot_id != later.first_boot_id
        else:
            rebooted = rebooted_between(earlier.end, later.start)
        if rebooted:
            times.append(earliest_reboot(earlier.end, later.start))
    # Two accounts of one reboot have no line of any run between them.
    seen = sorted(
        time for run in timed for at in (run.start, run.end) if (time := at.time) is not None
    )
    times.sort()
    return [
        time
        for time, following in zip(times, [*times[1:], None], strict=False)
        if following is None
        or (following - time > _SAME_REBOOT_S and _any_between(seen, time, following))
    ]


def _any_between(times: list[float], start: float, end: float) -> bool:
    return bisect_right(times, end - 0.5) > bisect_right(times, start - 0.5)
