import pytest

from nodevet.sim.scenario import scenario_names

# Those named after a maker's machine differ only in their profile, which test_profiles covers.
HEALTHY = [name for name in scenario_names() if not name.startswith(("demo", "dell", "dgx-1"))]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_node_passes(rig, name):
    node = rig(name)
    result = node.check()
    assert (result.verdict, result.exit_code, result.problems) == ("pass", 0, [])
    assert result.json["inventory"]["gpus"] == node.scenario.node.gpus
    assert result.status("gpu.lost") == "pass"


def test_an_old_driver_still_shows_faults(node):
    for call in (
        "FieldValues",
        "TemperatureV",
        "MarginTemperature",
        "MemoryInfo_v2",
        "CurrentClocksEventReasons",
        "ComputeRunningProcesses_v3",
        "GpuFabricInfoV",
        "SramEccErrorStatus",
        "Architecture",
    ):
        node.change(call=f"nvmlDeviceGet{call}", answer="absent")
    healthy = node.check()
    assert healthy.verdict == "pass"
    assert healthy.gaps("gpu.sram-threshold")[0]["remedy"] == "upgrade the NVIDIA driver"
    node.set("gpu 1", remap_failed=True).set("gpu 2", clock_reasons=0x88)
    node.set("gpu 3 link 17", state="down").set("gpu 4", ecc_uncorrected=1)
    assert {(rule, device) for rule, _, device in node.check().problems} == {
        ("gpu.remap-failed", "GPU 1"),
        ("gpu.power-brake", "GPU 2"),
        ("nvlink.down", "GPU 3"),
        ("gpu.ecc-uncorrected", "GPU 4"),
    }
