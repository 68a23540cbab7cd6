"""Our readings against nvidia-smi's, on a real GPU. They change nothing on the machine."""

import shutil
import subprocess

import pytest

from nodevet.model.pci import pci_address
from nodevet.model.reading import Missing, Why
from tests.agent.collectors.snapshots import snapshot_of
from tests.rig.command import check


def nvidia_smi(*fields):
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return (
        [line.split(", ") for line in result.stdout.splitlines()] if result.returncode == 0 else []
    )


pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not nvidia_smi("uuid"), reason="needs an NVIDIA GPU and its driver"),
]


@pytest.fixture(scope="module")
def gpus():
    return snapshot_of("/").gpus


def test_identity_agrees_with_nvidia_smi(gpus):
    rows = nvidia_smi("uuid", "name", "vbios_version", "pci.bus_id")
    assert [[g.uuid, g.name, g.vbios, g.pci] for g in gpus] == [
        [*r[:3], pci_address(r[3])] for r in rows
    ]


def test_units_agree_with_nvidia_smi(gpus):
    rows = nvidia_smi(
        "temperature.gpu", "enforced.power.limit", "memory.total", "pcie.link.width.current"
    )
    for gpu, row in zip(gpus, rows, strict=True):
        ours = (gpu.temperature_c, gpu.power_limit_w, gpu.memory_total_bytes, gpu.pcie_width)
        for reading, text, scale, slack in zip(
            ours, row, (1, 1, 1 << 20, 1), (10, 1, 1, 0), strict=True
        ):
            if "N/A" not in text:
                assert reading / scale == pytest.approx(float(text), abs=slack)


def test_no_reading_fails_outright(gpus):
    readings = {
        (gpu.index, name): getattr(gpu, name) for gpu in gpus for name in gpu.__struct_fields__
    }
    assert {
        k: r for k, r in readings.items() if isinstance(r, Missing) and r.why is Why.FAILED
    } == {}


def test_the_node_can_be_judged():
    result = check()
    assert result.verdict in ("pass", "warn"), result.problems
    assert result.json["inventory"]["gpus"] == len(nvidia_smi("uuid"))
