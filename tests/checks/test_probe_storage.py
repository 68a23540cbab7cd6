"""The io rules, on simulated nodes with given figures."""

import pytest
from msgspec.structs import replace

from nodevet.checks.all_rules import CHECKS
from nodevet.checks.engine import judge
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.rules.settings import Settings


def judged(node, *runs):
    rules = [rule for rule in CHECKS if rule.startswith("io.")]
    report = judge(replace(node.world.snapshot, probes=runs), Settings(), rules)
    assert "crashed" not in str(report.not_checked)
    return report


def found(report):
    return [(each.rule, each.severity.value, each.subject.device) for each in report.findings]


def drives(node, *numbers):
    return {"drives": " ".join(node.world.snapshot.nvme[n].pci for n in numbers)}


def storage(gbs, **facts):
    figures = tuple(
        Measurement(name=n, value=gbs * 1e9) for n in ("first_read", "checkpoint_write")
    )
    return ProbeRun(probe="storage", tool="x", source="/raid", measurements=figures, facts=facts)


@pytest.fixture
def node(rig):
    """The system's drive is nvme0, and nvme1 to nvme8 each share a switch with a GPU."""
    return rig("hgx-h100-gds")


@pytest.mark.parametrize("gbs", [0.05, 1.7, 7.0])
def test_a_drive_on_a_sound_link_passes_however_modest(node, gbs):
    report = judged(node, storage(gbs, **drives(node, 2)))
    assert (found(report), report.statuses["io.link-bound"].value) == ([], "pass")


def test_a_narrow_link_is_named_only_when_it_is_the_limit(node):
    node.set("nvme nvme2 pci", width=1)
    report = judged(node, storage(1.7, **drives(node, 2)))
    assert found(report) == [("io.link-bound", "warn", "nvme2")]
    assert "Gen4 x1" in str(report.findings[0].evidence)
    assert found(judged(node, storage(0.9, **drives(node, 2)))) == []


def test_the_one_drive_that_holds_a_stripe_back_is_blamed(node):
    node.set("nvme nvme3 pci", generation=2)
    report = judged(node, storage(6.8, **drives(node, 1, 2, 3, 4)))
    assert found(report) == [("io.link-bound", "warn", "nvme3")]


def test_a_switchs_narrow_uplink_is_blamed_and_not_the_drive(node):
    node.set("nvme nvme1 uplink", width=1)
    [(rule, severity, part)] = found(judged(node, storage(3.4, **drives(node, 1))))
    assert (rule, severity, part.rpartition(" ")[0]) == ("io.link-bound", "warn", "PCIe switch")


def test_a_slot_that_is_slower_by_design_only_informs(node):
    node.set("nvme nvme2 slot", max_generation=3, generation=3).set("nvme nvme2 pci", generation=3)
    report = judged(node, storage(3.4, **drives(node, 2)))
    assert found(report) == [("io.link-bound", "info", "nvme2")]


def test_a_read_faster_than_the_link_came_from_a_cache(node):
    report = judged(node, storage(12, need_read="1e9", **drives(node, 2)))
    assert found(report) == [("io.cached", "info", "/raid")]
    assert report.statuses["io.needed-rate"].value == "not-checked"


@pytest.mark.parametrize("need", ["need_read", "need_write"])
def test_the_needed_rate(node, need):
    assert found(judged(node, storage(1.9, **{need: "2e9"}))) == [
        ("io.needed-rate", "warn", "/raid")
    ]
    assert judged(node, storage(2, **{need: "2e9"})).statuses["io.needed-rate"].value == "pass"


def gdsio(node, facts, **rates):
    """Direct and bounce-buffer GB/s, which are 6 and 5 for a GPU that is not named."""
    figures = tuple(
        Measurement(name=name, value=gbs * 1e9, device=gpu.label, pci=gpu.pci)
        for gpu in node.world.snapshot.gpus
        for name, gbs in zip(
            ("gds_read", "bounce_read"), rates.get(f"gpu{gpu.index}", (6, 5)), strict=True
        )
    )
    return ProbeRun(probe="gds", tool="gdsio", measurements=figures, facts=facts)


def test_slow_direct_reads_warn_only_beside_the_drive(node):
    near = drives(node, 1)
    assert found(judged(node, gdsio(node, near, gpu0=(3, 5)))) == [("io.gds-gain", "warn", "GPU 0")]
    assert found(judged(node, gdsio(node, near, gpu7=(3, 5)))) == [("io.gds-gain", "info", "GPU 7")]
    assert found(judged(node, gdsio(node, near, gpu0=(4.1, 5)))) == []


def test_a_gpu_that_is_slow_both_ways_has_its_narrow_hop_named(node):
    run = gdsio(node, {}, gpu5=(3, 3))
    assert found(judged(node, run)) == [("io.gds-slow-gpu", "info", "GPU 5")]
    report = judged(node.set("gpu 5 uplink", width=1), run)
    assert found(report) == [("io.gds-slow-gpu", "warn", "GPU 5")]
    assert "Gen5 x1" in str(report.findings[0].evidence)
    assert found(judged(node, gdsio(node, {}, gpu5=(4.9, 4.1)))) == []


def test_the_nearest_gpu_has_no_excuse(node):
    report = judged(node, gdsio(node, drives(node, 1), gpu0=(3, 3)))
    assert found(report) == [("io.gds-slow-gpu", "warn", "GPU 0")]
