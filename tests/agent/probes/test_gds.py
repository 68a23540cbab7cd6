"""probe gds, over a stand-in for gdsio."""

import glob
import json
import os
import signal

import pytest

from tests.rig import command, gdsio
from tests.rig.agent import eventually
from tests.rig.disk import Disk, wait_for_end_of

GIB = 1 << 30


class Gds(Disk):
    def __init__(self, node):
        tools = gdsio.install(node.folder / "tools")
        super().__init__(node, "gds", "--tools", tools, "--size", "9MiB")
        self.uuids = [gpu.uuid for gpu in node.world.snapshot.gpus]
        self.env = {"GDSIO_CALLS": str(node.folder / "gdsio-calls")}
        self.behave({})

    def behave(self, by_index):
        self.env["GDSIO_GPUS"] = json.dumps({self.uuids[n]: each for n, each in by_index.items()})
        return self

    def calls(self):
        with open(self.env["GDSIO_CALLS"]) as lines:
            return [json.loads(line) for line in lines]


@pytest.fixture
def gds(rig):
    return Gds(rig("hgx-h100-4", data_drives=1, gds=True))


def test_each_gpu_is_run_both_ways_and_the_gain_is_told(gds):
    result = gds.probe("--write", folder=".", cwd=gds.folder)
    assert (result.verdict, result.json["measurements"]) == (
        "pass",
        {
            "gds_read": 6 * GIB,
            "bounce_read": 4 * GIB,
            "gds_write": 6 * GIB,
            "bounce_write": 4 * GIB,
        },
    )
    timed = [(call["gpu"], call["-x"], call["-I"]) for call in gds.calls() if "-T" in call]
    assert timed == [(uuid, x, op) for op in "01" for uuid in gds.uuids for x in "02"]
    assert [call["gpu"] for call in gds.calls() if "-V" in call] == gds.uuids
    assert "direct reads give 1.50 times the bounce buffer's rate" in str(result.json["probes"])
    for rule in ("probe.wrong-data", "io.gds-path", "io.gds-gain", "io.gds-slow-gpu"):
        assert result.status(rule) == "pass"


def test_the_silent_fallback_is_never_passed_off_as_direct(gds):
    result = gds.behave({n: {"fault": "no-direct"} for n in range(4)}).probe("--gpus", "0,1")
    assert (result.verdict, result.json["measurements"]) == ("pass", {"bounce_read": 4 * GIB})
    assert result.finding("io.gds-path")["summary"].endswith("to GPU 0, GPU 1")
    assert result.status("probe.wrong-data") == "pass"


def test_each_fault_goes_to_its_own_gpu(gds):
    result = gds.behave({1: {"fault": "corrupts"}, 2: {"fault": "crashes"}}).probe()
    assert result.problems == [
        ("probe.wrong-data", "fail", "GPU 1"),
        ("probe.completed", "warn", "GPU 2"),
    ]


def test_a_gpu_that_hangs_is_named_and_hides_no_other(gds):
    result = gds.behave({0: {"fault": "hangs"}}).probe("--gpus", "0,1", "--timeout", "20")
    assert result.verdict == "unknown"
    assert "GPU 0, direct read: time ran out" in str(result.gaps("probe.completed"))
    assert result.json["measurements"] == {"gds_read": 6 * GIB, "bounce_read": 4 * GIB}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_file_goes_with_the_probe(gds, number):
    process, children = gds.behave({0: {"fault": "hangs"}}).start()
    assert len(os.listdir(gds.folder)) == 2
    process.send_signal(number)
    process.communicate(timeout=60)
    eventually(gds.is_as_it_was, "the file to go")
    wait_for_end_of(children)


def test_without_gdsio_it_says_how_to_get_it(gds):
    if glob.glob("/usr/local/cuda*/gds/tools/gdsio"):
        pytest.skip("this machine has the real gdsio")
    (gds.node.folder / "tools" / "gdsio").unlink()
    gds.env |= {"PATH": "/nowhere", "CONDA_PREFIX": ""}
    result = gds.probe()
    assert result.exit_code == 3
    assert "gds-tools" in str(result.gaps("probe.completed"))


def test_a_size_that_does_not_fit_is_refused(gds):
    result = gds.run("--size", "900PiB")
    assert result.returncode == 2
    assert "too little free space" in result.stderr


def test_without_a_folder_it_uses_the_current_one(gds):
    result = command.Checked(
        command.run(*gds.words, "--json", env=gds.environment(), cwd=gds.folder)
    )
    assert result.json["measurements"]
    assert gds.is_as_it_was()
