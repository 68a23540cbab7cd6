import pytest

GIB = 1 << 30
JOB = [{"pid": 4242, "memory_bytes": 60 * GIB}]

FAULTS = [
    ("hgx-h100", {"ecc_uncorrected": 2}, "gpu.ecc-uncorrected", "fail", "reset-gpu"),
    ("hgx-h100", {"sram_threshold_exceeded": True}, "gpu.sram-threshold", "fail", "replace-gpu"),
    ("hgx-h100", {"remap_pending": True}, "gpu.remap-pending", "fail", "reset-gpu"),
    ("hgx-h100", {"remap_failed": True}, "gpu.remap-failed", "fail", "replace-gpu"),
    ("hgx-h100", {"repair_pending": True}, "gpu.repair-pending", "fail", "reset-gpu"),
    ("hgx-h100", {"memory_unrepairable": True}, "gpu.unrepairable", "fail", "replace-gpu"),
    ("pcie-t4", {"retirement_pending": True}, "gpu.retirement-pending", "fail", "reset-gpu"),
    ("pcie-t4", {"pages_retired_single_bit": 63}, "gpu.retired-pages", "fail", "replace-gpu"),
    ("hgx-h100", {"clock_reasons": 0x48}, "gpu.thermal-slowdown", "fail", "check-cooling"),
    ("hgx-h100", {"clock_reasons": 0x20}, "gpu.thermal-slowdown", "warn", "check-cooling"),
    ("hgx-h100", {"clock_reasons": 0x8C}, "gpu.power-brake", "fail", "check-power"),
    ("hgx-h100", {"clock_reasons": 0x08}, "gpu.hw-slowdown", "fail", "check-power"),
    ("hgx-a100", {"temperature_c": 82}, "gpu.temperature", "warn", "check-cooling"),
    ("hgx-a100", {"temperature_c": 89}, "gpu.temperature", "fail", "check-cooling"),
    ("hgx-a100", {"memory_temperature_c": 93}, "gpu.temperature", "warn", "check-cooling"),
    (
        "hgx-h100",
        {"temperature_c": 88, "thermal_margin_c": -1},
        "gpu.temperature",
        "warn",
        "check-cooling",
    ),
    (
        "hgx-h100",
        {"temperature_c": 89, "thermal_margin_c": -2},
        "gpu.temperature",
        "fail",
        "check-cooling",
    ),
    (
        "hgx-h100",
        {"memory_temperature_c": 98, "thermal_margin_c": -3},
        "gpu.temperature",
        "fail",
        "check-cooling",
    ),
    ("hgx-h100", {"power_limit_w": 500}, "gpu.power-limit", "warn", "configure"),
    ("hgx-h100", {"recovery_action": 1}, "gpu.recovery-action", "fail", "reset-gpu"),
    ("hgx-h100", {"recovery_action": 2}, "gpu.recovery-action", "fail", "reboot"),
    ("hgx-h100", {"recovery_action": 3}, "gpu.recovery-action", "warn", "restart-app"),
    ("hgx-h100", {"recovery_action": 42}, "gpu.recovery-action", "warn", "watch"),
    ("hgx-h100", {"inforom_valid": False}, "gpu.inforom", "warn", "service"),
    (
        "hgx-h100",
        {"ecc_enabled": False, "ecc_enabled_after_reset": False},
        "gpu.ecc-off",
        "warn",
        "configure",
    ),
    ("hgx-h100", {"vbios": "96.00.99.00.01"}, "gpu.vbios-mixed", "warn", "configure"),
    ("hgx-h100", {"memory_used_bytes": 60 * GIB}, "gpu.memory-held", "warn", "reset-gpu"),
    ("hgx-h100", {"pcie_replays": 1000}, "pcie.replays", "warn", "watch"),
]
NEAR_MISSES = [
    ("hgx-h100", {"ecc_uncorrected_lifetime": 7, "ecc_corrected": 90}, "gpu.ecc-uncorrected"),
    ("hgx-h100", {"ecc_uncorrected_lifetime": 2}, "gpu.sram-threshold"),
    ("hgx-h100", {"rows_remapped_uncorrectable": 8}, "gpu.remap-failed"),
    ("hgx-h100", {"rows_remapped_correctable": 3}, "gpu.remap-pending"),
    ("hgx-h100", {"rows_remapped_correctable": 1}, "gpu.repair-pending"),
    ("hgx-h100", {"rows_remapped_uncorrectable": 1}, "gpu.unrepairable"),
    ("pcie-t4", {"pages_retired_double_bit": 2}, "gpu.retirement-pending"),
    ("pcie-t4", {"pages_retired_single_bit": 62}, "gpu.retired-pages"),
    ("hgx-h100", {"clock_reasons": 0x4, "utilization_percent": 100}, "gpu.power-brake"),
    ("hgx-h100", {"clock_reasons": 0x717}, "gpu.thermal-slowdown"),
    ("hgx-a100", {"temperature_c": 81, "memory_temperature_c": 91}, "gpu.temperature"),
    ("hgx-h100", {"thermal_margin_c": 0, "slowdown_c": 89}, "gpu.temperature"),
    ("hgx-h100", {"thermal_margin_c": -5, "slowdown_c": 89}, "gpu.temperature"),
    ("hgx-h100", {"power_limit_w": 690}, "gpu.power-limit"),
    ("hgx-h100", {"vbios": "1.2", "part_number": "another maker"}, "gpu.vbios-mixed"),
    ("hgx-h100", {"memory_used_bytes": 60 * GIB, "processes": JOB}, "gpu.memory-held"),
    ("hgx-h100", {"pcie_replays": 174}, "pcie.replays"),
]


