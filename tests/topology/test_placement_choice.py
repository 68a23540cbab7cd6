import random
from itertools import combinations

import pytest

from nodevet.topology.placement_choice import Candidate, Choice, Pair


def machine(size, island, busy=()):
    """NVLink islands of `island` GPUs, on two sockets."""
    gpus = [
        Candidate(
            busy=n in busy, socket=2 * n // size, numa=2 * n // size, nics=frozenset({n // 2})
        )
        for n in range(size)
    ]
    pairs = [
        [
            Pair(18 * (a // island == b // island), 3 + (gpus[a].numa != gpus[b].numa))
            for b in range(size)
        ]
        for a in range(size)
    ]
    return Choice(gpus, pairs)


@pytest.mark.parametrize(
    ("size", "island", "busy", "count", "chosen"),
    [
        (16, 8, {3}, 8, range(8, 16)),
        (16, 16, {0}, 4, (1, 2, 4, 6)),
        (72, 4, {1, 5}, 4, range(8, 12)),
        (72, 72, {7}, 36, range(36, 72)),
        (72, 72, {7}, 71, [n for n in range(72) if n != 7]),
    ],
)
def test_large_machines_give_a_whole_idle_island(size, island, busy, count, chosen):
    assert machine(size, island, busy).best(count) == tuple(chosen)


def test_a_chain_of_links_beats_a_stronger_pair_and_a_stranger():
    links = {(0, 1): 4, (2, 3): 1, (3, 4): 1}
    pairs = [[Pair(links.get((min(a, b), max(a, b)), 0), 3) for b in range(5)] for a in range(5)]
    assert Choice([Candidate()] * 5, pairs).best(3) == (2, 3, 4)


@pytest.mark.parametrize("island", [2, 4, 8])
def test_a_grown_set_is_as_idle_and_as_well_linked_as_the_best(island):
    choice = machine(16, island, busy=random.Random(island).sample(range(16), 5))
    best = min(map(choice.cost, combinations(range(16), 9)))
    assert choice.cost(choice.best(9))[:5] == best[:5]
