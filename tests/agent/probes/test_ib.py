"""probe ib, with a stand-in for perftest whose two ends meet over real sockets."""

import os
import shutil
import socket
import subprocess

import pytest

from nodevet.agent.probes.perftest import free_port
from nodevet.model.cpus import format_list
from tests.rig.command import NODEVET
from tests.rig.fabric import FabricTools

FOUR = ("--gpus", "0-3", "--quick")


def option(call, flag):
    return call["command"][call["command"].index(flag) + 1]


def test_each_gpu_runs_with_its_nearest_port_on_the_loopback_address_alone(node):
    tools = FabricTools(node)
    result = tools.probe("ib", "--quick", "--gpus", "2,5")
    assert result.verdict == "pass"
    assert result.status("rdma.bandwidth") == result.status("rdma.siblings") == "pass"
    assert result.json["measurements"] == {"rdma_write": 49e9, "rdma_write_gpu": 49e9}
    pairs = {(*call["gpus"], option(call, "-d")) for call in tools.calls}
    assert pairs == {("GPU 2", "mlx5_2"), ("GPU 5", "mlx5_5")}
    ends = {call["command"][-1] for call in tools.calls}
    assert ends == {"127.0.0.1", "--bind_source_ip=127.0.0.1"}


def test_it_shows_what_gpudirect_placement_and_queue_pairs_gain(node):
    near, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("needs two CPUs")
    for number, cpus in enumerate(([near], others[:1])):
        node.files[f"sys/devices/system/node/node{number}/cpulist"] = format_list(cpus) + "\n"
    said = " ".join(FabricTools(node, far_cpu=others[0]).run("ib", "--gpus", "0").stdout.split())
    assert "49.0 GB/s from GPU memory, 100% of the rate from host memory, and 1.8 times" in said
    assert "49.0 GB/s beside the adapter, +25% on 39.2 GB/s from a far NUMA node" in said
    assert "49.0 GB/s with 4, +11% on 44.1 GB/s with 1" in said
    assert "a small read takes 2.00 us beside the adapter, and 2.50 us from afar" in said


@pytest.mark.parametrize(
    ("share", "problems"),
    [
        ({"mlx5_1": 0.85}, []),
        ({"mlx5_1": 0.7}, [("rdma.siblings", "warn", "mlx5_1")]),
        ({"mlx5_1": 0.3}, [("rdma.siblings", "fail", "mlx5_1")]),
        ({"GPU 2": 0.3}, [("rdma.siblings", "fail", "GPU 2")]),
        ({f"GPU {n}": 0.3 for n in range(4)}, [("rdma.bandwidth", "warn", "node")]),
    ],
)
def test_the_one_slow_part_is_blamed(node, share, problems):
    assert FabricTools(node, share).probe("ib", *FOUR).problems == problems


def test_a_slow_port_names_its_narrow_link(node):
    node.set("nic mlx5_1 pci", generation=4)
    result = FabricTools(node, {"mlx5_1": 0.55}, flags=[]).probe("ib", *FOUR)
    assert {device for _, _, device in result.problems} == {"mlx5_1"}
    assert "mlx5_1 at Gen4 x16" in str(result.findings)


def test_an_ignored_port_is_not_loaded(node):
    tools = FabricTools(node, flags=[])
    config = node.config('[ignore]\ndevices = ["mlx5_0"]\n')
    said = " ".join(tools.run("ib", "--gpus", "0", "--quick", *config).stdout.split())
    assert tools.calls
    assert "mlx5_0" not in {option(call, "-d") for call in tools.calls}
    assert "GPU 0 gets farther ports" in said


def test_a_build_without_cuda_still_measures_host_memory(node):
    result = FabricTools(node, flags=[]).probe("ib", "--gpus", "0", "--quick")
    assert (result.verdict, list(result.json["measurements"])) == ("pass", ["rdma_write"])
    assert "without CUDA" in result.gaps("probe.completed")[0]["reason"]
    assert "may listen on every address" in result.stderr


