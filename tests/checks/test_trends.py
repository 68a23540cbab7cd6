"""The rules over time, on histories made from simulated nodes minute by minute."""

from itertools import pairwise

import pytest

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.model.findings import Severity, Status
from nodevet.model.history import Bucket, History
from nodevet.model.metrics import METRICS, device_labels, samples_of
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import Change, load_scenario
from nodevet.sim.world import World

NOW, MINUTES, STEPS = 1_800_000_000.0, 12, 6
GB = 10**9


class Watched:
    """A node whose every series has stood at its present value, unless a test says otherwise."""

    def __init__(self, *changes):
        world = World(load_scenario("hgx-h100"))
        for part, values in changes:
            world.apply(Change(part=part, set=values))
        self.snapshot = snapshot_of(world, NOW)
        self.keys = {label: key for key, label in device_labels(self.snapshot).items()}
        samples = samples_of(self.snapshot).items()
        self.values = {s: [v] * MINUTES * STEPS for s, v in samples if METRICS[s.metric].trend}

    def move(self, metric, value_at, device=None, part=None):
        """`value_at` takes the number of the sample, of which there is one every ten seconds."""
        for series in self.values:
            chosen = device is None or series.device == self.keys[device]
            if series.metric == metric and chosen and part in (None, series.part):
                self.values[series] = [value_at(n) for n in range(MINUTES * STEPS)]
        return self

    def busy(self):
        return self.move("gpu.utilization_percent", lambda n: 100)

    def judge(self):
        history = History(buckets={series: buckets(each) for series, each in self.values.items()})
        return judge(self.snapshot, Settings(), history=history)

    def problems(self):
        serious = (f for f in self.judge().findings if f.severity is not Severity.INFO)
        return [(f.rule, f.severity.value, f.subject.device) for f in serious]


def buckets(values):
    found = []
    for minute in range(MINUTES):
        own = values[minute * STEPS : (minute + 1) * STEPS]
        steps = [
            b - a for a, b in pairwise(values[max(minute * STEPS - 1, 0) : (minute + 1) * STEPS])
        ]
        rise, falls = sum(s for s in steps if s > 0), sum(s < 0 for s in steps)
        start = NOW - (MINUTES - minute) * 60
        found.append(
            Bucket(start, min(own), sum(own) / STEPS, max(own), own[-1], rise, falls, STEPS)
        )
    return tuple(found)


def down_at(*samples):
    return lambda n: int(n not in samples)


