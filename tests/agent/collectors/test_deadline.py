"""The command never hangs, and tells a stuck device from its own slowness."""

import os
import time

import pytest

TIMEOUT_S = 4


def check_in_time(node):
    """Returns only once stdout and stderr have both closed."""
    node.environment()
    started = time.monotonic()
    result = node.check("--timeout", TIMEOUT_S)
    # The promise is one second; the rest is room for a busy test machine. The benchmark times it.
    assert time.monotonic() - started < TIMEOUT_S + 10
    return result


def block_reads_of(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("call", ["*", "nvmlDeviceGetFieldValues"])
def test_a_hung_gpu_is_named_and_the_others_are_still_judged(node, call):
    node.change("gpu 3", call=call, answer="block").set("gpu 6", remap_failed=True)
    result = check_in_time(node)
    assert set(result.problems) == {
        ("gpu.hung", "fail", "GPU 3"),
        ("gpu.remap-failed", "fail", "GPU 6"),
    }
    assert result.finding("gpu.hung")["pci"] == node.address(3)


def test_gpus_queued_behind_a_hung_one_are_not_blamed(node):
    node.table[-1, "one-lock"] = "1"
    result = check_in_time(
        node.change("gpu 0", call="nvmlDeviceGetHandleByIndex_v2", answer="block")
    )
    assert result.problems == [("gpu.hung", "fail", "GPU 0")]
    assert "GPU 7" in result.gaps("gpu.lost")[0]["devices"]


def test_a_hung_init_fails_and_the_ports_are_still_judged(node):
    node.change(call="nvmlInitWithFlags", answer="block").set("nic mlx5_2 port 1", state="Init")
    assert set(check_in_time(node).problems) == {
        ("driver.hung", "fail", "driver"),
        ("ib.port-init", "fail", "mlx5_2"),
    }


def test_a_driver_that_is_slow_but_moving_is_unknown(node):
    result = check_in_time(node.change(call="*", delay_ms=200))
    assert (result.verdict, result.exit_code, result.problems) == ("unknown", 3, [])


def test_a_hung_counter_names_the_adapter_and_hides_no_other(node):
    node.set("nic mlx5_6 port 1", rate_gbps=100)
    block_reads_of(node.write() / "sys/class/infiniband/mlx5_2/ports/1/counters/symbol_error")
    assert set(check_in_time(node).problems) == {
        ("ib.hung", "fail", "mlx5_2"),
        ("ib.rate", "fail", "mlx5_6"),
    }


def test_a_hung_pci_read_names_the_device(node):
    block_reads_of(node.write() / "sys/bus/pci/devices" / node.address(3) / "current_link_speed")
    assert check_in_time(node).problems == [("pcie.hung", "fail", "GPU 3")]


def test_a_hung_drive_is_named(node):
    block_reads_of(node.write() / "sys/class/nvme/nvme0/state")
    assert check_in_time(node).problems == [("host.hung", "fail", "nvme0")]


def test_a_crash_in_the_library_is_unknown(node):
    result = node.change("gpu 3", call="nvmlDeviceGetName", answer="crash").check()
    assert (result.verdict, result.exit_code) == ("unknown", 3)
    assert "crashed" in result.stderr


def test_a_crash_on_one_gpu_does_not_hide_a_fault_on_the_next(node):
    node.change("gpu 0", call="nvmlDeviceGetHandleByIndex_v2", answer="crash")
    assert node.set("gpu 7", remap_failed=True).check().problems == [
        ("gpu.remap-failed", "fail", "GPU 7")
    ]
