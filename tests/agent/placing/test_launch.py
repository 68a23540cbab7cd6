"""Real processes, which report the affinity, policy and environment that they really have."""

import json
import os
import signal
import subprocess
import sys

import pytest

from nodevet.agent.placing.cpuset import own_cpuset
from tests.agent.placing.place import command_line, environment, place, printed, uuids

REPORT = """
import json, os
try:
    children = os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    children = None
maps = "/proc/self/numa_maps"
print(json.dumps({
    "cpus": sorted(os.sched_getaffinity(0)),
    "policy": open(maps).read().split()[1] if os.path.exists(maps) else None,
    "env": dict(os.environ),
    "children": children,
}))
"""
REPORTER = ("--", sys.executable, "-c", REPORT)
CPUS = sorted(os.sched_getaffinity(0))[:2]
ABSENT_NODE = 900
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="binding shows only with two CPUs")


@pytest.fixture
def here(rig):
    """GPUs 0-3 lie beside one real CPU and real memory; 4-7 beside another, and unreal memory."""
    node = rig(cpus_per_socket=1)
    numbers = (min(own_cpuset().memory_nodes or {0}), ABSENT_NODE)
    nodes = node.write() / "sys/devices/system/node"
    for old in (1, 0):
        folder = (nodes / f"node{old}").rename(nodes / f"node{numbers[old]}")
        (folder / "cpulist").write_text(f"{CPUS[-old]}\n")
    for file in node.root.glob("sys/bus/pci/devices/*/numa_node"):
        file.write_text(f"{numbers[int(file.read_text())]}\n")
    node.memory = numbers[0]
    return node


@two_cpus
@pytest.mark.parametrize("libnuma", ["as installed", "unusable"])
def test_the_command_runs_bound_beside_its_gpus(here, libnuma):
    libraries = here.environment()["LD_LIBRARY_PATH"]
    if libnuma == "unusable":
        (here.folder / "libnuma.so.1").write_text("not a library\n" * 10)
        libraries += f":{here.folder}"
    result = place(here, "--gpus", "2,1", *REPORTER, env={"LD_LIBRARY_PATH": libraries})
    seen = json.loads(result.stdout)
    assert seen["cpus"] == CPUS[:1]
    assert seen["env"]["CUDA_VISIBLE_DEVICES"] == uuids(here, 2, 1)
    assert seen["env"]["NCCL_IB_HCA"] == "=mlx5_1:1,mlx5_2:1"
    assert seen["env"]["UCX_NET_DEVICES"] == "mlx5_1:1,mlx5_2:1"
    assert seen["children"] is None
    refused = any(words in result.stderr for words in ("not permitted", "not implemented"))
    assert seen["policy"] in (("default", None) if refused else (f"bind:{here.memory}",))


@two_cpus
def test_memory_that_cannot_be_bound_is_said_and_the_command_still_runs(here):
    result = place(here, "--gpus", "5", *REPORTER)
    seen = json.loads(result.stdout)
    assert (result.returncode, seen["cpus"]) == (0, CPUS[1:])
    assert seen["policy"] in ("default", None)
    assert "memory" in result.stderr
    assert f"NUMA node {ABSENT_NODE}" in result.stderr


def test_the_kernel_refusing_a_binding_is_reported_not_raised():
    script = (
        "from nodevet.agent.placing.launch import Binding, bind;"
        f"print(*bind(Binding((60000,), ({ABSENT_NODE},))), sep='\\n')"
    )
    cpus, memory = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert cpus == "cannot bind to CPUs 60000: Invalid argument"
    assert memory.startswith(f"memory cannot be bound to NUMA node {ABSENT_NODE}: ")


def test_an_inherited_memory_binding_is_read_back(here):
    script = (
        "from nodevet.agent.placing.memory_policy import bound_nodes;"
        "print(sorted(bound_nodes() or []))"
    )
    result = place(here, "--gpus", "0", "--", sys.executable, "-c", script)
    assert json.loads(result.stdout) == (
        [] if "cannot be bound" in result.stderr else [here.memory]
    )


@two_cpus
def test_the_command_never_leaves_the_cpus_that_it_was_given(here):
    result = place(here, "--gpus", "0", *REPORTER, under=("taskset", "-c", str(CPUS[1])))
    assert json.loads(result.stdout)["cpus"] == CPUS[1:]
    assert f"may use no CPU of NUMA node {here.memory}" in result.stderr


@two_cpus
def test_a_launcher_between_two_placements_gives_each_rank_its_own(here):
    inner = command_line(here, "--local-rank", "auto", *REPORTER)
    ranks = [
        printed(here, "--gpus", "6,1", "--", "env", f"LOCAL_RANK={rank}", *inner) for rank in (0, 1)
    ]
    assert [rank["cpus"] for rank in ranks] == [CPUS[1:], CPUS[:1]]
    assert [rank["env"]["UCX_NET_DEVICES"] for rank in ranks] == ["mlx5_6:1", "mlx5_1:1"]
    assert {rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks} == {uuids(here, 6, 1)}
    assert {rank["env"]["NCCL_IB_HCA"] for rank in ranks} == {"=mlx5_1:1,mlx5_6:1"}


def test_arguments_input_and_the_exit_code_pass_through(node):
    script = 'printf "%s|" "$@"; cat; exit 42'
    words = ("--json", "a b", "", "$HOME", "--", "--help")
    result = place(node, "--count", 1, "--", "sh", "-c", script, "sh", *words, input="piped")
    assert (result.returncode, result.stdout) == (42, "--json|a b||$HOME|--|--help|piped")


def test_the_command_takes_our_place_and_so_our_signals(node):
    line = command_line(node, "--gpus", "0", "sh", "-c", "echo $$; exec sleep 60")
    with subprocess.Popen(line, env=environment(node), stdout=subprocess.PIPE) as process:
        pid = process.stdout.readline()
        process.terminate()
        assert (int(pid), process.wait(30)) == (process.pid, -signal.SIGTERM)


def test_python_leaves_no_trace_on_signals_files_or_the_locale(node):
    script = 'grep -E "^Sig(Ign|Blk)" /proc/self/status; ls /proc/self/fd; echo "[$LC_CTYPE]"'
    plain = ("env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C")
    direct = subprocess.check_output([*plain, "sh", "-c", script], text=True)
    assert place(node, "--gpus", "0", "--", "sh", "-c", script, under=plain).stdout == direct


@pytest.mark.parametrize(
    ("content", "mode", "code", "words"),
    [
        (None, 0, 127, "command not found"),
        (b"#!/bin/sh\n", 0o644, 126, "cannot be run: Permission denied"),
        (b"#!/bin/sh\r\n", 0o755, 127, "the interpreter that it names was not found"),
        (b"\x7fELF\0\0\0\0", 0o755, 126, "cannot be run: Exec format error"),
        (b"echo no first line >&2; exit 9\n", 0o755, 9, "no first line"),
    ],
)
def test_a_program_that_will_not_start_exits_as_in_a_shell(node, content, mode, code, words):
    program = node.folder / "program"
    if content:
        program.write_bytes(content)
        program.chmod(mode)
    result = place(node, "--gpus", "0", "--", program)
    assert result.returncode == code
    assert words in result.stderr
