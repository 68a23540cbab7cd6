import re
from itertools import pairwise
from pathlib import Path

import pytest

from nodevet.model.errors import InputError
from nodevet.model.metrics import METRICS, samples_of
from nodevet.model.reading import Why
from nodevet.rules.data import tomllib
from nodevet.sim.live import LiveNode
from nodevet.sim.scenario import Change, Job, load_scenario, parse_scenario
from nodevet.sim.world import World

JOB = {"id": "7", "user": "ada", "gpus": [1, 6], "misplaced": [6], "start_s": 0, "end_s": 200}


def live(*changes, seed=0, **tables):
    return LiveNode(parse_scenario({"base": "hgx-h100", "change": changes, **tables}, "t"), seed)


def sent(node, gpu, since_s, until_s):
    before, after = (node.snapshot(at_s).gpus[gpu].nvlinks for at_s in (since_s, until_s))
    return sum(b.sent_bytes - a.sent_bytes for a, b in zip(before, after, strict=True) if b.is_up)


def test_a_moment_depends_on_the_seed_and_not_on_what_was_asked_before():
    one, same, other = (LiveNode(load_scenario("demo-live"), seed) for seed in (1, 1, 2))
    same.snapshot(5000)
    assert one.snapshot(-700) == same.snapshot(-700) != other.snapshot(-700)


@pytest.mark.parametrize("seed", range(3))
def test_no_counter_ever_steps_back(seed):
    node = LiveNode(load_scenario("demo-live"), seed)
    times = [*range(-1800, -610, 97), *range(-610, -590), *range(-590, 115, 41), *range(115, 125)]
    for before, after in pairwise(samples_of(node.snapshot(at_s)) for at_s in times):
        counters = (s for s in after.keys() & before.keys() if METRICS[s.metric].kind == "counter")
        assert [series for series in counters if after[series] < before[series]] == []


def test_the_load_stays_within_what_the_hardware_can_do():
    node = live()
    gpus = [node.snapshot(at_s).gpus[2] for at_s in range(0, 720, 3)]
    assert all(0 <= gpu.utilization_percent <= 100 for gpu in gpus)
    assert all(70 <= gpu.power_w <= gpu.power_limit_w for gpu in gpus)
    assert {gpu.temperature_c + gpu.thermal_margin_c for gpu in gpus} == {87}
    paused = sum(gpu.utilization_percent == 0 for gpu in gpus)  # For checkpoints.
    assert 0 < paused < len(gpus) / 10
    assert 0.2 < sent(node, 2, 0, 720) / (720 * 18 * 26.562e9) < 0.4


def test_a_job_warms_its_own_gpus_and_they_cool_after_it():
    node = live(job=[JOB])
    cold, hot, cooling, cooled = (node.snapshot(t).gpus for t in (-1, 190, 215, 400))
    assert cold[1].temperature_c == cooled[1].temperature_c < cooling[1].temperature_c
    assert cooling[1].temperature_c < hot[1].temperature_c
    assert (hot[0].temperature_c, hot[0].processes) == (cold[0].temperature_c, ())
    assert (sent(node, 0, 0, 190), sent(node, 1, 200, 400)) == (0, 0)
    assert (cooled[1].processes, cooled[1].memory_used_bytes) == ((), 1 << 20)


def test_processes_have_a_user_a_job_and_a_socket():
    node = live(job=[JOB])
    snapshot = node.snapshot(100)
    assert [(w.user, w.slurm_job) for w in node.workloads(snapshot)] == [("ada", "7")] * 2
    assert [snapshot.gpus[n].processes[0].memory_nodes for n in (1, 6)] == [(0,), (0,)]
    assert live().snapshot(100).gpus[6].processes[0].memory_nodes == (1,)


def test_one_slow_link_sets_the_pace_of_every_gpu():
    slowed = live({"after_s": 100, "part": "gpu 2 link 5", "set": {"speed_mbps": 13281}})
    assert sent(slowed, 7, 0, 100) == pytest.approx(sent(live(), 7, 0, 100))
    assert sent(slowed, 7, 100, 200) == pytest.approx(sent(live(), 7, 100, 200) / 2)


