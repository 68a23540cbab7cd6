"""Finds the events that may be close to another, without looking at each of a long log's."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from nodevet.model.events import Event, Moment

_STRETCHES = 1024  # Into which the log is divided by line, for bursts that overlap.


class Neighbours:
    """It may name too many owners, and never too few."""

    def __init__(self, events: Sequence[Event], window_s: float) -> None:
        self._window_s = max(window_s, 1)
        self._lines = max((event.last.order for event in events), default=0) // _STRETCHES + 1
        self._owners: dict[Hashable, set[int]] = {}

    def add(self, event: Event, owner: int) -> None:
        keys: list[Hashable] = [*self._stretches(event)]
        for moment in (event.first, event.last):
            keys += [*self._periods(moment, 0), (moment.boot, _clocks(moment))]
        for key in keys:
            self._owners.setdefault(key, set()).add(owner)

    def owners_near(self, event: Event) -> list[int]:
        keys: list[Hashable] = [*self._stretches(event)]
        for moment in (event.first, event.last):
            keys += (key for step in (-1, 0, 1) for key in self._periods(moment, step))
            # With no clock in common, any two lines of one boot are close.
            own, every = _clocks(moment), product((False, True), repeat=2)
            keys += ((moment.boot, c) for c in every if not any(map(min, own, c)))
        return sorted(set[int]().union(*(self._owners.get(key, ()) for key in keys)))

    def _stretches(self, event: Event) -> range:
        return range(max(event.first.order, 0) // self._lines, event.last.order // self._lines + 1)

    def _periods(self, moment: Moment, step: int) -> Iterator[Hashable]:
        for clock, seconds in enumerate((moment.uptime_s, moment.time)):
            if seconds is not None:
                yield moment.boot, clock, seconds // self._window_s + step


def _clocks(moment: Moment) -> tuple[bool, bool]:
    return moment.uptime_s is not None, moment.time is not None
