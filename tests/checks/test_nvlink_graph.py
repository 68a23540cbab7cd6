"""The graph as a matrix states it, where no link's own state is known."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.agent.simulated import simulate
from nodevet.checks.engine import judge
from nodevet.model.gpu import Gpu
from nodevet.model.snapshot import Snapshot
from nodevet.model.wiring import StatedWiring
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph

SHAPES = {
    name: Graph(simulate(name, 0)).nvlinks
    for name in ("cube-mesh-p100", "cube-mesh-v100", "hgx-h100-4", "hgx-h100")
}


def blamed(pairs, gpus):
    paths = tuple(
        (f"GPU {a}", f"GPU {b}", f"NV{pairs[a, b]}" if pairs.get((a, b)) else "SYS")
        for a, b in combinations(range(gpus), 2)
    )
    snapshot = Snapshot(
        gpus=tuple(Gpu(index=n) for n in range(gpus)), wiring=StatedWiring(paths=paths)
    )
    return [
        finding.subject.device for finding in judge(snapshot, Settings(), ["nvlink.graph"]).findings
    ]


@given(shape=st.sampled_from(sorted(SHAPES)), data=st.data())
def test_the_missing_edge_is_named_in_any_numbering(shape, data):
    gpus = max(max(pair) for pair in SHAPES[shape]) + 1
    order = data.draw(st.permutations(range(gpus)))
    pairs = {tuple(sorted((order[a], order[b]))): n for (a, b), n in SHAPES[shape].items()}
    assert blamed(pairs, gpus) == []
    a, b = data.draw(st.sampled_from(sorted(pairs)))
    pairs[a, b] -= 1
    assert blamed(pairs, gpus) == [f"GPU {a} to GPU {b}"]


@pytest.mark.parametrize("left", [17, 0])
def test_one_gpu_short_on_a_switched_board_is_named(left):
    pairs = {pair: left if 5 in pair else count for pair, count in SHAPES["hgx-h100"].items()}
    assert blamed(pairs, 8) == ["GPU 5"]


@pytest.mark.parametrize(
    ("pairs", "gpus"),
    [
        ({(0, 1): 12, (2, 3): 12}, 4),
        ({(0, 1): 12}, 3),
        ({pair: n for pair, n in SHAPES["cube-mesh-v100"].items() if max(pair) < 4}, 4),
        ({(a, b): 6 for a, b in combinations(range(8), 2) if a // 4 == b // 4}, 8),
    ],
)
def test_bridged_islands_and_half_a_cube_mesh_pass(pairs, gpus):
    assert blamed(pairs, gpus) == []
