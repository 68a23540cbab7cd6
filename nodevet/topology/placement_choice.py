"""Picks the best-connected set of GPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

_MOST_PAIRS = 150_000  # Summed over all sets. Past it, sets are grown instead of listed.
_Members = tuple[int, ...]


class Candidate(NamedTuple):
    model: object = None
    busy: bool = False
    warned: bool = False
    socket: int | None = None
    numa: int | None = None
    has_cpus: bool = True  # The process may use some of the CPUs beside it.
    nics: frozenset[str] = frozenset()
    nic_distance: int = 0


class Pair(NamedTuple):
    nvlinks: int
    distance: int  # Over PCIe; greater is farther.


class Choice:
    """Candidates are known by position, in `candidates` and in both dimensions of `pairs`."""

    def __init__(self, candidates: Sequence[Candidate], pairs: Sequence[Sequence[Pair]]) -> None:
        self._candidates = candidates
        self._links = [[pair.nvlinks for pair in row] for row in pairs]
        # PCIe carries only the traffic that has no NVLink.
        self._distances = [[0 if pair.nvlinks else pair.distance for pair in row] for row in pairs]
        self._everyone = range(len(candidates))

    def best(self, count: int) -> _Members:
        few = comb(len(self._everyone), count) * comb(count, 2) <= _MOST_PAIRS
        sets = combinations(self._everyone, count) if few else set(self._grown(count))
        return min(sets, key=lambda members: (self.cost(members), members))

    def cost(self, members: _Members) -> tuple[int, ...]:
        """Lower is better, and an earlier term outweighs all later ones."""
        gpus = [self._candidates[member] for member in members]
        pairs = list(combinations(members, 2))
        links = [self._links[one][other] for one, other in pairs]
        weakest = min(links, default=0)
        return (
            sum(gpu.busy for gpu in gpus),
            len({gpu.model for gpu in gpus}),
            1 if weakest else self._islands(members),
            -weakest,
            -sum(links),
            sum(gpu.warned for gpu in gpus),
            sum(self._distances[one][other] for one, other in pairs),
            len({gpu.socket for gpu in gpus}),
            len({gpu.numa for gpu in gpus}),
            sum(not gpu.has_cpus for gpu in gpus),
            sum(gpu.nic_distance for gpu in gpus),
            -len({nic for gpu in gpus for nic in gpu.nics}),
        )

    def _islands(self, members: _Members) -> int:
        left, islands = set(members), 0
        while left:
            islands += 1
            reached = [left.pop()]
            for member in reached:
                neighbours = [other for other in left if self._links[member][other]]
                left.difference_update(neighbours)
                reached += neighbours
        return islands

    def _grown(self, count: int) -> Iterator[_Members]:
        """From each GPU in turn, adds whichever costs least, by running totals of `cost`."""
        idle = [n for n, gpu in enumerate(self._candidates) if not gpu.busy]
        # With this, a set that has used up one island goes on to the largest that is left.
        promise = [sum(row[n] for n in idle) for row in self._links]
        for seed in self._everyone:
            members, first = [seed], self._candidates[seed]
            links, distances = list(self._links[seed]), list(self._distances[seed])
            sockets, nodes, nics = {first.socket}, {first.numa}, Counter(first.nics)
            left = {n: gpu for n, gpu in enumerate(self._candidates) if n != seed}
            while len(members) < count:
                *_, added = min(
                    (
                        gpu.busy,
                        gpu.model != first.model,
                        -links[n],
                        -promise[n],
                        gpu.warned,
                        distances[n],
                        gpu.socket not in sockets,
                        gpu.numa not in nodes,
                        not gpu.has_cpus,
                        gpu.nic_distance,
                        sum(nics[nic] for nic in gpu.nics),
                        n,
                    )
                    for n, gpu in left.items()
                )
                gpu = left.pop(added)
                members.append(added)
                sockets.add(gpu.socket)
                nodes.add(gpu.numa)
                nics.update(gpu.nics)
                for n in left:
                    links[n] += self._links[added][n]
                    distances[n] += self._distances[added][n]
            yield tuple(sorted(members))