def test_what_the_scenario_sets_outranks_the_load():
    node = live({"after_s": 10, "part": "gpu 2", "set": {"sm_clock_mhz": 600}})
    assert node.snapshot(9).gpus[2].sm_clock_mhz > 1800
    assert node.snapshot(10).gpus[2].sm_clock_mhz == 600


def test_a_lost_gpu_gives_no_readings():
    gpu = live({"part": "gpu 2", "set": {"trouble": {"missing": "lost"}}}).snapshot(0).gpus[2]
    assert {r.why for r in (gpu.temperature_c, gpu.nvlinks, gpu.processes)} == {Why.LOST}


def test_a_gpu_keeps_its_job_when_another_is_unplugged():
    gpus = live({"after_s": 50, "part": "gpu 0", "remove": True}, job=[JOB]).snapshot(60).gpus
    assert [gpu.index for gpu in gpus if gpu.processes] == [0, 5]


def test_an_amount_is_added_little_by_little():
    change = {"after_s": 10, "for_s": 100, "part": "gpu 1 link 3", "add": {"errors": {"crc": 500}}}
    node = live(change)
    for snapshot_at in (node.snapshot, lambda at_s: World(node.scenario, at_s).snapshot):
        links = [snapshot_at(at_s).gpus[1].nvlinks for at_s in (9, 30, 110, 999)]
        assert [dict(each[3].errors)["crc"] for each in links] == [0, 100, 500, 500]
        assert dict(links[-1][4].errors)["crc"] == 0


def test_a_switch_can_lose_its_links_and_stay_on_the_bus():
    before, after = map(
        live({"after_s": 5, "part": "nvswitch 2 links", "remove": True}).snapshot, (4, 5)
    )
    assert [sum(link.is_up for link in gpu.nvlinks) for gpu in after.gpus] == [14] * 8
    assert after.pci == before.pci


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"part": "gpus 1"}, "does not name a part"),
        ({"part": "gpu 1 port 1"}, "does not name a part"),
        ({"part": "gpu 8"}, "no part 'gpu 8'"),
        ({"part": "gpu 1 link 18", "remove": True}, "no part 'gpu 1 link 18'"),
        ({"part": "nvswitch 4"}, "no part 'nvswitch 4'"),
        ({"part": "nvswitch 1 links"}, "can only be removed"),
        ({"part": "gpu 1", "set": {"temperature_c": "hot"}}, "temperature_c cannot be 'hot'"),
        ({"part": "gpu 1", "set": {"power_w": {"missing": "gone"}}}, "power_w cannot be"),
        ({"part": "gpu 1", "set": {"pci": "0000:01:00.0"}}, "pci cannot be set"),
        ({"part": "gpu 1", "add": {"power_w": float("nan")}}, "cannot add nan"),
        ({"part": "gpu 1", "add": {"name": 1}}, "cannot add 1 to name"),
        ({"part": "gpu 1 link 1", "add": {"errors": {"cr": 1}}}, "unknown key add.errors.cr"),
        ({"part": "gpu 1 slot", "add": {"width": 1}}, "add cannot be used"),
    ],
)
def test_a_mistaken_change_is_named(change, words):
    with pytest.raises(InputError, match=words):
        live(change).snapshot(0)


def test_the_scenario_in_the_manual_does_what_its_title_says():
    manual = (Path(__file__).parents[2] / "docs" / "simulation.md").read_text()
    document = tomllib.loads(re.search(r"```toml\nversion = 1\n(.*?)```", manual, re.S)[1])
    gpus = LiveNode(parse_scenario(document, "manual")).snapshot(30).gpus
    assert max(gpus, key=lambda gpu: gpu.temperature_c).index == 2
    assert not gpus[1].nvlinks[7].is_up
    assert all(f"`{key}`" in manual for key in (*Change.__struct_fields__, *Job.__struct_fields__))
