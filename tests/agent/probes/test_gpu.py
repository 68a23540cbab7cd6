"""The installed command, through the real cuda-bindings, on the rig's libcuda."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from tests.rig import command
from tests.rig.cuda import HOST, MEMORY, Cuda, constant
from tests.rig.dcgmi import Dcgmi, as_json


@pytest.fixture
def cuda(rig):
    return Cuda(rig("hgx-h100-4"))


def probe(cuda, *arguments, dcgm="off", **env):
    node = cuda.node
    env = {**node.environment(), **env}
    arguments = ("--json", "--root", node.root, "--dcgm", dcgm, *arguments)
    return command.Checked(command.run("probe", "gpu", *arguments, env=env))


def figures(result, name):
    """By GPU or pair, in GB/s; only those that were measured."""
    return {
        (each["device"], each.get("peer") or None): each["value"] / 1e9
        for run in result.json["probes"]
        for each in run["measurements"]
        if each["name"] == name and isinstance(each["value"], float)
    }


def notes(result):
    return "\n".join(note for run in result.json["probes"] for note in run["notes"])


def test_a_healthy_node_gives_the_speeds_of_its_links_from_local_memory(node):
    result = probe(Cuda(node))
    assert (result.verdict, result.problems) == ("pass", [])
    assert result.json["measurements"] == pytest.approx(
        {"host_to_device": 53.57e9, "device_to_host": 53.57e9, "peer_to_peer": 382.5e9}, rel=1e-3
    )
    assert len(figures(result, "peer_to_peer")) == 56
    for rule in ("probe.wrong-data", "bandwidth.host", "bandwidth.peer", "bandwidth.path"):
        assert result.status(rule) == "pass"
    assert "GPU 7: testing GPU memory" in result.stderr


def test_inside_a_job_only_its_gpus_are_loaded(cuda):
    result = probe(cuda, CUDA_VISIBLE_DEVICES="3,1")
    assert set(figures(result, "peer_to_peer")) == {("GPU 1", "GPU 3"), ("GPU 3", "GPU 1")}


def test_a_gpu_may_have_more_peers_than_it_can_map_at_once(rig):
    result = probe(Cuda(rig("dgx-2")), "--gpus", "0-9", "--memory", "1MiB")
    assert (result.problems, len(figures(result, "peer_to_peer"))) == ([], 90)


def test_pairs_without_peer_access_are_measured_through_the_host(rig):
    result = probe(Cuda(rig("pcie-h100")))
    assert (result.problems, len(figures(result, "peer_to_peer"))) == ([], 12)
    assert "no peer access in 4 pairs" in notes(result)


def test_a_slow_pair_and_a_slow_gpu_are_named_though_cuda_numbers_them_otherwise(cuda):
    result = probe(cuda.speed(0, 1, 40).speed(1, 0, 40).speed(HOST, 3, 26))
    assert result.problems == [
        ("bandwidth.host", "fail", "GPU 3"),
        ("bandwidth.peer", "fail", "GPU 0 and GPU 1"),
    ]
    assert (result.exit_code, result.finding("bandwidth.host")["pci"]) == (1, cuda.node.address(3))


def test_a_slow_moment_is_measured_again(cuda):
    result = probe(cuda.set("slow_at_first", 190, 1))
    assert result.problems == []
    assert figures(result, "host_to_device")["GPU 1", None] == pytest.approx(53.57, rel=1e-3)


def test_a_gpu_whose_buffer_could_not_be_placed_is_not_failed(cuda):
    node = cuda.node.write()
    for path in node.glob("sys/devices/system/node/node*/cpulist"):
        path.write_text("4000-4001\n")  # None that we may run on.
    result = probe(cuda.set("no_mempolicy", 1))
    assert "host memory may be on another NUMA node than GPU 0" in notes(result)
    assert result.verdict == "warn"


@pytest.mark.parametrize(
    ("copies", "culprit"),
    [
        ([(1, 2)], "GPU 1 to GPU 2"),
        ([(0, 2), (1, 2), (3, 2)], "GPU 2"),
        ([(a, b) for a in range(4) for b in range(4) if a != b], "node"),
        ([(HOST, 1)], "GPU 1"),
    ],
)
def test_a_corrupt_copy_is_blamed_on_one_part(cuda, copies, culprit):
    for ends in copies:
        cuda.corrupt(*ends)
    result = probe(cuda)
    assert result.problems == [("probe.wrong-data", "fail", culprit)]
    assert ("ACS" in result.findings[0]["advice"]) == (culprit == "node")


def test_a_bad_memory_cell_is_found_only_within_the_memory_that_is_tested(cuda):
    cuda.stuck_bit(2, MEMORY // 2 + 5)
    result = probe(cuda, "--memory", "all")
    assert result.problems == [("probe.wrong-data", "fail", "GPU 2")]
    assert f"byte {MEMORY // 2 + 5:,}" in result.findings[0]["evidence"][0]["seen"]
    assert len(figures(result, "peer_to_peer")) == 6
    assert probe(cuda, "--memory", "4MiB").problems == []


@pytest.mark.parametrize(
    ("call", "answer", "problem"),
    [
        ("cuStreamSynchronize", "ECC_UNCORRECTABLE", ("probe.device-failed", "fail")),
        ("cuDevicePrimaryCtxRetain", "UNKNOWN", ("probe.device-failed", "fail")),
        ("cuMemAlloc", "INVALID_VALUE", ("probe.completed", "warn")),
        ("cuMemcpyHtoDAsync", "crash", ("probe.completed", "warn")),
        ("cuInit", "UNKNOWN", ("probe.device-failed", "fail")),
    ],
)
def test_one_gpus_failure_hides_no_other(cuda, call, answer, problem):
    result = probe(cuda.fail(call, 1, answer))
    assert result.problems == [(*problem, "GPU 1")]
    assert len(figures(result, "peer_to_peer")) == 6
    assert [gap["devices"] for gap in result.gaps("bandwidth.peer")] == [["GPU 1"]]


def test_a_gpu_whose_links_fail_is_blamed_and_not_its_peers(cuda):
    for peer in (0, 1, 3):
        cuda.fail("cuMemcpyPeerAsync", peer, "NVLINK_UNCORRECTABLE", peer=2)
    result = probe(cuda)
    assert result.problems == [("probe.device-failed", "fail", "GPU 2")]
    assert len(figures(result, "peer_to_peer")) == 6


@pytest.mark.parametrize(
    ("error", "verdict", "advice"),
    [("SYSTEM_NOT_READY", "fail", "fabricmanager"), ("UNKNOWN", "unknown", "nvidia_uvm")],
)
def test_cuda_that_starts_on_no_gpu_blames_the_node(cuda, error, verdict, advice):
    result = probe(cuda.fail("cuInit", 0, error).fail("cuInit", 1, error), "--gpus", "0,1")
    [finding] = result.findings
    assert (result.verdict, finding["device"]) == (verdict, "node")
    assert advice in finding["advice"]


def start(cuda, *arguments):
    env = {**os.environ, **cuda.node.environment()}
    line = [command.NODEVET, "probe", "gpu", "--json", "--dcgm", "off", "--root", cuda.node.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*line, *arguments], env=env, text=True, **pipes)


def hung_process(cuda, parent):
    while not (cuda.hung.exists() and cuda.hung.read_text().endswith("\n")):
        assert parent.poll() is None
        time.sleep(0.02)
    return psutil.Process(int(cuda.hung.read_text()))


def test_a_gpu_that_hangs_fails_and_the_others_are_measured(cuda):
    result = probe(cuda.fail("cuStreamSynchronize", 1, "hang"), "--timeout", "45")
    assert result.problems == [("probe.device-failed", "fail", "GPU 1")]
    assert "hung" in result.findings[0]["summary"]
    assert len(figures(result, "peer_to_peer")) == 6
    assert not psutil.pid_exists(int(cuda.hung.read_text()))


def test_ctrl_c_ends_the_child_and_keeps_what_was_measured(cuda):
    with start(cuda.fail("cuDevicePrimaryCtxRetain", 2, "hang"), "--timeout", "600") as parent:
        child = hung_process(cuda, parent)
        for line in parent.stderr:
            if "GPU 2: making a context" in line:
                break
        parent.send_signal(signal.SIGINT)
        report = json.loads(parent.communicate()[0])
    assert (parent.returncode, report["verdict"]) == (130, "unknown")
    assert report["measurements"]["host_to_device"] == pytest.approx(53.57e9, rel=1e-3)
    assert not child.is_running()


def test_gpus_that_may_not_be_used_are_not_checked_and_not_blamed(rig):
    cuda = Cuda(rig().set("gpu 0", mig_enabled=True))
    cuda.set("mode", constant("CU_COMPUTEMODE_PROHIBITED"), 1).set("free", 1000, 4)
    for gpu in (2, 3):
        cuda.set("mode", constant("CU_COMPUTEMODE_EXCLUSIVE_PROCESS"), gpu)
    result = probe(cuda.fail("cuDevicePrimaryCtxRetain", 2, "DEVICE_UNAVAILABLE"))
    assert not [rule for rule, *_ in result.problems if rule.startswith(("probe.", "bandwidth."))]
    reasons = {gap["devices"][0]: gap["reason"] for gap in result.gaps("bandwidth.host")}
    words = {"GPU 0": "MIG", "GPU 1": "Prohibited", "GPU 2": "exclusive", "GPU 4": "memory"}
    assert reasons.keys() == words.keys()
    assert all(word in reasons[gpu] for gpu, word in words.items())
    assert len(figures(result, "peer_to_peer")) == 12


def test_without_the_bindings_there_is_no_verdict_and_a_remedy(cuda, tmp_path):
    (tmp_path / "cuda.py").write_text("")
    result = probe(cuda, PYTHONPATH=str(tmp_path))
    assert (result.exit_code, result.problems) == (3, [])
    assert "-m pip install cuda-bindings" in result.gaps("probe.completed")[0]["remedy"]


def test_without_libcuda_there_is_no_verdict_and_a_remedy(cuda):
    result = probe(cuda.set("cuInit", "absent"))
    assert (result.exit_code, result.problems) == (3, [])
    assert "libcuda" in result.gaps("probe.completed")[0]["reason"]


def test_a_driver_whose_timer_the_bindings_lack_is_timed_by_the_host(cuda):
    result = probe(cuda.set("version", 12020).set("cuEventElapsedTime", "absent"))
    assert "host's clock" in notes(result)
    assert (len(figures(result, "peer_to_peer")), result.status("probe.wrong-data")) == (12, "pass")


@pytest.mark.parametrize("memory", ["lots", "0"])
def test_a_bad_size_is_refused(memory):
    result = command.run("probe", "gpu", "--memory", memory)
    assert (result.returncode, "--memory" in result.stderr) == (2, True)


def test_dcgm_loads_the_chosen_gpus_by_its_own_numbers(cuda):
    dcgmi = Dcgmi(cuda.node, first_id=4)
    dcgmi.answer(as_json(4, 8, {6: (52, "Found 9 faulty memory elements on GPU 6")}), 226)
    result = probe(cuda, "--tools", dcgmi.folder, "--gpus", "1,2", dcgm="stress")
    assert dcgmi.calls()[-1] == "diag -r diagnostic -p diagnostic.test_duration=30 -i 5,6 -j"
    assert result.problems == [("probe.wrong-data", "fail", "GPU 2")]
    assert result.findings[0]["pci"] == cuda.node.address(2)


def test_dcgm_runs_without_a_host_engine(cuda):
    refusal = "Error: unable to establish a connection to the specified host: localhost\n"
    dcgmi = Dcgmi(cuda.node).answer(refusal, 235, "discovery").answer(refusal + as_json(3, 4))
    result = probe(cuda, "--tools", dcgmi.folder, dcgm="3")
    assert dcgmi.calls()[-1] == "diag -r 3 -i 0,1,2,3 -j"
    assert (result.problems, result.status("probe.completed")) == ([], "pass")
    assert "passed: memory" in notes(result)


def test_a_dcgm_that_gives_no_result_is_not_a_pass(cuda):
    dcgmi = Dcgmi(cuda.node).answer("Error: a diagnostic is already running", 217)
    [gap] = probe(cuda, "--tools", dcgmi.folder, "--gpus", "0", dcgm="1").gaps("probe.completed")
    assert "already running" in gap["reason"]
