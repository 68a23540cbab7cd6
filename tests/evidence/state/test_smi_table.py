import pytest

from nodevet.model.gpu import DriverState, GpuProcess
from nodevet.model.reading import UNTOLD, Why
from tests.evidence.state.saved import MIB, cited, edited, problems, sample, snapshot, told, verdict

SENSORS = (
    "| N/A   35C    P0             47W /  300W |      88MiB /  81920MiB |     N/A      Default |"
)


def test_values():
    text = sample("table.txt")
    node = snapshot(text)
    assert told(node.driver) == {
        "state": DriverState.READY,
        "error": "",
        "version": "560.35.03",
        "cuda_version": "12.6",
    }
    assert told(node.gpus[0]) == {
        "index": 0,
        "name": "NVIDIA A100 80GB PCIe",
        "pci": "0000:3b:00.0",
        "persistence": True,
        "ecc_enabled": True,
        "ecc_uncorrected": 0,
        "temperature_c": 61,
        "power_w": 284,
        "power_limit_w": 300,
        "memory_used_bytes": 70112 * MIB,
        "memory_total_bytes": 81920 * MIB,
        "utilization_percent": 97,
        "mig_enabled": False,
        "processes": (GpuProcess(pid=40217, name="python train.py", memory_bytes=70100 * MIB),),
    }
    assert node.gpus[0].fan_percent.why is Why.UNSUPPORTED
    assert node.gpus[0].remap_pending == UNTOLD
    assert "61C" in cited(text, node.gpus[0], "temperature_c")
    assert not node.complete


def test_mig_instances_are_not_gpus():
    [_, gpu] = snapshot(sample("table.txt")).gpus
    assert (gpu.mig_enabled, gpu.ecc_enabled, gpu.memory_total_bytes) == (True, True, 81920 * MIB)
    assert gpu.ecc_uncorrected.why is Why.UNSUPPORTED
    assert gpu.processes == ()


def test_uncorrected_errors_of_a_gpu_or_an_instance():
    assert problems(edited("table.txt", "   0 |\n| N/A   61C", "   2 |\n| N/A   61C")) == [
        ("gpu.ecc-uncorrected", "GPU 0")
    ]
    assert problems(edited("table.txt", "42      0", "42      1")) == [
        ("gpu.ecc-uncorrected", "GPU 1")
    ]


def test_old_layout():
    [gpu] = snapshot(sample("table-old.txt")).gpus
    assert (gpu.pci, gpu.fan_percent, gpu.temperature_c) == ("0000:02:00.0", 100, 74)
    assert gpu.power_w.why is gpu.power_limit_w.why is gpu.ecc_enabled.why is Why.UNSUPPORTED
    assert gpu.processes == (GpuProcess(pid=1288, name="/usr/bin/X", memory_bytes=298 * MIB),)


def test_newer_banner():
    text = sample("table.txt").replace("Driver V", "KMD V").replace("CUDA V", "CUDA UMD V")
    driver = snapshot(text).driver
    assert (driver.version, driver.cuda_version) == ("560.35.03", "12.6")


@pytest.mark.parametrize(
    ("row", "lost"),
    [
        ("|ERR!  ERR! ERR!    ERR! / ERR! | 0MiB / 81920MiB | ERR! Default |", True),
        ("|ERR!  ERR! ERR!    N/A  /  N/A | 1MiB / 81920MiB | N/A Default |", True),
        ("|ERR!  44C P0    ERR! / 300W | GPU is lost | 0% Default |", True),
        ("|ERR!  35C P0    47W / 300W | 1MiB / 81920MiB | 0% Default |", False),
        ("|ERR!  35C P0    ERR! / 300W | 1MiB / 81920MiB | 0% Default |", False),
        ("|ERR!  0C P8    N/A / N/A | Not Supported | N/A Default |", False),
    ],
)
def test_lost_only_when_core_readings_fail(row, lost):
    text = edited("table.txt", SENSORS, row)
    assert snapshot(text).gpus[1].fan_percent.why is Why.FAILED
    assert (verdict(text) == "fail") is lost
    assert problems(text) == [("gpu.lost", "GPU 1")] or not (lost or problems(text))


def test_rows_without_the_heading():
    [gpu] = snapshot("\n".join(sample("table.txt").splitlines()[12:14])).gpus
    assert (gpu.index, gpu.temperature_c) == (1, 35)


@pytest.mark.parametrize(
    ("which", "reason", "index", "pci", "code"),
    [
        (
            " 0000:AF:00.0",
            "GPU is lost.  Reboot the system to recover this GPU",
            None,
            "0000:af:00.0",
            15,
        ),
        ("0000:AF:00.0", "Unknown Error", None, "0000:af:00.0", 999),
        ("3: 0000:AF:00.0", "Unknown Error", 3, "0000:af:00.0", 999),
        ("3", "GPU requires reset", 3, UNTOLD, 16),
    ],
)
def test_no_device_handle(which, reason, index, pci, code):
    [gpu] = snapshot(f"Unable to determine the device handle for GPU{which}: {reason}").gpus
    assert (gpu.index, gpu.pci, gpu.trouble.why, gpu.trouble.code) == (index, pci, Why.LOST, code)
    assert gpu.cite("trouble") == "saved:1"


def test_messages_join_the_table():
    lost = "Unable to determine the device handle for GPU2: 0000:D8:00.0: Unknown Error\n"
    text = lost + sample("table.txt") + "WARNING: infoROM is corrupted at gpu 0000:AF:00.0\n"
    assert len(snapshot(text).gpus) == 3
    assert problems(text) == [("gpu.lost", "GPU 2"), ("gpu.inforom", "GPU 1")]


@pytest.mark.parametrize(
    ("message", "expected", "rules"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "fail", ["driver.mismatch"]),
        ("Failed to initialize NVML: Unknown Error", "fail", ["driver.broken"]),
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
            "fail",
            ["driver.broken"],
        ),
        ("No devices were found", "warn", ["gpu.none"]),
        ("Failed to initialize NVML: Insufficient Permissions", "unknown", []),
        ("Failed to initialize NVML: GPU access blocked by the operating system", "unknown", []),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", "unknown", []),
        (
            "Unable to determine the device handle for GPU0000:01:00.0: Insufficient Permissions",
            "unknown",
            [],
        ),
        ("Failed to initialize NVML: Insuffic", "unknown", []),
        ("2025-01-07 10:00:00 job 7: Failed to initialize NVML: Unknown Error", "unknown", []),
    ],
)
def test_messages(message, expected, rules):
    assert verdict(message) == expected
    assert [rule for rule, _ in problems(message)] == rules


def test_library_version_of_a_mismatch():
    text = (
        "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 565.57\n"
    )
    assert snapshot(text).driver.library_version == "565.57"
