"""probe gds with the real gdsio, on a real GPU."""

import os

import pytest

from tests.rig import command
from tests.test_hardware import pytestmark  # noqa: F401


def test_gdsio_takes_our_command_lines(tmp_path):
    (folder := tmp_path / "data").mkdir()
    options = ["--gpus", "0", "--size", "64MiB", "--db", tmp_path / "db", "--json"]
    result = command.Checked(command.run("probe", "gds", folder, *options))
    if "gdsio is not installed" in str(result.gaps("probe.completed")):
        pytest.skip("needs gds-tools")
    figures = result.json["measurements"]
    assert figures["bounce_read"] > 0
    assert ("gds_read" in figures) == (result.status("io.gds-path") == "pass")
    assert result.status("probe.wrong-data") == "pass"
    assert os.listdir(folder) == []
