"""Minutes of load pass at once here: simulated readings go through the real tally and rules."""

import pytest
from msgspec.structs import replace

from nodevet.agent.probes.load_tally import LoadTally
from nodevet.checks.engine import judge
from nodevet.model.findings import Severity
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import Change, parse_scenario
from nodevet.sim.world import World


class Loaded:
    def __init__(self, **idle):
        self.world = World(parse_scenario({"base": "hgx-h100"}, "test"))
        for part, values in idle.items():
            self.set(part, **values)
        self.before = self.world.snapshot
        self.tally = LoadTally(self.before, Settings().thresholds.busy_percent)
        self.seconds = 0
        self.set("gpu *", utilization_percent=100, sm_clock_mhz=1980, power_w=650)

    def set(self, part, **values):
        self.world.apply(Change(part=part, set=values))
        return self

    def run(self, seconds):
        for _ in range(seconds):
            for gpu in self.world.snapshot.gpus:
                self.tally.add(gpu, 1)
        self.seconds += seconds
        return self

    def report(self, rule, code=0):
        after = self.world.snapshot
        load = self.tally.finish(self.before, after, "train", self.seconds, code)
        return judge(replace(after, load=load), Settings(), [rule])

    def outcome(self, rule):
        report = self.report(rule)
        serious = [f for f in report.findings if f.severity is not Severity.INFO]
        return [(f.severity.value, f.subject.device) for f in serious] or report.statuses[
            rule
        ].value


@pytest.mark.parametrize(
    ("part", "values", "outcome"),
    [
        ("gpu 3", {"ecc_uncorrected": 1}, [("fail", "GPU 3")]),
        ("gpu 3", {"ecc_corrected": 1000}, [("warn", "GPU 3")]),
        ("gpu 3", {"ecc_corrected": 999}, "pass"),
        ("gpu 3", {"rows_remapped_correctable": 1}, "pass"),
        ("gpu 3", {"pcie_replays": 62}, [("warn", "GPU 3")]),
        ("gpu 3", {"pcie_replays": 61}, "pass"),
        ("gpu 3 link 2", {"errors": [["crc", 100]]}, [("warn", "GPU 3")]),
        ("gpu 3 link 2", {"errors": [["crc", 99]]}, "pass"),
        ("gpu 3 link 2", {"errors": [["crc", 6000]]}, [("fail", "GPU 3")]),
        ("gpu 3 link 2", {"errors": [["recovery", 1]]}, [("warn", "GPU 3")]),
        ("gpu 3 link 2", {"errors": [["recovery", 3]]}, [("fail", "GPU 3")]),
        ("nic mlx5_4 port 1", {"errors": [["symbol_error", 120]]}, [("warn", "mlx5_4")]),
        ("nic mlx5_4 port 1", {"errors": [["symbol_error", 119]]}, "pass"),
        ("gpu 3 pci", {"aer_fatal": {"type": "AerCounts", "total": 1}}, [("fail", "GPU 3")]),
        ("gpu 3 pci", {"aer_correctable": {"type": "AerCounts", "total": 5}}, "pass"),
    ],
)
def test_errors_that_grow(part, values, outcome):
    assert Loaded().run(2).set(part, **values).run(2).outcome("load.errors") == outcome


def test_an_old_total_is_no_growth_and_a_reset_hides_none():
    node = Loaded(**{"gpu 3": {"ecc_corrected": 50_000}}).run(2)
    assert node.outcome("load.errors") == "pass"
    node.set("gpu 3", ecc_corrected=0).run(1).set("gpu 3", ecc_corrected=2000).run(1)
    assert "2,000 more" in node.report("load.errors").findings[0].evidence[0].seen


@pytest.mark.parametrize(
    ("part", "times", "outcome"),
    [
        ("gpu 5 link 7", 0, "pass"),
        ("gpu 5 link 7", 1, [("warn", "GPU 5")]),
        ("gpu 5 link 7", 3, [("fail", "GPU 5")]),
        ("gpu 5 link *", 1, "pass"),
    ],
)
def test_an_nvlink_that_drops_and_comes_back(part, times, outcome):
    node = Loaded().run(1)
    for _ in range(times):
        node.set(part, state="down").run(1).set(part, state="up").run(1)
    assert node.outcome("load.flapping") == outcome


def test_a_drop_between_two_samples_shows_in_the_ports_counter():
    node = Loaded().run(1).set("nic mlx5_2 port 1", errors=[["link_downed", 1]])
    assert node.outcome("load.flapping") == [("warn", "mlx5_2")]
    assert node.outcome("load.errors") == "pass"


@pytest.mark.parametrize(
    ("reasons", "seconds", "outcome"),
    [
        (0x20, 4, [("warn", "GPU 1")]),
        (0x20, 3, "pass"),
        (0x20, 40, [("warn", "GPU 1")]),
        (0x88, 19, [("warn", "GPU 1")]),
        (0x88, 20, [("fail", "GPU 1")]),
        (0x04, 40, "pass"),
    ],
)
def test_throttling_counts_by_its_share_of_the_load(reasons, seconds, outcome):
    node = Loaded().set("gpu 1", clock_reasons=reasons).run(seconds)
    assert (
        node.set("gpu 1", clock_reasons=0).run(40 - seconds).outcome("load.throttling") == outcome
    )


def test_clock_reasons_that_cannot_be_read_are_no_pass():
    node = Loaded().set("gpu 1", clock_reasons={"missing": "failed"}).run(3)
    assert node.outcome("load.throttling") == "not-checked"


@pytest.mark.parametrize(
    ("values", "seconds", "outcome"),
    [
        ({"sm_clock_mhz": 1410}, 60, [("warn", "GPU 6")]),
        ({"sm_clock_mhz": 1700}, 60, "pass"),
        ({"sm_clock_mhz": 1410}, 59, "not-applicable"),
        ({"sm_clock_mhz": 1410, "power_w": 730}, 60, "pass"),
        ({"temperature_c": 75}, 60, [("warn", "GPU 6")]),
        ({"temperature_c": 74}, 60, "pass"),
    ],
)
def test_one_gpu_unlike_the_rest(values, seconds, outcome):
    node = Loaded().set("gpu *", temperature_c=60).set("gpu 6", **values)
    assert node.run(seconds).outcome("load.odd-gpu") == outcome


def test_idle_gpus():
    assert Loaded().run(1).outcome("load.idle") == "pass"
    none = Loaded().set("gpu *", utilization_percent=29).run(1)
    assert none.outcome("load.idle") == [("warn", "node")]
    [some] = Loaded().set("gpu 7", utilization_percent=0).run(1).report("load.idle").findings
    assert (some.severity, some.summary) == (Severity.INFO, "GPU 7 was never loaded")
    mig = Loaded().set("gpu *", utilization_percent={"missing": "unsupported"}).run(1)
    assert mig.outcome("load.idle") == "not-checked"


def test_a_state_and_its_onset_are_one_finding():
    def leads(node):
        after = node.run(20).world.snapshot
        load = node.tally.finish(node.before, after, "train", node.seconds, 0)
        findings = judge(replace(after, load=load), Settings()).findings
        return [(f.rule, [each.rule for each in f.related]) for f in findings]

    hot = Loaded().set("gpu 2", clock_reasons=0x20)
    assert leads(hot) == [("load.throttling", ["gpu.thermal-slowdown"])]
    assert leads(Loaded().set("gpu 2 link 1", state="down")) == [("nvlink.down", ["load.flapping"])]
