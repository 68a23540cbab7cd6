import math
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.model.findings import NotChecked, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.metrics import HOST, METRICS, Series, gpu_key, samples_of
from nodevet.model.reading import Missing, Why
from nodevet.report.as_metrics import as_metrics
from nodevet.report.as_metrics_names import NAMES
from nodevet.report.as_metrics_state import AgentState, Deliveries, Published
from nodevet.rules.settings import Settings
from tests.agent.tell.tools import HOSTILE, Scrape, incident

NOW = 1e9
REFERENCE = Path(__file__).parents[2] / "docs/reference/metrics.md"
DENIED = Missing(Why.DENIED, "no")


def publish(node, **fields):
    snapshot = snapshot_of(node.world, NOW)
    report = judge(snapshot, Settings())
    return replace(Published(time=NOW, monotonic=100, snapshot=snapshot, report=report), **fields)


def render(published, oldest=90, **options):
    return Scrape(as_metrics(published, oldest=oldest, **options).decode())


def with_gpus(published, *gpus):
    return replace(published, snapshot=replace(published.snapshot, gpus=gpus))


@pytest.fixture
def everything(node):
    """Renders a node that has every metric, and outside text in its labels."""
    node.xid(3, 79).set("gpu 0", fan_percent=40, name=HOSTILE)
    node.log("gpu 0", "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 1 egress")
    state = AgentState(poll_s=0.002)
    published = publish(node, state=state, incidents=[incident()])
    samples = samples_of(published.snapshot)
    absent = METRICS.keys() - {series.metric for series in samples}
    samples |= {Series(metric, HOST, HOSTILE): 1 for metric in absent}
    report = replace(published.report, not_checked=(NotChecked(rule="pcie.acs", reason="root"),))
    published = replace(published, samples=samples, report=report)
    return lambda **more: render(published, deliveries={"webhook": Deliveries()}, **more)


def test_readings_are_in_base_units(node):
    node.set("gpu 2", sm_clock_mhz=1410, utilization_percent=57, power_w=312.5, clock_reasons=0x80)
    node.set("gpu 2 link 17", state="down")
    published = publish(node)
    scrape, gpu = render(published), {"gpu": "2", "UUID": published.snapshot.gpus[2].uuid}
    assert scrape.value("nodevet_gpu_sm_clock_hertz", **gpu) == 1.41e9
    assert scrape.value("nodevet_gpu_utilization_ratio", **gpu) == 0.57
    assert scrape.value("nodevet_gpu_power_watts", **gpu) == 312.5
    assert scrape.value("nodevet_gpu_slowdown", reason="power-brake", **gpu) == 1
    assert scrape.value("nodevet_gpu_slowdown", reason="thermal", **gpu) == 0
    assert [s.value for s in scrape.find("nodevet_nvlink_up", **gpu)] == [1] * 17 + [0]
    assert scrape.value("nodevet_nvlink_errors_total", link="3", kind="replay", **gpu) == 0
    assert scrape.value("nodevet_ib_port_rate_bytes_per_second", device="mlx5_0", port="1") == 5e10
    assert "DCGM" not in scrape.text


def test_verdict_findings_and_incidents(node):
    healthy = render(publish(node))
    assert healthy.value("nodevet_verdict", verdict="pass") == 1
    assert healthy.value("nodevet_findings", severity="fail") == 0
    assert healthy.value("nodevet_incidents_open", severity="fail") == 0

    published = publish(node.set("gpu 3", remap_failed=True))
    uuid = published.snapshot.gpus[3].uuid
    opened = incident(12, part=uuid, finding=published.report.findings[0])
    scrape = render(replace(published, incidents=[opened, incident(5, closed=NOW)]))
    verdicts = {s.labels["verdict"]: s.value for s in scrape.find("nodevet_verdict")}
    assert verdicts == {"pass": 0, "warn": 0, "unknown": 0, "fail": 1}
    labels = {"rule": "gpu.remap-failed", "gpu": "3", "UUID": uuid, "action": "replace-gpu"}
    assert scrape.value("nodevet_finding", **labels) == 1
    assert scrape.value("nodevet_incidents_open", severity="fail") == 1
    assert scrape.value("nodevet_incident_opened_timestamp_seconds", incident="12", **labels) == NOW
    driverless = render(with_gpus(replace(published, incidents=[opened])))
    name = "nodevet_incident_opened_timestamp_seconds"
    assert driverless.find(name) == scrape.find(name)


def test_xids_are_counted_by_gpu_and_code(node):
    node.xid(1, 13, ago=900, repeat=3).xid(1, 31, ago=500).xid(1, 13, ago=60).xid(2, 43)
    scrape = render(publish(node), dcgm_names=True)
    found = scrape.find("nodevet_gpu_xids_total")
    counts = {(s.labels["gpu"], s.labels["code"]): s.value for s in found}
    assert counts == {("1", "13"): 4, ("1", "31"): 1, ("2", "43"): 1}
    last = scrape.value("nodevet_gpu_xid_last_timestamp_seconds", gpu="1", code="13")
    assert last == pytest.approx(NOW - 60, abs=1)
    assert [s.value for s in scrape.find("DCGM_FI_DEV_XID_ERRORS")] == [0, 13, 43, 0, 0, 0, 0, 0]


