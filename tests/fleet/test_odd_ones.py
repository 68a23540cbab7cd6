"""Each kind of difference, and the near misses that are none."""

import copy
import time

import pytest

from nodevet.fleet.documents import Digester
from nodevet.fleet.roll import Terms
from nodevet.fleet.summary import summarise
from nodevet.model.probes import Measurement, ProbeRun, Unit
from tests.fleet.reports import FELL_OFF, report, setting

DENIED = {"missing": "denied"}


def summary_of(*documents):
    digester = Digester()
    entries = [digester.digest(each, f"n{n}", "test") for n, each in enumerate(documents)]
    return summarise(entries, Terms(time.time()))


def odd(*documents):
    return [
        (each.aspect, each.value, each.usual, dict(each.nodes))
        for platform in summary_of(*documents).platforms
        for each in platform.oddities
    ]


def with_aspect(document, aspect, parts):
    return {**document, "configuration": {**document["configuration"], aspect: parts}}


@pytest.mark.parametrize(
    ("change", "expected", "part"),
    [
        (setting("driver", version="550.54.15"), ("driver", "550.54.15", "570.86.15"), None),
        (setting("host", bios="0.9"), ("bios", "0.9", "1.0"), None),
        (
            setting("host", memory_total_bytes=1984 << 30),
            ("memory_gib", "1984 GiB", "2048 GiB"),
            None,
        ),
        (setting("gpu 2", vbios="96.00.30"), ("vbios", "96.00.30", "96.00.74.00.01"), "GPU 2"),
        (setting("gpu 2", ecc_enabled=False), ("ecc", "off", "on"), "GPU 2"),
        (setting("gpu 2 slot", acs_redirect=True), ("acs", "on", "off"), "GPU 2"),
        (setting("gpu 2 pci", width=8), ("pcie_link", "Gen5 x8", "Gen5 x16"), "GPU 2"),
        (setting("nic mlx5_1 pci", numa_node=1), ("numa", "1", "0"), "mlx5_1"),
        (
            setting("nic mlx5_1", firmware="28.39"),
            ("nic_firmware", "28.39", "28.41.1000"),
            "mlx5_1",
        ),
        (
            setting("nic mlx5_1 port 1", rate_gbps=200.0),
            ("port_rate", "200 Gb/s", "400 Gb/s"),
            "mlx5_1",
        ),
        (
            setting("gpu 2 link 3", speed_mbps=20000),
            ("nvlink_mbps", "20000 MB/s", "26562 MB/s"),
            "GPU 2",
        ),
        (setting("nvme nvme0", firmware="0.9"), ("nvme_firmware", "0.9", "1.0"), "Simulated drive"),
    ],
)
def test_one_change_is_one_difference(healthy, change, expected, part):
    assert odd(healthy, report(change), healthy) == [(*expected, {"n1": (part,) if part else ()})]


@pytest.mark.parametrize(
    "changes",
    [
        [setting("gpu *", serial="123", temperature_c=70, power_w=650.0, utilization_percent=99)],
        [setting("nic *", guid="1:2:3:4"), setting("host", serial="X", uptime_s=9000.0)],
        [setting("gpu * pci", generation=1)],  # Idle GPUs save power.
        [setting("host", memory_total_bytes=2047 << 30)],
        [setting("nvme nvme0", model="Another maker's", firmware="GDC5")],
        [setting("gpu *", vbios=DENIED, name=DENIED), setting("nic *", firmware=DENIED)],
        [setting("host", product=DENIED), setting("gpu * slot", acs_redirect=DENIED)],
        [setting("gpu 1 link 2", state=DENIED), setting("nic mlx5_1 port 1", state=DENIED)],
        [setting("gpu 3", trouble={"missing": "timed-out"})],
    ],
)
def test_identities_live_readings_and_gaps_are_no_difference(healthy, changes):
    [platform] = summary_of(healthy, report(*changes), healthy).platforms
    assert (len(platform.alike), platform.oddities) == (3, [])


def test_other_wiring(healthy):
    found = odd(healthy, healthy, report(gpus_per_switch=2))
    assert ("nearest_nic", "mlx5_0+mlx5_1 at PIX", "mlx5_0 at PIX", {"n2": ("GPU 0",)}) in found


def test_a_lost_gpu_renumbers_the_rest_and_is_still_one_difference(healthy):
    short = report({"part": "gpu 1", "remove": True}, setting("gpu 6", vbios="96.00.30"))
    assert [each[:3] for each in odd(healthy, healthy, short)] == [
        ("gpus", "7", "8"),
        ("vbios", "96.00.30", "96.00.74.00.01"),
    ]


