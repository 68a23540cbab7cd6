"""The fabric probes with the vendors' real programs. They load the GPUs and the adapters."""

import shutil

import pytest

from tests.rig.command import Checked, run
from tests.test_hardware import nvidia_smi, pytestmark

__all__ = ["pytestmark"]


@pytest.mark.parametrize(
    ("probe", "program", "gpus", "figure"),
    [
        ("nvlink", "nvbandwidth", 1, "host_to_device"),
        ("nccl", "all_reduce_perf", 2, "all_reduce_busbw"),
        ("ib", "ib_write_bw", 1, "rdma_write"),
    ],
)
def test_the_real_program_gives_a_figure(tmp_path, probe, program, gpus, figure):
    if shutil.which(program) is None or len(nvidia_smi("uuid")) < gpus:
        pytest.skip(f"needs {program} and {gpus} GPUs")
    result = Checked(run("probe", probe, "--json", "--db", tmp_path / "db", timeout=400))
    if "no InfiniBand or RoCE port" in str(result.gaps("probe.completed")):
        pytest.skip("needs an active port")
    assert result.json["measurements"][figure] > 1e8