FAULTS = [
    ("ib.active", "mlx5_2", "", down_at(10), "ib.flapping", "warn"),
    ("ib.active", "mlx5_2", "", down_at(10, 20, 30), "ib.flapping", "fail"),
    ("ib.errors", "mlx5_2", "link_downed", lambda n: n // 20, "ib.flapping", "fail"),
    ("ib.errors", "mlx5_2", "symbol_error", lambda n: n * 2, "ib.error-rate", "warn"),
    ("ib.errors", "mlx5_2", "link_error_recovery", lambda n: n // 60, "ib.error-rate", "warn"),
    ("nvlink.up", "GPU 3", "7", down_at(10), "nvlink.flapping", "warn"),
    ("nvlink.up", "GPU 3", "7", down_at(10, 20, 30), "nvlink.flapping", "fail"),
    ("nvlink.errors", "GPU 3", "7:crc", lambda n: n * 2, "nvlink.error-rate", "warn"),
    ("nvlink.errors", "GPU 3", "7:crc", lambda n: n * 1000, "nvlink.error-rate", "fail"),
    ("nvlink.errors", "GPU 3", "7:recovery", lambda n: n // 20, "nvlink.error-rate", "fail"),
    ("gpu.pcie_replays", "GPU 3", "", lambda n: n * 6, "pcie.replay-rate", "warn"),
    ("gpu.ecc_corrected", "GPU 3", "", lambda n: n * 20, "gpu.ecc-growth", "warn"),
    ("gpu.slowdown", "GPU 3", "thermal", lambda n: n % 2, "gpu.throttling", "warn"),
    ("gpu.slowdown", "GPU 3", "power-brake", lambda n: n < 70, "gpu.throttling", "fail"),
    ("gpu.temperature_c", "GPU 3", "", lambda n: 50, "gpu.hotter", "warn"),
    ("gpu.sm_clock_mhz", "GPU 3", "", lambda n: 250, "gpu.slower", "warn"),
]
NEAR_MISSES = [
    ("ib.errors", "mlx5_2", "link_downed", lambda n: 9 * (n < 30), "ib.flapping"),
    ("ib.errors", "mlx5_2", "symbol_error", lambda n: n, "ib.error-rate"),
    ("nvlink.up", "GPU 3", None, down_at(10), "nvlink.flapping"),
    ("nvlink.errors", "GPU 3", "7:crc", lambda n: (2**32 - 30 + n) % 2**32, "nvlink.error-rate"),
    ("gpu.pcie_replays", "GPU 3", "", lambda n: 170 * (n > 50), "pcie.replay-rate"),
    ("gpu.pcie_replays", "GPU 3", "", lambda n: n * 5, "pcie.replay-rate"),
    ("gpu.ecc_corrected", "GPU 3", "", lambda n: 50_000 + n, "gpu.ecc-growth"),
    ("gpu.slowdown", "GPU 3", "power-cap", lambda n: 1, "gpu.throttling"),
    ("gpu.slowdown", "GPU 3", "hardware", lambda n: n == 60, "gpu.throttling"),
    ("gpu.temperature_c", "GPU 3", "", lambda n: 44, "gpu.hotter"),
    ("gpu.sm_clock_mhz", "GPU 3", "", lambda n: 320, "gpu.slower"),
]


@pytest.mark.parametrize(("metric", "device", "part", "value_at", "rule", "severity"), FAULTS)
def test_a_trend_names_its_part(metric, device, part, value_at, rule, severity):
    assert Watched().busy().move(metric, value_at, device, part).problems() == [
        (rule, severity, device)
    ]


@pytest.mark.parametrize(("metric", "device", "part", "value_at", "rule"), NEAR_MISSES)
def test_a_near_miss_passes(metric, device, part, value_at, rule):
    report = Watched().busy().move(metric, value_at, device, part).judge()
    assert (report.verdict.value, report.statuses[rule]) == ("pass", Status.PASS)


def test_without_history_these_rules_are_not_checked():
    statuses = judge(Watched().snapshot, Settings()).statuses
    assert {statuses[rule] for *_, rule, _ in FAULTS} == {Status.NOT_CHECKED}


def test_a_hotter_gpu_with_more_to_do_is_no_fault():
    node = Watched().busy().move("gpu.temperature_c", lambda n: 70, "GPU 3")
    assert node.move("gpu.power_w", lambda n: 600, "GPU 3").problems() == []
    assert (
        node.move("gpu.power_w", lambda n: 600)
        .move("gpu.utilization_percent", lambda n: 0)
        .problems()
        == []
    )


def test_an_old_total_passes_once_it_has_stood_still_unless_it_has_stuck():
    assert Watched(("nic mlx5_2 port 1", {"errors": {"symbol_error": 5000}})).problems() == []
    stuck = Watched(("nic mlx5_2 port 1", {"errors": {"symbol_error": 65535}}))
    assert stuck.problems() == [("ib.errors", "warn", "mlx5_2")]


def test_one_idle_nvlink_among_busy_ones_warns():
    node = Watched().move("nvlink.sent_bytes", lambda n: n * 50 * GB)
    assert node.judge().statuses["nvlink.imbalance"] is Status.PASS
    assert node.move("nvlink.sent_bytes", lambda n: n * GB, "GPU 3", "7").problems() == [
        ("nvlink.imbalance", "warn", "GPU 3")
    ]


def test_one_idle_rail_warns_only_when_every_gpu_is_busy():
    node = (
        Watched()
        .move("ib.sent_bytes", lambda n: n * 50 * GB)
        .move("ib.sent_bytes", lambda n: 0, "mlx5_2")
    )
    assert node.problems() == []
    assert node.busy().problems() == [("ib.imbalance", "warn", "mlx5_2")]


def test_congestion_warns_only_where_one_port_waits_more_than_the_rest():
    node = (
        Watched()
        .move("ib.sent_bytes", lambda n: n * 50 * GB)
        .move("ib.transmit_wait", lambda n: n * 10**8)
    )
    assert node.judge().statuses["ib.congestion"] is Status.PASS
    node.move("ib.transmit_wait", lambda n: n * 2 * 10**9, "mlx5_2")
    assert node.problems() == [("ib.congestion", "warn", "mlx5_2")]


def test_a_growing_counter_and_its_total_are_one_finding():
    node = Watched(("nic mlx5_2 port 1", {"errors": {"symbol_error": 5000}}))
    node.move("ib.errors", lambda n: n * 70, "mlx5_2", "symbol_error")
    assert node.problems() == [("ib.error-rate", "warn", "mlx5_2")]
