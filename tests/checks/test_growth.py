"""Function calls stand in for time, which a loaded machine cannot measure."""

import cProfile
import pstats

from benchmarks.scale import SIZES, make_node
from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.rules.settings import Settings


def test_ten_times_the_parts_take_about_ten_times_the_calls(tmp_path):
    calls = {}
    for name, size in SIZES.items():  # The first loads the catalogues.
        snapshot = snapshot_of(make_node(tmp_path / name, size, faulty=False).world, 1e9)
        (profile := cProfile.Profile()).runcall(judge, snapshot, Settings())
        calls[name] = pstats.Stats(profile).total_calls
    assert calls["10x"] < 12 * calls["1x"]
