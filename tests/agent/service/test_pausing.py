"""A pause, when the clock steps, a port drops or the driver will not let go."""

import os
import subprocess
import sys
import time

import pytest

from nodevet.agent.service.pausing import Pause
from tests.rig.agent import Agent, eventually, is_running

# Takes each request and never answers, in a mount namespace that ends with it.
SILENT_FUSE = """
import os, struct, subprocess, sys
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
mount = ["mount", "-i", "-t", "fuse", "-o", options, "test", sys.argv[1]]
subprocess.run(mount, pass_fds=[device], check=True)
unique = struct.unpack_from("<IIQ", os.read(device, 1 << 20))[2]
os.write(device, struct.pack("<IiQIIIIHHI", 40, 0, unique, 7, 22, 0, 0, 0, 0, 4096))
while True:
    print(flush=True)
    os.read(device, 1 << 20)
"""


@pytest.mark.parametrize("step_s", [-86400, 86400])
def test_a_step_of_the_clock_neither_ends_a_pause_nor_lengthens_it(tmp_path, monkeypatch, step_s):
    pause, now = Pause(str(tmp_path / "nodevet.db")), time.time()
    pause.begin(now + 1800)
    monkeypatch.setattr(time, "time", lambda: now + step_s)
    assert pause.until() == pytest.approx(now + step_s + 1800, abs=600)


@pytest.mark.parametrize("rest", ["", " an-earlier-boot 99999999"])
@pytest.mark.parametrize("left_s", [1800, -1])
def test_after_a_reboot_the_wall_clock_decides(tmp_path, rest, left_s):
    until = int(time.time()) + left_s
    (tmp_path / "nodevet.db.pause").write_text(f"{until}{rest}\n")
    assert Pause(str(tmp_path / "nodevet.db")).until() == (until if left_s > 0 else None)


def test_a_port_that_drops_in_a_pause_does_not_flap_afterwards(node):
    latest = """select value from samples where metric = 'ib.active' and device = 'mlx5_2'
                order by time desc limit 1"""
    with Agent(node) as agent:
        assert agent.run("pause").returncode == 0
        for state, active in (("Down", 0), ("Active", 1)):
            node.set("nic mlx5_2 port 1", state=state).update()
            agent.wait(lambda active=active: agent.query(latest) == [(active,)])
        assert agent.run("resume").returncode == 0
        checked = node.check("--db", agent.db)
    assert (checked.status("ib.flapping"), checked.problems) == ("pass", [])


@pytest.mark.system
def test_a_worker_that_cannot_be_killed_fails_the_pause_and_gets_no_successor(node):
    """The rig's NVML opens its call log in every call, so that is where the kernel holds it."""
    (folder := node.folder / "fuse").mkdir()
    calls = node.folder / "calls"
    fuse = ["unshare", "-m", sys.executable, "-c", SILENT_FUSE, folder]
    with subprocess.Popen(fuse, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline()
            with Agent(node) as agent:
                [stuck] = agent.workers("nvml")
                os.symlink(f"/proc/{server.pid}/root{folder}/calls", node.folder / "link")
                os.replace(node.folder / "link", calls)
                assert server.stdout.readline()
                paused = agent.run("pause")
                assert paused.returncode == 1
                assert "still holds the driver" in paused.stderr
                assert "D" in {state_of(stuck, thread) for thread in stuck.threads()}
                agent.run("resume")
                node.set("nic mlx5_2 port 1", state="Down").update()
                agent.incident("ib.port-down")
                assert agent.workers("nvml") in ([], [stuck])
            with agent:
                agent.wait(lambda: agent.query("select 1 from runs where id = 2"))
                assert agent.workers("nvml") == []
                calls.unlink()
                server.kill()
                agent.wait(lambda: agent.workers("nvml"))
                eventually(lambda: not is_running(stuck))
                assert agent.run("pause").returncode == 0
        finally:
            server.kill()


def state_of(process, thread):
    with open(f"/proc/{process.pid}/task/{thread.id}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0]