@pytest.mark.parametrize(("base", "readings", "rule", "severity", "action"), FAULTS)
def test_a_fault_blames_that_gpu_alone(rig, base, readings, rule, severity, action):
    node = rig(base).set("gpu 3", **readings)
    result = node.check()
    assert result.problems == [(rule, severity, "GPU 3")]
    assert (result.verdict, result.exit_code) == (severity, int(severity == "fail"))
    finding = result.finding(rule)
    assert (finding["pci"], finding["action"]) == (node.address(3), action)
    assert finding["evidence"]
    assert "<" not in finding["advice"]


@pytest.mark.parametrize(("base", "readings", "rule"), NEAR_MISSES)
def test_a_near_miss_passes(rig, base, readings, rule):
    result = rig(base).set("gpu 3", **readings).check()
    assert (result.verdict, result.status(rule)) == ("pass", "pass")


@pytest.mark.parametrize("why", ["denied", "failed"])
@pytest.mark.parametrize(
    ("field", "rule"),
    [
        ("remap_failed", "gpu.remap-failed"),
        ("ecc_uncorrected", "gpu.ecc-uncorrected"),
        ("clock_reasons", "gpu.power-brake"),
    ],
)
def test_one_unreadable_reading_is_neither_a_pass_nor_a_lost_gpu(node, field, rule, why):
    result = node.set("gpu 3", **{field: {"missing": why}}).check()
    assert (result.verdict, result.status(rule)) == ("pass", "not-checked")
    assert result.gaps(rule)[0]["devices"] == ["GPU 3"]


def test_a_blip_of_hardware_slowdown_passes(node):
    node.table[3, "CurrentClocksEventReasons"] = "8|0"
    assert node.check().status("gpu.hw-slowdown") == "pass"


def test_a_desktop_card_needs_no_ecc(rig):
    node = rig("desktop")
    assert node.check().status("gpu.ecc-uncorrected") == "not-applicable"
    result = node.set("gpu *", ecc_enabled=False, ecc_enabled_after_reset=False).check()
    assert (result.verdict, result.status("gpu.ecc-off")) == ("pass", "not-applicable")


def test_a_power_limit_that_the_site_chose_passes(node):
    node.set("gpu *", power_limit_w=500)
    assert node.check(*node.config("[expect]\npower_limit_watts = 500")).verdict == "pass"


def test_memory_is_not_called_orphaned_where_processes_are_hidden(node):
    node.set("gpu 3", memory_used_bytes=60 * GIB)
    node.set("host", sees_all_gpus=False, sees_all_processes=False)
    result = node.check()
    assert (result.verdict, result.status("gpu.memory-held")) == ("pass", "not-checked")


def test_a_hot_gpu_that_reports_no_limit_still_warns(node):
    node.set("gpu 3", thermal_margin_c={"missing": "absent"})
    assert node.check().status("gpu.temperature") == "not-checked"
    assert node.set("gpu 3", temperature_c=90).check().verdict == "warn"


def test_memory_that_a_job_frees_as_we_read_is_not_held(node):
    node.table[3, "MemoryInfo"] = f"{80 * GIB} {60 * GIB} 0|{80 * GIB} 0 0"
    assert node.check().status("gpu.memory-held") == "pass"


def test_a_margin_past_slowdown_fails_a_gpu_that_is_shedding_heat(rig):
    node = rig("desktop").set("gpu 1", temperature_c=85, thermal_margin_c=-2)
    assert node.check().verdict == "warn"
    assert node.set("gpu 1", clock_reasons=0x20).check().verdict == "fail"
