"""The configuration that a report carries for nodevet fleet."""

import json
import re
from pathlib import Path

from tests.fleet.reports import report
from tests.rig import command

MANUAL = Path(__file__).parents[2] / "docs" / "fleet.md"


def test_a_live_node_lists_its_configuration_and_none_of_its_identity(node):
    found = node.set("gpu 2", vbios="96.00.30").check().json["configuration"]
    assert found["platform"] == {"product": "Simulated server", "gpu": "NVIDIA H100 80GB HBM3"}
    assert (found["gpus"], found["vbios"]["GPU 2"]) == ({"host": "8"}, "96.00.30")
    assert found["nearest_nic"]["GPU 7"] == "mlx5_7 at PIX"
    gpu, nic = node.world.snapshot.gpus[0], node.world.snapshot.nics[0]
    assert not [own for own in (gpu.serial, gpu.uuid, nic.guid) if own in json.dumps(found)]


def test_a_reading_that_was_refused_is_left_out(node):
    node.change("gpu 1", call="nvmlDeviceGetVbiosVersion", answer="NO_PERMISSION")
    assert set(node.check().json["configuration"]["vbios"]) == {
        f"GPU {index}" for index in range(8) if index != 1
    }


def test_an_excerpt_gives_no_counts():
    listing = "GPU 0: NVIDIA L4 (UUID: GPU-00000000-0000-0000-0000-000000000000)\n"
    found = command.check("-", input=listing).json["configuration"]
    assert found["gpu_model"] == {"GPU 0": "NVIDIA L4"}
    assert not {"nics", "nvswitches"} & set(found)


def test_every_aspect_is_in_the_manual():
    aspects = {*report()["configuration"], *report(base="gb200")["configuration"]}
    assert aspects <= set(re.findall(r"`(\w+)`", MANUAL.read_text()))
