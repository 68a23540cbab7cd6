import pytest

from nodevet.model.errors import InputError
from nodevet.model.findings import Severity, Status, Verdict
from nodevet.model.metrics import Series, gpu_key
from nodevet.sim.live import LiveNode
from nodevet.sim.scenario import load_scenario, parse_scenario, scenario_names
from nodevet.tui.drills_feed import SimulatedFeed, demo_feed

START = 1_750_000_000


class Clock:
    now = START

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def problems(frame):
    serious = (each for each in frame.report.findings if each.severity is not Severity.INFO)
    return {(each.rule, each.subject.device) for each in serious}


def feed_of(clock, *changes):
    scenario = parse_scenario({"base": "hgx-h100", "change": changes}, "test")
    return SimulatedFeed(LiveNode(scenario), "test", clock, 900)


@pytest.mark.parametrize(
    "name", [name for name in scenario_names() if not name.startswith(("demo", "dell", "dgx-1"))]
)
def test_the_load_alone_raises_no_alarm(name, clock):
    feed = SimulatedFeed(LiveNode(load_scenario(name), len(name)), name, clock, 660)
    for clock.now in (START, START + 170):
        frame = feed.frame()
        assert (frame.report.verdict, frame.incidents) == (Verdict.PASS, ())


def test_the_rules_over_time_run_on_the_load(clock):
    statuses = feed_of(clock).frame().report.statuses
    rules = ("gpu.hotter", "gpu.slower", "nvlink.imbalance", "ib.imbalance", "nvlink.flapping")
    assert {statuses[rule] for rule in rules} == {Status.PASS}


def test_a_drop_between_two_looks_is_in_the_history(clock):
    part = "nic mlx5_2 port 1"
    down = {"after_s": -130, "part": part, "set": {"state": "Down"}}
    up = {"after_s": -128, "part": part, "set": {"state": "Active"}}
    assert problems(feed_of(clock, down, up).frame()) == {("ib.flapping", "mlx5_2")}


def test_the_demo_has_a_past_with_its_incidents(clock):
    frame = demo_feed(clock).frame()
    assert frame.snapshot.simulated
    assert (frame.snapshot.time, frame.earliest) == (START, START - 1800)
    incidents = {each.finding.rule: each for each in frame.incidents}
    heat, memory = incidents["gpu.thermal-slowdown"], incidents["xid.fault"]
    assert (heat.finding.subject.device, heat.cleared_by) == ("GPU 6", "recovery")
    assert (memory.opened, memory.closed) == (START - 598, None)
    assert [(w.user, w.slurm_job) for w in memory.workloads] == [("ada", "48211")]


def test_the_first_frame_has_the_verdict_and_the_second_has_the_past():
    feed = demo_feed()
    first, second = feed.frame(), feed.frame()
    assert first.report.findings[0].summary == second.report.findings[0].summary
    assert (first.report.verdict, first.incidents) == (Verdict.FAIL, ())
    assert "xid.fault" in {each.finding.rule for each in second.incidents}


def test_rewinding_shows_the_node_as_it_was(clock):
    feed = demo_feed(clock)
    present = feed.frame()
    hot = feed.frame(START - 1500)
    assert ("gpu.thermal-slowdown", "GPU 6") in problems(hot)
    assert hot.report.verdict is Verdict.WARN
    assert [event for event in hot.snapshot.log.events if event.code == 48] == []
    assert feed.frame(0).snapshot.time == present.earliest
    assert feed.frame(START + 999) == feed.frame() == present


def test_a_fault_unfolds_as_the_clock_runs_and_is_not_undone_by_a_step_back(clock):
    feed, fault = demo_feed(clock), ("nvlink.down", "GPU 7")
    seen = []
    for clock.now in (START + 119, START + 120, START - 5000):
        seen.append(fault in problems(feed.frame()))
    assert seen == [False, True, True]


def test_rates_rises_and_charts_agree_with_the_scenario(clock):
    feed = demo_feed(clock)
    clock.now += 130
    frame = feed.frame()
    busy, stricken = (gpu_key(frame.snapshot.gpus[n]) for n in (5, 3))
    assert frame.rates[Series("nvlink.sent_bytes", stricken, "0")] == 0
    assert 1e9 < frame.rates[Series("nvlink.sent_bytes", busy, "0")] < 26e9
    assert frame.rises[Series("nvlink.errors", busy, "11:crc")] == 1504
    pending = Series("gpu.remap_pending", stricken)
    points = feed.series([pending, Series("gpu.fan_percent", busy)], 0, 2 * START)
    assert list(points) == [pending]
    assert all(value == (time >= START - 598) for time, value in points[pending])
    assert (points[pending][0][0], points[pending][-1][0]) == (START - 1800, START + 130)


def test_an_ack_clears_a_logged_fault(clock):
    xid = {"after_s": -60, "part": "gpu 1", "log": "NVRM: Xid (PCI:{card}): 119, Timeout"}
    feed = feed_of(clock, xid)
    assert feed.frame().report.verdict is Verdict.FAIL
    feed.acknowledge(1, "reset by hand")
    frame = feed.frame()
    assert [(each.cleared_by, each.note) for each in frame.incidents] == [("ack", "reset by hand")]
    assert frame.report.verdict is Verdict.PASS
    assert feed.frame(START - 30).report.verdict is Verdict.FAIL
    with pytest.raises(InputError, match="no incident 2"):
        feed.acknowledge(2, "")
