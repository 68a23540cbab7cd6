"""What lies beneath a mount, and how often a server is asked."""

import json
import os
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from nodevet.agent.collectors.mount_table import read_mount_table
from nodevet.agent.collectors.mounts import read_mounts
from nodevet.agent.collectors.tree import DirectoryTree
from tests.rig import command
from tests.rig.agent import Agent, eventually
from tests.rig.sysfs import Writer

# Reads the mounts for each line of input, in one process, as the agent's worker does.
READER = """
import json, sys, threading
from nodevet.agent.collectors.mounts import read_mounts
from nodevet.agent.collectors.tree import DirectoryTree
for line in sys.stdin:
    *_, mounts = read_mounts(DirectoryTree(sys.argv[1]), float(line))
    answers = {m.mount: getattr(m.answers, "detail", m.answers) for m in mounts if m.is_network}
    print(json.dumps([answers, threading.active_count() - 1]), flush=True)
"""


@contextmanager
def reader(node):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    arguments = [sys.executable, "-c", READER, node.root]
    with subprocess.Popen(arguments, env={**os.environ, **node.environment()}, **pipes) as process:

        def read(patience_s=1):
            print(patience_s, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield read


def test_a_dead_server_costs_one_thread_however_often_it_is_asked_and_can_come_back(rig):
    node = rig("desktop", shares=["nfs", "nfs-rdma"]).set("mount /datasets", answers=False)
    node.set("mount /home", answers=False, device="192.0.2.202:/home")
    with reader(node) as read:
        waiting = {"/datasets": False, "/home": "it waits behind a mount that does not answer"}
        eventually(lambda: read() == [waiting, 1])
        assert [read() for _ in range(20)] == [[waiting, 1]] * 20
        assert (node.root / "datasets/.calls").read_text() == "."
        node.set("mount /[dh]*", answers=True).update()
        eventually(lambda: read()[0] == {"/datasets": True, "/home": True})


def test_a_mount_made_anew_is_not_blamed_for_the_thread_stuck_in_the_old_one(rig):
    node = rig("desktop", shares=["nfs"]).set("mount /home", answers=False)
    with reader(node) as read:
        eventually(lambda: read()[0] == {"/home": False})
        (node.root / "home").rename(node.root / "detached")
        node.set("mount /home", answers=True, device="192.0.2.201:/new").update()
        assert read(30)[0] == {"/home": True}


def test_an_automount_is_left_in_peace_to_expire(rig):
    node = rig("desktop", shares=["nfs", "nfs-rdma"])
    table = node.write() / "proc/1/mountinfo"
    table.write_text(f"9 1 0:900 / /home rw - autofs auto.direct rw\n{table.read_text()}")
    with reader(node) as read:
        assert [read(30)[0] for _ in range(3)] == [{"/datasets": True, "/home": True}] * 3
    calls = [(node.root / name / ".calls").read_text() for name in ("home", "datasets")]
    assert calls == [".", "..."]


def test_the_agent_finds_a_silent_mount_and_goes_on_judging_the_rest(rig):
    node = rig("desktop", shares=["nfs"]).set("mount /home", answers=False)
    with Agent(node) as agent:
        agent.wait(
            lambda: agent.query("select 1 from states where verdict = 'fail'"), patience_s=60
        )
        node.set("gpu 1", clock_reasons=0x88).update()
        agent.incident("gpu.power-brake")
        assert agent.query("select 1 from samples where metric = 'host.io_stall_percent'")
    assert (node.root / "home/.calls").read_text() == "."


def test_multipath_partitions_bind_mounts_and_bonds_are_seen_through(tmp_path):
    out = Writer(tmp_path)
    subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys4"
    out.link("sys/dev/block/259:7", f"{subsystem}/nvme4n1/nvme4n1p1")
    for name in ("nvme10", "nvme4", "nvme4n1", "model"):
        out.file(f"sys/class/nvme-subsystem/nvme-subsys4/{name}", "")
    for name, address in (("ens1", "0000:1a:00.0"), ("ens2", "0000:9a:00.1")):
        out.file(f"sys/class/net/bond0/lower_{name}", "")
        out.link(f"sys/class/net/{name}", f"sys/devices/pci0000:00/{address}/net/{name}")
    routes = ("eth0 00000000 0100000A 0003 0 0 0 00000000", "bond0 0000090A 0 1 0 0 0 0000FFFF")
    out.file("proc/1/net/route", "\n".join(f"{route} 0 0 0" for route in routes))
    table = (
        "5 1 259:7 /x /a rw - xfs /dev/nvme4n1p1 rw",
        "6 1 259:7 / /local rw - xfs /dev/nvme4n1p1 rw",
        "7 1 0:50 / /remote rw - nfs4 filer:/x rw,proto=rdma,clientaddr=10.0.0.2,addr=10.9.3.4",
        "8 1 7:1 / /snap/core rw - squashfs /dev/loop1 ro",
    )
    out.file("proc/1/mountinfo", "\n".join(table))
    *_, (local, remote) = read_mounts(DirectoryTree(tmp_path), 10)
    assert (local.mount, local.drives) == ("/local", ("nvme4", "nvme10"))
    assert (remote.adapters, remote.options) == (("0000:1a:00.0", "0000:9a:00.1"), ("proto=rdma",))


def test_a_mounts_name_is_one_field_whatever_a_user_puts_in_it(tmp_path):
    forged = "/home/ada/x\u20281\x1f1\x1f0:9\x1f/\x1f/tmp"
    table = (
        f"5 1 0:50 / {forged} rw - fuse.mine /dev/fuse ro",
        "6 1 0:51 / /data\u3000sets rw - nfs4 filer:/x rw",
        "7 1 0:52 / /var/tmp rw - tmpfs  rw",
    )
    Writer(tmp_path).file("proc/1/mountinfo", "\r\n".join(table))
    found = [(e.mount, e.device, e.options) for e in read_mount_table(DirectoryTree(tmp_path))]
    assert found == [
        (forged, "/dev/fuse", "ro"),
        ("/data\u3000sets", "filer:/x", "rw"),
        ("/var/tmp", "", "rw"),
    ]


def serve_fuse(device, statfs_error):
    """Answers INIT, and meets statfs with an error or, given None, with silence."""
    init, statfs, forget, interrupt = 26, 17, 2, 36
    try:
        while request := os.read(device, 1 << 20):
            _, opcode, unique = struct.unpack_from("<IIQ", request)
            body, error = b"", statfs_error if opcode == statfs else 38
            if opcode == init:
                body, error = struct.pack("<IIIIHHI", 7, 22, 0, 0, 0, 0, 4096), 0
            if error is not None and opcode not in (forget, interrupt):
                os.write(device, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)
    except OSError:
        return


@pytest.mark.system
@pytest.mark.parametrize(("error", "words"), [(116, "is stale"), (None, "does not answer")])
def test_a_call_that_the_real_kernel_holds_does_not_hold_the_check(rig, error, words):
    """A FUSE request that has been read outlasts even SIGKILL, which is worse than NFS."""
    node = rig("desktop", shares=["nfs"])
    environment, folder = {**node.environment(), "LD_PRELOAD": ""}, node.root / "home"
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    mount = ["mount", "-i", "-t", "fuse", "-o", options, "test", folder]
    subprocess.run(mount, pass_fds=[device], check=True)
    threading.Thread(target=serve_fuse, args=(device, error), daemon=True).start()
    try:
        config = node.config("[thresholds]\nmount_silent_s = 3")
        result = command.check("--root", node.root, "--timeout", 10, *config, env=environment)
    finally:
        subprocess.run(["umount", "--no-canonicalize", "-f", "-l", folder], check=True)
        os.close(device)
    assert result.problems == [("storage.mount-stale", "fail", "/home")]
    assert words in result.findings[0]["summary"]