def test_adapters_under_other_names_are_still_compared(healthy):
    same, older = ({"ibp24s0": version} for version in ("28.41.1000", "28.39"))
    assert odd(healthy, healthy, with_aspect(healthy, "nic_firmware", same)) == []
    [found] = odd(healthy, healthy, with_aspect(healthy, "nic_firmware", older))
    assert found == ("nic_firmware", "28.39", "28.41.1000", {"n2": ("ibp24s0",)})


def test_platforms_are_not_compared_with_each_other(healthy):
    others = report(base="dgx-a100", driver="535.1"), report(product="Other", driver="550.1")
    summary = summary_of(healthy, healthy, *others)
    assert ([len(each.nodes) for each in summary.platforms], summary.odd) == ([2, 1, 1], set())


def test_the_minority_comes_first_and_of_equals_the_older_is_odd(healthy):
    old = with_aspect(healthy, "driver", {"host": "570.9.1"})
    rare = with_aspect(healthy, "made_by_a_newer_release", {"host": "b"})
    usual = with_aspect(old, "made_by_a_newer_release", {"host": "a"})
    assert [(each[0], list(each[3])) for each in odd(usual, usual, healthy, rare)] == [
        ("made_by_a_newer_release", ["n3"]),
        ("driver", ["n0", "n1"]),
    ]


def test_an_older_release_is_compared_by_its_inventory(healthy):
    older = report(driver="550.54.15")
    del older["configuration"]
    assert odd(healthy, healthy, older) == [("driver", "550.54.15", "570.86.15", {"n2": ()})]


@pytest.fixture(scope="module")
def probed():
    measured = (Measurement(name="copy", value=50e9, device=f"GPU {n}") for n in range(2))
    document = report(probes=[ProbeRun(probe="gpu", tool="test", measurements=tuple(measured))])

    def make(value, **keys):
        own = copy.deepcopy(document)
        for each in own["probes"][0]["measurements"]:
            each |= keys
        own["probes"][0]["measurements"][1]["value"] = value
        return own

    return make


def test_a_slow_probe_result_names_its_part(probed):
    found = odd(probed(50e9), probed(51e9), probed(44e9), probed(49.9e9))
    assert [(each[:2], each[3]) for each in found] == [
        (("probe.copy", "44.0 GB/s"), {"n2": ("GPU 1",)})
    ]


def test_probe_results_that_are_not_odd(probed):
    usual = probed(50e9)
    assert odd(usual, usual, probed(46e9), probed(None)) == []
    assert odd(usual, probed(20e9)) == []
    assert odd(usual, usual, usual, probed(20e9, setup={"size": "4 KiB"})) == []
    assert odd(*(probed(figure * 1e9) for figure in (30, 35, 40, 45, 50))) == []


def test_a_longer_time_is_the_worse_one(probed):
    times = (probed(value, unit=Unit.SECONDS.value) for value in (50e9, 50e9, 50e9, 90e9, 10e9))
    assert [list(each[3]) for each in odd(*times)] == [["n3"]]


def test_the_contracts_plain_measurements_are_compared(healthy):
    speeds = (healthy | {"measurements": {"first_read": each}} for each in (6e9, 6e9, 5e9, 2e9))
    assert odd(*speeds) == [("probe.first_read", "2.00 GB/s", "5.50 GB/s", {"n3": ()})]


@pytest.fixture(scope="module")
def tray():
    def make(cluster, clique):
        fabric = {"type": "Fabric", "state": "completed", "cluster": cluster * 32, "clique": clique}
        return report(setting("gpu *", fabric=fabric), base="gb200")

    return make


def test_racks_and_partitions_are_no_drift_but_a_stray_tray_is(tray):
    racks = [tray("a", 1)] * 18 + [tray("b", 1)] * 12 + [tray("b", 2)] * 6
    assert odd(*racks) == []
    assert odd(*racks, tray("a", 7), tray("c", 1)) == [
        ("nvlink_domain", "7", "1 in its domain", {"n36": ()}),
        ("nvlink_domain", "cccccccc alone", "share one", {"n37": ()}),
    ]


def test_nodes_that_are_each_their_own_domain_are_alike(tray):
    assert odd(*(tray(cluster, 1) for cluster in "abc")) == []


def test_findings_fold_across_parts_and_figures_but_not_across_xids():
    def xid(gpu, code):
        return report({"part": f"gpu {gpu}", "log": FELL_OFF.replace("79", code)})

    limits = (report(setting(f"gpu {n}", power_limit_w=300.0 + n)) for n in range(2))
    summary = summary_of(xid(1, "79"), xid(5, "79"), xid(1, "48"), *limits)
    assert [(each.example.summary[:6], each.nodes) for each in summary.findings] == [
        ("Xid 79", ["n0", "n1"]),
        ("Xid 48", ["n2"]),
        ("the po", ["n3", "n4"]),
    ]
