"""Sorts many parts by their path from another, without tracing the path to each."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from nodevet.topology.parts import Part

P = TypeVar("P")


class Seat(NamedTuple):
    """Parts that share no tie with a part, and are of one quarter, have the same path from it."""

    ties: Iterable[Hashable]
    quarter: Hashable


class Surroundings(Generic[P]):
    def __init__(
        self, parts: Sequence[Part], seat: Callable[[Part], Seat], path: Callable[[Part, Part], P]
    ) -> None:
        self._parts, self._seat, self._path = parts, seat, path
        self._tied: dict[Hashable, set[int]] = {}
        self._quarters: dict[Hashable, set[int]] = {}
        for position, (ties, quarter) in enumerate(map(seat, parts)):
            self._quarters.setdefault(quarter, set()).add(position)
            for tie in ties:
                self._tied.setdefault(tie, set()).add(position)

    def of(self, part: Part) -> dict[P, set[int]]:
        """Positions among the parts, by their path from this one."""
        tied = set[int]().union(*(self._tied.get(tie, ()) for tie in self._seat(part).ties))
        groups = [{position} for position in tied]
        groups += [others for quarter in self._quarters.values() if (others := quarter - tied)]
        found: dict[P, set[int]] = {}
        for group in groups:
            path = self._path(part, self._parts[next(iter(group))])
            found.setdefault(path, set()).update(group)
        return found
