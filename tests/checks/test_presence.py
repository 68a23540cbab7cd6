import pytest

from nodevet.rules.gpu_models import gpu_model


@pytest.mark.parametrize("error", ["GPU_IS_LOST", "UNKNOWN", "IRQ_ISSUE"])
def test_a_lost_gpu_is_named_and_the_others_are_still_judged(node, error):
    node.change("gpu 3", call="*", answer=error).set("gpu 6", remap_failed=True)
    result = node.check()
    assert set(result.problems) == {
        ("gpu.lost", "fail", "GPU 3"),
        ("gpu.remap-failed", "fail", "GPU 6"),
    }
    assert result.finding("gpu.lost")["pci"] == node.address(3)
    assert result.json["inventory"]["gpus"] == 8


def test_a_gpu_whose_sensors_all_give_unknown_error_is_lost(node):
    failed = {"missing": "failed"}
    node.set("gpu 3", temperature_c=failed, power_w=failed, utilization_percent=failed)
    assert node.check().problems == [("gpu.lost", "fail", "GPU 3")]


def test_a_gpu_lost_half_way_through_its_readings_is_lost(node):
    node.change("gpu 3", call="nvmlDeviceGetFieldValues", answer="GPU_IS_LOST")
    assert node.check().problems == [("gpu.lost", "fail", "GPU 3")]


def test_a_gpu_short_of_power_sends_the_technician_to_its_cables(node):
    node.change("gpu 3", call="nvmlDeviceGetHandleByIndex_v2", answer="INSUFFICIENT_POWER")
    assert node.check().finding("gpu.lost")["action"] == "check-power"


def test_a_gpu_that_we_may_not_read_makes_the_verdict_unknown(node):
    result = node.change("gpu 3", call="*", answer="NO_PERMISSION").check()
    assert (result.verdict, result.exit_code, result.problems) == ("unknown", 3, [])


def test_a_gpu_on_the_bus_that_the_driver_does_not_list(node):
    address = node.address(5)
    result = node.change("gpu 5", unlist=True).check()
    assert result.problems == [("gpu.not-in-driver", "fail", f"GPU {address}")]


def test_a_container_with_some_of_the_gpus_is_no_fault(node):
    for index in range(1, 8):
        node.change(f"gpu {index}", unlist=True)
    result = node.set("host", sees_all_gpus=False).check()
    assert (result.verdict, result.status("gpu.not-in-driver")) == ("pass", "not-checked")


def test_a_container_with_every_device_file_can_prove_a_gpu_absent(node):
    node.change("gpu 5", unlist=True).set("host", sees_all_gpus=False).write()
    (node.root / "dev/nvidia5").touch()
    assert node.check().status("gpu.not-in-driver") == "finding"


def test_a_gpu_set_aside_for_a_guest_is_no_fault(rig):
    result = rig("pcie-t4").set("gpu 3 pci", driver="vfio-pci").change("gpu 3", unlist=True).check()
    assert (result.verdict, result.status("gpu.not-in-driver")) == ("pass", "pass")


@pytest.mark.parametrize("base", ["hgx-h100", "hgx-a100", "hgx-b200", "vm-h100"])
def test_seven_gpus_of_a_board_of_eight_fail_with_no_config(rig, base):
    result = rig(base).change("gpu 2", remove=True).check()
    assert result.verdict == "fail"
    assert result.finding("gpu.count")["summary"] == "only 7 of 8 GPUs are present"


def test_three_cards_are_a_fault_only_if_four_are_expected(rig):
    node = rig("pcie-t4").change("gpu 2", remove=True)
    assert node.check().verdict == "pass"
    assert node.check(*node.config("[expect]\ngpus = 4")).problems == [
        ("gpu.count", "fail", "GPU on NUMA node 1")
    ]


def test_a_guest_with_one_gpu_of_a_board_passes(rig):
    node = rig("vm-h100", gpus=1, nics=0, wiring="none")
    assert node.check().verdict == "pass"


@pytest.mark.parametrize(
    ("state", "rule"),
    [("mismatch", "driver.mismatch"), ("not-loaded", "driver.broken"), ("broken", "driver.broken")],
)
def test_a_driver_that_does_not_start_fails(node, state, rule):
    result = node.set("driver", state=state).check()
    assert (result.problems, result.exit_code) == ([(rule, "fail", "driver")], 1)
    assert result.status("gpu.lost") == "not-checked"


def test_a_missing_library_beside_a_loaded_module_is_unknown(node):
    result = node.set("driver", state="no-library").check()
    assert (result.verdict, result.problems) == ("unknown", [])


def test_gpus_with_no_driver_at_all_fail(rig):
    node = rig("pcie-t4").set("driver", state="no-library").set("host", modules=["nvme"])
    node.set("gpu * pci", driver="nouveau")
    assert node.check().problems == [("driver.broken", "fail", "driver")]


