"""Devices come and go under umockdev, whose events reach the agent's real pyudev monitor."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.agent import Agent
from tests.rig.node import Rig

SOON_S = 20  # With no event the bus is read once a minute.


def unplug_and_plug(folder):
    library = ctypes.CDLL("libumockdev.so.0")
    library.umockdev_testbed_new.restype = ctypes.c_void_p
    testbed = ctypes.c_void_p(library.umockdev_testbed_new())
    environment = ctypes.CDLL(None).getenv
    environment.restype = ctypes.c_char_p
    node = Rig(folder)
    address = node.address(3)
    path = (node.write() / "sys/bus/pci/devices" / address).resolve().relative_to(node.root / "sys")
    description = f"P: /{path}\nE: SUBSYSTEM=pci\n".encode()
    assert library.umockdev_testbed_add_from_string(testbed, description, None)

    def announce(action):
        library.umockdev_testbed_uevent(testbed, f"/sys/{path}".encode(), action.encode())

    def marks():
        return agent.query("select kind, detail from marks where kind like 'device-%'")

    config = node.config("[agent]\nclear_after_s = 0")
    with Agent(node, *config, env={"UMOCKDEV_DIR": environment(b"UMOCKDEV_DIR").decode()}) as agent:
        [reader] = agent.workers("nvml")
        node.change("gpu 3", remove=True).update()
        announce("remove")
        agent.wait(lambda: marks() == [("device-removed", address)])
        agent.incident("gpu.count", patience_s=SOON_S)
        assert not reader.is_running()
        node.world = Rig(folder).world
        node.update()
        announce("add")
        agent.wait(lambda: marks()[1:] == [("device-added", address)])
        agent.incident("gpu.count", closed=True, patience_s=SOON_S)
        assert len(agent.incidents()) == 1


@pytest.mark.system
def test_a_gpu_is_unplugged_and_comes_back(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    program = ["umockdev-wrapper", sys.executable, __file__, tmp_path]
    subprocess.run(program, env=environment, check=True, timeout=180)


if __name__ == "__main__":
    unplug_and_plug(Path(sys.argv[1]))
