import shlex
import subprocess

import pytest

from tests.rig.command import NODEVET, Checked


def test_uncorrected_host_memory_names_the_dimm(node):
    result = node.set("edac mc1", uncorrected=1, failed_dimms=["CPU1_DIMM_B2"]).check()
    assert result.problems == [("host.memory-uncorrected", "fail", "DIMM CPU1_DIMM_B2")]


def test_corrected_host_memory_warns_only_when_there_is_much(node):
    few = node.set("edac mc1", corrected=999).check()
    assert few.status("host.memory-corrected") == few.status("host.memory-uncorrected") == "pass"
    assert node.set("edac mc1", corrected=1000).check().verdict == "warn"


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (
            "EDAC MC0: 1 UE memory read error on CPU_SrcID#0_Chan#1_DIMM#0 (channel:1 slot:0)",
            "fail",
        ),
        (
            "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_Chan#1_DIMM#0 (channel:1 slot:0)",
            "pass",
        ),
        (
            "mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 7: be00000000800400",
            "fail",
        ),
        ("mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 7: 8c00004000010090", "pass"),
        ("mce: [Hardware Error]: Machine check events logged", "pass"),
        ("{1}[Hardware Error]: event severity: recoverable", "warn"),
        ("nvme nvme7: Disabling device after reset failure: -19", "fail"),
        ("nvme nvme0: I/O 618 QID 9 timeout, reset controller", "warn"),
        ("nvme nvme0: 64/0/0 default/read/poll queues", "pass"),
    ],
)
def test_host_log_lines(node, line, verdict):
    assert node.log("", line).check().verdict == verdict


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ({"state": "dead"}, "fail"),
        ({"state": "resetting"}, "warn"),
        ({"state": "dead", "transport": "tcp"}, "warn"),
    ],
)
def test_an_nvme_controller_that_is_not_live(node, readings, verdict):
    assert node.set("nvme nvme0", **readings).check().problems == [("host.nvme", verdict, "nvme0")]


@pytest.mark.parametrize(
    ("mounts", "verdict"),
    [
        (["/ rw - ext4 /dev/sda1 ro,errors=remount-ro"], "fail"),
        (["/ rw - ext4 /dev/sda1 rw,emergency_ro"], "fail"),
        (["/ rw - ext4 /dev/sda1 rw", "/var rw - xfs /dev/sda2 ro"], "fail"),
        (["/ rw - ext4 /dev/sda1 rw,errors=remount-ro"], "pass"),
        (["/ ro - ext4 /dev/sda1 rw"], "pass"),
        (["/ ro - squashfs /dev/loop0 ro"], "pass"),
        (["/ ro - ext4 /dev/dm-0 ro", "/var rw - xfs /dev/sda2 rw"], "pass"),
        (["/ rw - ext4 /dev/sda1 rw", "/data ro - ext4 /dev/sdb1 ro"], "pass"),
    ],
)
def test_a_read_only_disk_fails_unless_it_is_so_by_design(node, mounts, verdict):
    table = "".join(f"20 1 8:1 / {mount}\n" for mount in mounts)
    (node.write() / "proc/1/mountinfo").write_text(table)
    assert node.check().verdict == verdict


def test_a_plain_folder_does_not_borrow_this_machines_disk(node):
    assert node.check().status("host.disk-full") == "not-checked"


@pytest.mark.system
@pytest.mark.parametrize(
    ("filled", "verdict"), [("cat /dev/zero", "fail"), ("head -c 1M /dev/zero", "pass")]
)
def test_a_full_system_disk(rig, tmp_path, filled, verdict):
    node = rig("desktop")
    environment = node.environment()
    disk = tmp_path / "disk"
    disk.mkdir()
    script = (
        f"mount -t tmpfs -o size=16m none {disk} && cp -a {node.root}/. {disk}"
        f" && {{ {filled} > {disk}/ballast; {shlex.quote(NODEVET)} check --json --root {disk}; }}"
    )
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    environment["PATH"] = "/usr/bin:/bin"
    result = Checked(subprocess.run(command, env=environment, capture_output=True, text=True))
    assert result.verdict == verdict
    assert result.status("host.disk-full") == ("finding" if verdict == "fail" else "pass")