def test_a_driver_that_denies_us_is_unknown(node):
    assert node.change(call="nvmlInitWithFlags", answer="NO_PERMISSION").check().exit_code == 3


@pytest.mark.parametrize("state", ["no-library", "not-loaded", "ready", "broken", "mismatch"])
def test_no_gpu_warns_and_points_to_the_demo(rig, state):
    node = rig("desktop", gpus=0).set("driver", state=state)
    result = node.check()
    assert (result.problems, result.exit_code) == ([("gpu.none", "warn", "node")], 0)
    assert "nodevet check --demo" in result.finding("gpu.none")["advice"]
    assert node.check(*node.config("[expect]\ngpus = 0")).verdict == "pass"
    assert node.check(*node.config("[expect]\ngpus = 2")).verdict == "fail"


@pytest.mark.parametrize("state", ["not-loaded", "broken"])
def test_a_container_that_is_shut_out_of_a_working_driver_is_unknown(node, state):
    node.change("gpu *", unlist=True).set("host", sees_all_gpus=False).set("driver", state=state)
    assert node.check().exit_code == 3


def test_one_erring_core_reading_warns_and_many_errors_fail(node):
    failed = {"missing": "failed"}
    assert node.set("gpu 3", power_w=failed).check().problems == [("gpu.lost", "warn", "GPU 3")]
    node.set(
        "gpu 3", clock_reasons=failed, sm_clock_mhz=failed, fan_percent=failed, remap_failed=failed
    )
    assert node.check().problems == [("gpu.lost", "fail", "GPU 3")]


def test_a_cube_mesh_with_a_gpu_gone_blames_that_gpu_and_not_its_peers(rig):
    result = rig("cube-mesh-v100").change("gpu 3", remove=True).check()
    assert result.problems == [("gpu.count", "fail", "GPU module 4")]


def test_a_guest_that_shows_its_hosts_product_name_is_not_held_to_its_profile(rig):
    result = rig("dell-xe9680-h100", virtual=True, gpus=2, nvswitches=0, nics=0).check()
    assert (result.json["profile"], result.verdict) == (None, "pass")


def test_a_guest_on_the_switches_with_six_gpus_has_lost_two(rig):
    assert rig("vm-h100", gpus=6, nics=0).check().finding("gpu.count")["severity"] == "fail"
    assert rig("vm-h100", gpus=6, nics=0, wiring="none").check().verdict == "warn"
    assert rig("vm-h100", gpus=4, nics=0).check().verdict == "pass"


def test_two_missing_cards_are_not_placed(rig):
    node = rig("pcie-t4").change("gpu [12]", remove=True)
    assert node.check(*node.config("[expect]\ngpus = 4")).finding("gpu.count")["device"] == "node"


def test_a_guests_missing_adapter_is_named_from_the_gap(rig):
    result = rig("vm-h100").change("nic mlx5_3", remove=True).check()
    assert result.problems == [("ib.rail-missing", "warn", "mlx5_3")]


@pytest.mark.parametrize(
    ("base", "nics", "status"),
    [
        ("aws-p5", 31, "finding"),
        ("aws-p4d", 3, "finding"),
        ("aws-p5", 16, "pass"),
        ("aws-p4d", 1, "pass"),
    ],
)
def test_a_guest_one_adapter_short_of_an_even_share_warns(rig, base, nics, status):
    node = rig(base)
    for nic in node.world.snapshot.nics[nics:]:
        node.change(f"nic {nic.name}", remove=True)
    result = node.check()
    assert (result.status("ib.rail-missing"), result.exit_code) == (status, 0)


@pytest.mark.parametrize("error", ["NOT_READY", "NO_DATA", "MEMORY", "OPERATING_SYSTEM"])
def test_an_error_that_is_not_about_the_gpu_does_not_fail_it(rig, error):
    node = rig("desktop")
    for call in ("PowerUsage", "UtilizationRates"):
        node.change("gpu 1", call=f"nvmlDeviceGet{call}", answer=error)
    assert node.check().verdict == "pass"
    for call in ("Temperature", "TemperatureV", "MemoryInfo", "MemoryInfo_v2"):
        node.change("gpu 1", call=f"nvmlDeviceGet{call}", answer=error)
    assert node.check().verdict == "unknown"


@pytest.mark.parametrize(
    ("name", "listed"),
    [("Quadro P1000", False), ("Quadro GV100", False), ("Tesla V100S-PCIE-32GB", True)],
)
def test_a_workstation_card_is_not_taken_for_a_data_centre_one(name, listed):
    assert (gpu_model(None, name) is not None) == listed
