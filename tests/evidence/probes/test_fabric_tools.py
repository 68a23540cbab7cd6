"""Saved output of nvbandwidth, p2pBandwidthLatencyTest, nccl-tests and perftest."""

import json

import pytest

from nodevet.checks.engine import judge
from nodevet.model.probes import Mishap
from nodevet.rules.settings import Settings
from tests.corpus import cases
from tests.evidence.saved import read_one
from tests.rig.command import check

MAIN = {
    "ib_write_bw": "rdma_write",
    "nccl-tests all_reduce_perf": "all_reduce_busbw",
    "nvbandwidth": "host_to_device",
    "p2pBandwidthLatencyTest": "peer_to_peer",
}
NVBANDWIDTH = """\
nvbandwidth Version: v0.7
Device 0: NVIDIA A40 (00000000:17:00)
Device 1: NVIDIA A40 (00000000:ca:00)

Running device_to_device_memcpy_read_ce.
memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)
           0         1
 0       N/A     21.50
 1     22.75       N/A

SUM device_to_device_memcpy_read_ce 44.25
"""
P2P = """\
Device: 0, NVIDIA A40, pciBusID: 17, pciDeviceID: 0, pciDomainID:0
Device: 1, NVIDIA A40, pciBusID: ca, pciDeviceID: 0, pciDomainID:0
Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)
   D\\D     0      1
     0 640.10  22.75
     1  21.50 641.20
"""


def nccl(busbw=400, hosts=("a",), size=1 << 31):
    ranks = [
        f"#  Rank {8 * n + gpu} Group 0 Pid 9 on {host} device {gpu} [0x1{gpu}] H100 80GB HBM3"
        for n, host in enumerate(hosts)
        for gpu in range(8)
    ]
    half = f"9000 {busbw / (2 - 2 / len(ranks)):.2f} {busbw:.2f} 0"
    return [
        f"# nThread 1 nGpus 1 minBytes 8 maxBytes {size} step: 2(factor)",
        *ranks,
        "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
        f"  {size} {size // 4} float sum -1 {half} {half}",
    ]


def perftest(heading, row, title="RDMA_Write BW", device="mlx5_0"):
    settings = f" Dual-port       : OFF\t\tDevice         : {device}"
    return [f"   {title} Test", settings, f" #bytes #iterations {heading}", f" {row}"]


def figures(*files):
    runs = read_one(*files).probes
    return [(m.name, m.device, m.peer, m.value) for run in runs for m in run.measurements]


def findings(*files):
    return judge(read_one(*files), Settings()).findings


def problems(*files):
    return [(each.rule, each.severity.value, each.subject.device) for each in findings(*files)]


@pytest.mark.parametrize(
    "case", [each for tool in ("ib_", "nccl", "nvb", "p2p") for each in cases(f"probes/{tool}*")]
)
def test_the_corpus(case):
    result, expected = check(case.input), case.expected
    assert (result.verdict == "fail") == expected.get("node_fault", False)
    if expected["figure"] is None:
        assert result.problems
        assert not result.json.get("measurements")
    else:
        due = expected["figure"] * {"GB/s": 1e9, "Gb/sec": 1e9 / 8}[expected["unit"]]
        assert result.json["measurements"][MAIN[expected["tool"]]] == pytest.approx(due)
        assert result.verdict == "pass"


@pytest.mark.parametrize("text", [NVBANDWIDTH, P2P])
def test_a_pair_runs_from_the_sender_to_the_receiver(text):
    [run] = read_one(text).probes
    assert {(m.name, m.pci, m.peer, m.value) for m in run.measurements} == {
        ("peer_to_peer", "0000:17:00.0", "GPU 1", 22.75e9),
        ("peer_to_peer", "0000:ca:00.0", "GPU 0", 21.5e9),
    }
    assert run.facts["gpu_name"] == "NVIDIA A40"
    assert len(read_one(text * 2).probes) == 2


@pytest.mark.parametrize(
    "text",
    [
        NVBANDWIDTH,
        P2P,
        "\n".join(nccl()[:1] + nccl()[-2:]),
        "\n".join(perftest("BW peak[Gb/sec] BW average[Gb/sec]", "65536 10 0.00 392.25")),
    ],
)
def test_output_cut_anywhere_gives_no_other_figure(text):
    whole = {value for *_, value in figures(text)}
    assert whole
    for end in range(1, len(text)):
        assert {value for *_, value in figures(text[:end])} <= whole


def test_nvbandwidth_json_with_devices_and_a_failed_comparison():
    table = {"name": "device_to_device_memcpy_write_ce", "bandwidth_matrix": [["N/A", "48.5"]]}
    broken = {"name": "all_to_host_memcpy_ce", "error": "Invalid value when checking the pattern"}
    devices = ["0: NVIDIA A40 (00000000:17:00): (n1)"]
    text = json.dumps({"nvbandwidth": {"GPU Device list": devices, "testcases": [table, broken]}})
    [run] = read_one(f"$ nvbandwidth -j\n{text}\n").probes
    assert [(m.name, m.pci, m.value) for m in run.measurements] == [
        ("peer_to_peer", "0000:17:00.0", 48.5e9)
    ]
    assert [error.kind for error in run.errors] == [Mishap.WRONG_DATA]
    assert "cut short" in read_one(text[:-20]).inputs[0].incomplete


