"""One GPU of a healthy server, seen from a container that does not say that it is one."""

import shutil

import pytest

GVISOR = "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n"
MOUNTS = "20 1 259:2 / / rw - ext4 /dev/sda1 rw\n21 20 0:5 / /dev rw,nosuid shared:2 - {0} {0} rw\n"


@pytest.fixture
def share(node):
    node.change("gpu [1-7]", unlist=True)
    return node


def as_gvisor(node):
    node.files["proc/version"] = GVISOR
    root = node.write()
    for folder in ("sys/bus", "sys/class", "sys/module", "proc/2", "proc/900"):
        shutil.rmtree(root / folder)
    for file in ("proc/modules", "dev/kmsg"):
        (root / file).unlink()
    return node


@pytest.mark.parametrize(("dev", "verdict"), [("tmpfs", "pass"), ("devtmpfs", "fail")])
def test_only_a_hosts_own_dev_proves_that_gpus_are_unlisted(share, dev, verdict):
    share.files["proc/1/mountinfo"] = MOUNTS.format(dev)
    assert share.check().verdict == verdict


def test_gvisor_on_bare_metal_is_not_held_to_a_whole_board(share):
    result = as_gvisor(share).check()
    assert (result.verdict, result.status("gpu.count")) == ("pass", "not-checked")


@pytest.mark.parametrize("refusal", ["NOT_SUPPORTED", "OPERATING_SYSTEM"])
def test_calls_that_gvisor_refuses_are_not_checked(share, refusal):
    calls = ("FieldValues", "NvLinkState", "EccMode", "TotalEccErrors", "RemappedRows")
    for call in (*calls, "PowerUsage", "ClockInfo", "GpuFabricInfoV", "BAR1MemoryInfo"):
        share.change(call=f"nvmlDeviceGet{call}", answer=refusal)
    result = as_gvisor(share).check()
    assert result.verdict == "pass"
    for rule in ("nvlink.down", "gpu.ecc-uncorrected", "gpu.remap-failed"):
        assert result.status(rule) == "not-checked"


def test_a_fault_is_still_found_in_gvisor(share):
    result = as_gvisor(share.set("gpu 0 link 3", state="down")).check()
    assert result.problems == [("nvlink.down", "fail", "GPU 0")]


def test_gvisor_without_the_driver_is_unknown(share):
    assert as_gvisor(share.set("driver", state="broken")).check().verdict == "unknown"