def test_what_was_not_read_is_absent_and_named(node):
    published = publish(node)
    gpu = replace(published.snapshot.gpus[0], temperature_c=DENIED, memory_used_bytes=DENIED)
    snapshot = replace(published.snapshot, gpus=(gpu,), log=DENIED)
    published = replace(published, snapshot=snapshot, report=judge(snapshot, Settings()))
    scrape = render(published, dcgm_names=True)
    names = {sample.name for sample in scrape.samples}
    assert {"nodevet_gpu_power_watts", "DCGM_FI_DEV_FB_TOTAL"} <= names
    unread = {f"DCGM_FI_DEV_{name}" for name in ("GPU_TEMP", "FB_FREE", "XID_ERRORS")}
    assert names.isdisjoint({"nodevet_gpu_temperature_celsius", *unread})
    rules = {sample.labels["rule"] for sample in scrape.find("nodevet_rule_not_checked")}
    assert rules == {gap.rule for gap in published.report.not_checked} != set()


@pytest.mark.parametrize("how", ["stale", "lost"])
def test_a_silent_gpu_is_down_and_has_no_readings(node, how):
    published = publish(node)
    first, second, *_ = published.snapshot.gpus
    published = replace(published, samples=samples_of(published.snapshot))
    if how == "stale":
        published = replace(published, read_at={gpu_key(first): 90, gpu_key(second): 89})
    else:
        published = with_gpus(published, first, replace(second, trouble=Missing(Why.LOST, "gone")))
    scrape = render(published, dcgm_names=True)
    left = {s.name for s in scrape.samples if s.labels.get("gpu") == "1"}
    assert left == {"nodevet_gpu_up", "nodevet_gpu_info", "DCGM_FI_DEV_XID_ERRORS"}
    assert [scrape.value("nodevet_gpu_up", gpu=gpu) for gpu in "01"] == [1, 0]


def test_a_stalled_loop_claims_nothing_of_the_node(node):
    scrape = render(publish(node), oldest=101, dcgm_names=True)
    assert {sample.name: sample.value for sample in scrape.samples} == {
        "nodevet_agent_info": 1,
        "nodevet_agent_polling": 0,
        "nodevet_agent_last_poll_timestamp_seconds": NOW,
    }


def test_a_paused_agent_gives_its_state_and_no_verdict(node):
    scrape = render(publish(node, state=AgentState(paused=True, store_trouble="disk full")))
    assert scrape.value("nodevet_agent_paused") == scrape.value("nodevet_agent_store_failing") == 1
    assert {sample.name.split("_")[1] for sample in scrape.samples} == {"agent", "incidents"}


def test_only_a_simulated_node_is_marked(node):
    published = publish(node)
    assert {s.labels.get("simulated") for s in render(published).samples} == {"true"}
    real = replace(published, snapshot=replace(published.snapshot, simulated=False))
    assert "simulated" not in render(real).text


def test_dcgm_names_units_and_labels(node):
    node.set("gpu 5", memory_used_bytes=3 << 30, memory_total_bytes=80 << 30, sm_clock_mhz=1410)
    published = publish(node.set("gpu 5", utilization_percent=57, pcie_replays=9))
    scrape, snapshot = render(published, dcgm_names=True), published.snapshot
    expected = {"FB_USED": 3072, "FB_FREE": 78848, "SM_CLOCK": 1410, "GPU_UTIL": 57}
    for name, value in {**expected, "PCIE_REPLAY_COUNTER": 9}.items():
        assert scrape.value(f"DCGM_FI_DEV_{name}", gpu="5") == value
    assert scrape.find("DCGM_FI_DEV_GPU_TEMP", gpu="5")[0].labels == {
        "gpu": "5",
        "UUID": snapshot.gpus[5].uuid,
        "pci_bus_id": "0000" + node.address(5).upper(),
        "device": "nvidia5",
        "modelName": snapshot.gpus[5].name,
        "Hostname": snapshot.hostname,
        "hostname": snapshot.hostname,
        "DCGM_FI_DRIVER_VERSION": snapshot.driver.version,
        "simulated": "true",
    }


def test_no_series_is_repeated(node):
    published = with_gpus(publish(node), Gpu(temperature_c=30), Gpu(temperature_c=31))
    twice = replace(published.report, findings=(incident().finding,) * 2)
    samples = render(replace(published, report=twice), dcgm_names=True).samples
    series = [(sample.name, *sorted(sample.labels.items())) for sample in samples]
    assert len(series) == len(set(series))


def test_outside_text_stays_inside_its_label(node):
    published = with_gpus(publish(node, report=None))
    published = replace(published, snapshot=replace(published.snapshot, nics=()))

    def with_device(name):
        finding = replace(incident().finding, subject=Subject(name))
        return render(replace(published, incidents=[incident(finding=finding)]))

    expected = [sample.name for sample in with_device("plain").samples]

    @given(st.lists(st.sampled_from([*'"\\\n\r{},=# n\udc80\u2028', "x" * 200]), min_size=1))
    def check(pieces):
        scrape = with_device("".join(pieces))
        assert [sample.name for sample in scrape.samples] == expected
        [sample] = scrape.find("nodevet_incident_opened_timestamp_seconds", rule="gpu.lost")
        assert sample.labels["device"].isprintable()
        assert len(sample.labels["device"]) <= 128
        assert math.isclose(sample.value, NOW)

    check()


def test_each_recorded_metric_has_a_name_of_its_kind():
    kinds = {key: "counter" if n.name.endswith("_total") else "gauge" for key, n in NAMES.items()}
    assert kinds == {key: metric.kind for key, metric in METRICS.items()}


def test_the_reference_lists_exactly_the_names_that_are_served(everything):
    names = {sample.name for sample in everything(dcgm_names=True).samples}
    assert names == set(re.findall(r"(?m)^\| `((?:nodevet|DCGM)_\w+)`", REFERENCE.read_text()))


@pytest.mark.system
def test_promtool_finds_nothing_wrong(everything):
    command, text = ["promtool", "check", "metrics"], everything().text
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