def test_gpu_memory_that_cannot_be_registered_warns(node):
    result = FabricTools(node, no_gpudirect=True).probe("ib", "--gpus", "3", "--quick")
    assert result.problems == [("probe.completed", "warn", "GPU 3")]


def test_a_port_that_already_fails_is_left_out(node):
    tools = FabricTools(node.set("nic mlx5_3 port 1", rate_gbps=100), flags=[])
    result = tools.probe("ib", "--quick")
    assert "mlx5_3 was left out, as it fails ib.rate" in str(result.gaps("probe.completed"))
    loaded = {call["command"][2] for call in tools.calls}
    assert ("mlx5_3" in loaded, "mlx5_0" in loaded) == (False, True)


def test_a_port_that_hangs_hides_no_other(node):
    tools = FabricTools(node, hangs="mlx5_0", flags=[])
    result = tools.probe("ib", *FOUR, "--timeout", "24")
    assert "mlx5_0: time ran out" in str(result.gaps("probe.completed"))
    assert (result.status("rdma.siblings"), result.verdict) == ("pass", "unknown")


def serving(tools, port):
    arguments = tools.arguments("ib", "--serve", "127.0.0.1", "--port", port, "--timeout", "100")
    server = subprocess.Popen(
        [NODEVET, *map(str, arguments)],
        env={**os.environ, **tools.node.environment()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any("waiting on" in line for line in server.stderr)
    return server


def two_free_ports():
    while True:
        port = free_port("127.0.0.1")
        with socket.socket() as above:
            try:
                above.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
        return port


def test_against_a_peer_a_slow_port_only_warns(rig):
    far, port = FabricTools(rig()), two_free_ports()
    with serving(far, port) as server:
        near = FabricTools(rig(), {"mlx5_1": 0.3})
        result = near.probe("ib", *FOUR, "--peer", "127.0.0.1", "--port", port)
        said = server.communicate(timeout=100)[0]
    assert result.problems == [("rdma.siblings", "warn", "mlx5_1")]
    assert (server.returncode, "served 8 runs" in said) == (0, True)
    assert [option(c, "-d") for c in far.calls] == [option(c, "-d") for c in near.calls]


def test_a_server_starts_nothing_for_a_request_out_of_bounds(node):
    tools, port = FabricTools(node), two_free_ports()
    with serving(tools, port) as server, socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b'{"gpu": 0, "trial": {"queue_pairs": 100000}}\n')
        said = " ".join(server.communicate(timeout=100)[0].split())
    assert (server.returncode, tools.calls) == (3, [])
    assert "the other side is not nodevet probe ib" in said


@pytest.mark.parametrize(
    "arguments", [("--peer", "a", "--serve", "b"), ("--peer=-x",), ("--port", "5000")]
)
def test_wrong_usage_is_refused(node, arguments):
    result = FabricTools(node).run("ib", *arguments)
    assert (result.returncode, arguments[0].partition("=")[0] in result.stderr) == (2, True)


@pytest.mark.system
def test_the_real_perftest_accepts_each_command_line(node):
    """It parses all of its flags before it looks for the adapter."""
    real = subprocess.run(["ib_write_bw", "--help"], capture_output=True, text=True).stdout
    offered = [flag for flag in ("bind_source_ip", "source_ip") if f"--{flag}" in real]
    tools = FabricTools(node, flags=[f"{flag}=" for flag in offered])
    tools.probe("ib", "--gpus", "0", "--gid-index", "3")
    assert {call["command"][0] for call in tools.calls} == {"ib_write_bw", "ib_read_lat"}
    for name, *arguments in (call["command"] for call in tools.calls):
        arguments[arguments.index("-d") + 1] = "absent0"
        result = subprocess.run([shutil.which(name), *arguments], capture_output=True, text=True)
        assert "Unable to find the Infiniband/RoCE device" in result.stderr
