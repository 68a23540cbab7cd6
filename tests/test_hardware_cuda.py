"""The GPU probe on a real GPU. It loads idle GPUs for some seconds, and changes nothing."""

import shutil

import pytest

from tests.rig.command import Checked, run
from tests.test_hardware import nvidia_smi

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not nvidia_smi("uuid"), reason="needs an NVIDIA GPU and its driver"),
]
_MOST_A_LINK_CARRIES = 2e12


def probe(folder, *arguments):
    return Checked(run("probe", "gpu", "--json", "--db", folder / "db", *arguments, timeout=900))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return probe(tmp_path_factory.mktemp("probe"), "--dcgm", "off")


def test_every_gpu_and_pair_is_measured_and_verified(result):
    count = sum(mode != ["Enabled"] for mode in nvidia_smi("mig.mode.current"))
    if not count:
        pytest.skip("every GPU is in MIG mode")
    values = [each["value"] for each in result.json["probes"][0]["measurements"]]
    rates = [value for value in values if isinstance(value, float)]
    assert len(rates) == 2 * count + count * (count - 1), result.json["not_checked"]
    assert all(1e8 < rate < _MOST_A_LINK_CARRIES for rate in rates)
    assert result.status("probe.wrong-data") == "pass"


def test_a_sound_node_raises_no_alarm(result):
    assert [each for each in result.problems if each[0].startswith(("probe.", "bandwidth."))] == []


@pytest.mark.skipif(not shutil.which("dcgmi"), reason="needs DCGM")
def test_dcgm_takes_our_command_line(tmp_path):
    diagnostic = probe(tmp_path).json["probes"][-1]
    assert any(note.startswith("passed") for note in diagnostic["notes"]), diagnostic