@pytest.mark.parametrize(
    ("program", "row"),
    [
        ("all_reduce", "float sum 12646 70.00 122.50 2e-07 12641 70.00 122.00 2e-07"),
        ("all_gather", "float 900.1 140.00 122.50 0e+00 900.1 140.00 122.00 0e+00"),
        ("broadcast", "half 0 900.1 122.50 122.50 0e+00 900.1 122.00 122.00 0e+00"),
        ("alltoall", "float none -1 900.1 140.00 122.50 0 900.1 140.00 122.00 N/A"),
        ("reduce", "int8 sum 3 9.1 122.50 122.50 0 9.1 122.00 122.00 0  2025-01-02 03:04:05"),
        ("all_reduce", "float sum -1" + " 9.1 70.00 122.50 0 9.00 9.20 9.20 1.00" * 2),
        ("all_reduce", "float sum -1n1:7:7 [0] NCCL INFO Launch\n" + " 9.1 70.00 122.50 0" * 2),
    ],
)
def test_each_layout_of_nccl_tests(program, row):
    text = f"$ ./{program}_perf -g 8\n# size count type time algbw busbw\n 1073741824 1024 {row}\n"
    assert figures(text) == [(f"{program}_busbw", "", "", 122.5e9)]
    assert problems(text) == []


@pytest.mark.parametrize(
    ("ending", "rule"),
    [
        ("# Out of bounds values : 2 FAILED", "probe.wrong-data"),
        (
            "a: Test CUDA failure x.cu:1 'uncorrectable ECC error encountered'",
            "probe.device-failed",
        ),
        ("a: Test CUDA failure x.cu:1 'out of memory'", "probe.completed"),
    ],
)
def test_only_the_hardwares_errors_blame_it(ending, rule):
    assert [each.rule for each in findings([*nccl(), ending])] == [rule]


def test_a_small_all_reduce_is_not_held_against_the_links():
    assert problems(nccl(100)) == [("nccl.bandwidth", "warn", "node")]
    assert problems(nccl(100, size=1 << 24)) == []


def test_a_shortened_list_of_ranks_is_not_taken_for_one_node():
    lines = [line for line in nccl(90, "ab") if " on b " not in line]
    assert figures(lines) == [("all_reduce_busbw", "", "", 90e9)]
    assert problems(lines) == []


@pytest.mark.parametrize(("busbw", "found"), [(210, []), (190, ["nccl.bandwidth"])])
def test_several_nodes_are_held_against_the_profiles_ports(tmp_path, busbw, found):
    (tmp_path / "run.txt").write_text("\n".join(nccl(busbw, "ab")) + "\n")
    result = check(tmp_path / "run.txt", "--profile", "dgx-h100")
    assert [rule for rule, *_ in result.problems] == found


@pytest.mark.parametrize("tag", ["[1,0]<stdout>:", "2025-01-02T03:04:05.123Z ", "0: "])
def test_what_a_launcher_puts_before_each_line_is_passed_over(tag):
    for lines in (nccl(), P2P.splitlines(), NVBANDWIDTH.splitlines()):
        assert figures([tag + line for line in lines]) == figures(lines) != []


def test_the_slow_host_among_like_runs_is_named():
    sound = nccl(470, ["a"]), nccl(460, ["b"])
    assert problems(*sound, nccl(300, ["c"])) == [("nccl.siblings", "warn", "c")]
    assert problems(*sound, nccl(400, ["c"])) == []


def test_scaling_is_against_the_smallest_run_in_one_file_or_several():
    runs = nccl(180, "abcd"), nccl(480, "a"), nccl(192, "ab")
    for files in (runs, [[line for run in runs for line in run]]):
        [finding] = findings(*files)
        assert (finding.rule, finding.severity.value) == ("nccl.scaling", "info")
        assert finding.summary.endswith("against 1 node: 40% on 2, 38% on 4")


@pytest.mark.parametrize(("busbw", "severity"), [(49, "info"), (25, "warn")])
def test_scaling_allows_for_the_tree_on_two_nodes(busbw, severity):
    [finding] = findings(nccl(94, "ab"), nccl(busbw, "abcd"))
    assert finding.severity.value == severity


def test_scaling_that_collapses_names_the_nodes_that_joined():
    [finding] = findings(nccl(380, "ab"), nccl(150, "abcd"))
    assert (finding.severity.value, finding.evidence[-1].seen) == ("warn", "c, d")


@pytest.mark.parametrize(
    ("title", "heading", "row", "name", "value"),
    [
        ("Send BW", "BW peak[MB/sec] BW average[MB/sec]", "1.00 2.00", "rdma_send", 2 << 20),
        ("RDMA_Read BW", "BW peak[MiB/sec] BW average[MiB/sec]", "1.00 2.00", "rdma_read", 2 << 20),
        ("Send Bidirectional BW", "BW average[Gb/sec]", "16.00", "rdma_send_both_ways", 2e9),
        ("Send Latency", "t_min[usec] t_typical[usec]", "1.00 2.00", "rdma_send_latency", 2e-6),
        ("Send Latency", "t_avg[usec] tps average", "2.00 9.00", "rdma_send_latency", 2e-6),
    ],
)
def test_each_unit_of_perftest(title, heading, row, name, value):
    text = perftest(heading, f"65536 1000 {row}", title)
    assert figures(text) == [(name, "mlx5_0", "", value)]
    assert figures(["initializing CUDA", *text])[0][0] == f"{name}_gpu"


@pytest.mark.parametrize(("micros", "late"), [("3.90", []), ("4.10", ["mlx5_2"])])
def test_a_port_that_answers_late(micros, late):
    runs = [
        perftest("t_typical[usec]", f"2 1000 {each}", "Send Latency", f"mlx5_{n}")
        for n, each in enumerate(["2.00", "2.00", micros])
    ]
    assert problems(*runs) == [("rdma.latency", "warn", port) for port in late]
