"""The JSON files of nccl-tests and perftest, and their text as launchers and failures leave it."""

import json

import pytest

from tests.evidence.probes.test_fabric_tools import figures, findings, nccl
from tests.evidence.saved import read_one, unread
from tests.rig.command import check


def nccl_json(busbw=400.0, wrong=0, hosts=("a",), indent=None):
    ranks = 8 * len(hosts)
    half = {"time": 9000.0, "alg_bw": busbw / (2 - 2 / ranks), "bus_bw": busbw, "nwrong": wrong}
    row = {"size": 1 << 31, "type": "float", "redop": "sum", "root": "    -1"}
    devices = [
        {"rank": 8 * n, "hostname": host, "device_info": "NVIDIA H100 80GB HBM3"}
        for n, host in enumerate(hosts)
    ]
    document = {
        "version": 2,
        "args": ["./build/all_reduce_perf", "-g", "8"],
        "env": ["TOKEN=hunter2"],
        "nccl_version": 22703,
        "config": {"nthreads": 1, "ngpus": 8, "maximum_bytes": 1 << 31, "devices": devices},
        "results": [{**row, "out_of_place": half, "in_place": half}],
        "out_of_bounds": {"count": wrong, "okay": "false" if wrong else "true"},
        "errors": [""],
    }
    return json.dumps(document, indent=indent, separators=(",", ":"))


def perftest_json(results, test="RDMA_Write_BW_Test", indent=0):
    info = {"test": test, "Dual_port": "OFF", "Device": "mlx5_3", "Number_of_qps": 2}
    return json.dumps({"test_info": info, "results": results}, indent=indent) + "\n"


def rate(average):
    return {"MsgSize": 65536, "BW_peak": 0.0, "BW_average": average, "MsgRate": 0.381470}


@pytest.mark.parametrize("indent", [None, 2])
def test_nccl_json_is_judged_as_its_text_is(indent):
    assert figures(nccl_json(indent=indent)) == figures(nccl())
    assert not findings(nccl_json(indent=indent))
    assert [f.rule for f in findings(nccl_json(100.0, indent=indent))] == ["nccl.bandwidth"]
    assert [f.rule for f in findings(nccl_json(wrong=3, indent=indent))] == ["probe.wrong-data"]


def test_nccl_json_gives_scaling_and_keeps_its_environment_to_itself(tmp_path):
    (tmp_path / "1.json").write_text(nccl_json())
    (tmp_path / "2.json").write_text(nccl_json(300.0, hosts="ab"))
    report = str(check(tmp_path / "1.json", tmp_path / "2.json").json)
    assert ("75% on 2" in report, "hunter2" in report) == (True, False)


def test_nccl_json_that_is_cut_gives_no_figure():
    assert "cut short" in unread(read_one(nccl_json()[:-60]))[0]


@pytest.mark.parametrize("indent", [None, 0])
@pytest.mark.parametrize("average", [200.0, 23841.86])
def test_perftest_json_is_read_in_either_unit(average, indent):
    [(name, device, _, value)] = figures(perftest_json(rate(average), indent=indent))
    assert (name, device, value) == ("rdma_write", "mlx5_3", pytest.approx(25e9, rel=1e-5))


def test_perftest_json_without_quotes_and_of_latency():
    old = perftest_json(rate(200.0)).replace('"', "").replace("mlx5_3", '"mlx5_3"')
    assert figures(old) == [("rdma_write", "mlx5_3", "", 25e9)]
    timed = perftest_json({"MsgSize": 2, "t_typical": 2.0, "t_avg": 9.0}, "RDMA_Read_Latency_Test")
    assert figures(timed) == [("rdma_read_latency", "mlx5_3", "", 2e-6)]


def test_perftest_json_cut_anywhere_gives_no_wrong_figure():
    whole = perftest_json(rate(200.0))
    for end in range(whole.index("results"), len(whole)):
        assert [value for *_, value in figures(whole[:end])] in ([], [25e9])


@pytest.mark.parametrize("tag", ["[0] ", "[1,0]<stdout>:", "[prterun-a-77@1,0]<stdout>: "])
def test_a_launchers_tag_inside_a_row_is_passed_over(tag):
    lines = [tag + line.replace(" -1 ", f" -1{tag} ") for line in nccl()]
    assert figures(lines) == figures(nccl())
    assert read_one(lines).probes[0].facts["hosts"] == "a"


def test_memory_that_perftest_cannot_register_gets_its_remedy():
    [finding] = findings(["initializing CUDA", "Couldn't allocate MR", "Failed to create MR"])
    assert (finding.severity.value, "nvidia_peermem" in finding.advice) == ("warn", True)
