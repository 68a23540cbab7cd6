"""probe nvlink and probe nccl, with stand-ins for the vendor's programs."""

import pytest

from tests.rig import command
from tests.rig.fabric import FabricTools


def test_nvlink_measures_every_gpu_and_pair(node):
    result = FabricTools(node).probe("nvlink")
    assert (result.verdict, result.status("bandwidth.peer")) == ("pass", "pass")
    expected = {"host_to_device": 55e9, "device_to_host": 55e9, "peer_to_peer": 390e9}
    assert result.json["measurements"] == expected


def test_a_slow_gpu_keeps_its_own_number_among_chosen_ones(node):
    result = FabricTools(node, {"GPU 6": 0.4}).probe("nvlink", "--gpus", "3-7")
    assert {device for _, _, device in result.problems} == {"GPU 6"}
    assert ("bandwidth.peer", "fail", "GPU 6") in result.problems


def test_a_corrupt_copy_is_traced_to_its_gpu(node):
    result = FabricTools(node, corrupts="GPU 2").probe("nvlink", "--gpus", "0-3")
    assert result.problems == [("probe.wrong-data", "fail", "GPU 2")]
    assert result.json["measurements"]["peer_to_peer"] == 390e9


def test_a_fault_in_the_peer_copies_alone_is_traced_to_its_gpu(node):
    result = FabricTools(node, corrupts_peers="GPU 3").probe("nvlink", "--gpus", "0-4")
    assert result.problems == [("probe.wrong-data", "fail", "GPU 3")]
    assert result.json["measurements"]["peer_to_peer"] == 390e9


def test_a_hang_in_the_peer_copies_names_its_gpu_and_is_no_pass(node):
    tools = FabricTools(node, hangs_with_peers="GPU 2")
    result = tools.probe("nvlink", "--gpus", "0-3", "--timeout", "30")
    [gap] = result.gaps("probe.completed")
    assert (result.verdict, gap["reason"]) == ("unknown", "GPU 2: time ran out")


def test_peer_copies_over_pcie_are_sampled_once(node, rig):
    for each, once in ((node, False), (rig("pcie-t4"), True)):
        (tools := FabricTools(each)).probe("nvlink")
        assert ("--testSamples" in tools.calls[-1]["command"]) == once


def test_gpus_without_peer_access_are_no_fault(rig):
    result = FabricTools(rig("desktop"), no_peer_access=True).probe("nvlink")
    assert result.verdict == "pass"
    assert "peer access" in result.gaps("probe.completed")[0]["reason"]


@pytest.mark.parametrize("name", ["nvlink", "nccl", "ib"])
def test_a_missing_tool_is_not_checked(node, name):
    environment = {**node.environment(), "PATH": str(node.folder)}
    result = command.run("probe", name, "--root", node.root, env=environment)
    assert result.returncode == 3
    assert "is not installed" in " ".join(result.stdout.split())


def test_nccl_runs_on_every_gpu_and_listens_on_no_network(node):
    tools = FabricTools(node)
    result = tools.probe("nccl", "--collective", "all_reduce", "--collective", "all_gather")
    assert (result.verdict, result.status("nccl.bandwidth")) == ("pass", "pass")
    assert result.json["measurements"]["all_reduce_busbw"] == pytest.approx(470e9, rel=0.01)
    assert "all_gather_busbw" in result.json["measurements"]
    assert (len(tools.calls[0]["gpus"]), tools.calls[0]["env"]["NCCL_SOCKET_IFNAME"]) == (8, "=lo")


@pytest.mark.parametrize(
    ("behaviour", "problems"),
    [
        ({"busbw": 240}, []),
        ({"busbw": 200}, [("nccl.bandwidth", "warn", "node")]),
        ({"wrong": 5}, [("probe.wrong-data", "fail", "node")]),
        ({"failure": "unhandled system error"}, [("probe.completed", "warn", "node")]),
    ],
)
def test_nccl_is_judged(node, behaviour, problems):
    assert FabricTools(node, **behaviour).probe("nccl").problems == problems


def test_a_slow_ring_over_pcie_names_the_narrow_link(rig):
    node = rig("pcie-t4")
    assert FabricTools(node, busbw=4).probe("nccl").verdict == "pass"
    result = FabricTools(node.set("gpu 1 pci", width=1), busbw=0.7).probe("nccl")
    assert {device for _, _, device in result.problems} == {"GPU 1"}
    assert "GPU 1 at Gen3 x1" in str(result.findings)


def test_a_collective_that_hangs_has_no_verdict(node):
    result = FabricTools(node, hangs=True).probe("nccl", "--timeout", "6")
    assert result.verdict == "unknown"
    assert "time ran out" in result.gaps("probe.completed")[0]["reason"]
