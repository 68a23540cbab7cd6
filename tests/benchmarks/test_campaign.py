"""The fault campaign passes what is right and fails what is not."""

import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.campaign.faults import load_faults
from benchmarks.campaign.platforms import lacking, platform_names
from nodevet.rules import profiles
from nodevet.sim.scenario import Change, load_scenario
from nodevet.sim.world import World
from tests.rig.sysfs import Layout

WRONG = """
[fault.unseen]
severity = "fail"
part = "gpu 0"
change = [{ part = "gpu 0", set = { temperature_c = 40 } }]

[fault.elsewhere]
severity = "fail"
part = "gpu 0"
change = [{ part = "gpu 1", set = { clock_reasons = 0x88 } }]

[near_miss.not-harmless]
change = [{ part = "gpu 1", set = { clock_reasons = 0x88 } }]
"""


def campaign(*arguments):
    command = [sys.executable, "-m", "benchmarks.campaign", "--processes", "1", *arguments]
    checkout = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    rows = re.findall(r"^(\w[\w ]+?)((?: {2,}\d+)+)$", done.stdout, re.M)
    return done.returncode, {title: list(map(int, row.split())) for title, row in rows}


def test_a_slice_passes_and_wrong_expectations_do_not(tmp_path):
    chosen = ("--fault", "power-brake", "--fault", "remap-failed", "--fault", "idle-links*")
    assert campaign("--platform", "desktop", *chosen) == (
        0,
        {"Near misses": [1, 1, 0], "Single faults": [1, 1, 1, 1, 0]},
    )
    (tmp_path / "wrong.toml").write_text(WRONG)
    assert campaign("--platform", "desktop", "--faults", tmp_path) == (
        1,
        {"Healthy nodes": [1, 1, 0], "Near misses": [1, 1, 1], "Single faults": [2, 2, 1, 0, 0]},
    )


def test_every_fault_exists_somewhere_and_every_profile_has_a_platform():
    names = platform_names()
    assert [f.name for f in load_faults() if all(lacking(name, f.needs) for name in names)] == []
    assert set(profiles.platform_names()) - set(names) == {"hgx-4", "hgx-8"}  # Named by their GPU.


def contents(root):
    paths = (Path(top, name) for top, folders, files in os.walk(root) for name in folders + files)
    return {
        path.relative_to(root): os.readlink(path)
        if path.is_symlink()
        else path.is_file() and path.read_bytes()
        for path in paths
    }


def test_a_layout_that_is_changed_keeps_nothing_of_the_node_before(tmp_path):
    changed = Layout(tmp_path / "changed", booted=0)
    changed.show(World(load_scenario("hgx-h100-gds")), {"sys/class/hwmon/hwmon1/name": "nct6798"})
    world = World(load_scenario("pcie-h100"))
    changed.show(world)
    for part in ("gpu 1", "nic mlx5_0", "nvme nvme0"):
        world.apply(Change(part=part, remove=True))
    changed.show(world)
    Layout(tmp_path / "fresh", booted=0).show(world)
    assert contents(changed.root) == contents(tmp_path / "fresh")
