"""nvidia-smi -q, as text and as XML."""

import re

import pytest

from nodevet.model.gpu import ClockReason, Fabric, FabricState, GpuProcess
from nodevet.model.reading import UNTOLD, Why
from tests.evidence.state.saved import MIB, cited, edited, problems, sample, snapshot, told, verdict

both_forms = pytest.mark.parametrize("name", ["query.txt", "query.xml"])


def with_value(name, label, tag, value):
    """The sample with one reading of its last GPU changed."""
    pattern = (
        rf"(?s)(.*\n *{label} +: )[^\n]*" if name.endswith("txt") else rf"(?s)(.*<{tag}>)[^<]*"
    )
    text, changes = re.subn(pattern, lambda m: m[1] + value, sample(name), count=1)
    assert changes
    return text


def grep(text, pattern, after=0):
    lines = text.splitlines()
    found = [
        lines[at : at + after + 1] for at, line in enumerate(lines) if re.search(pattern, line)
    ]
    return ("--\n" if after else "").join("\n".join(group) + "\n" for group in found)


@both_forms
def test_values(name):
    node = snapshot(sample(name))
    assert (node.driver.version, node.driver.cuda_version) == ("575.57.08", "12.9")
    assert told(node.gpus[1]) == {
        "index": 1,
        "pci": "0000:db:00.0",
        "device_id": 0x2330,
        "name": "NVIDIA H100 80GB HBM3",
        "uuid": "GPU-5e1f00a1-7c2d-4b8e-9a31-0c6d2f4e8b11",
        "serial": "1654321000001",
        "minor": 3,
        "vbios": "96.00.99.00.01",
        "architecture": "Hopper",
        "persistence": True,
        "mig_enabled": False,
        "recovery_action": 0,
        "pcie_generation": 5,
        "pcie_max_generation": 5,
        "pcie_width": 16,
        "pcie_max_width": 16,
        "pcie_replays": 12,
        "clock_reasons": ClockReason.SW_POWER_CAP,
        "memory_total_bytes": 81559 * MIB,
        "memory_used_bytes": 60210 * MIB,
        "bar1_bytes": 131072 * MIB,
        "utilization_percent": 99,
        "ecc_enabled": True,
        "ecc_enabled_after_reset": True,
        "ecc_corrected": 14,
        "ecc_uncorrected": 0,
        "ecc_corrected_lifetime": 230,
        "ecc_uncorrected_lifetime": 0,
        "sram_threshold_exceeded": False,
        "repair_pending": False,
        "rows_remapped_correctable": 1,
        "rows_remapped_uncorrectable": 0,
        "remap_pending": False,
        "remap_failed": False,
        "temperature_c": 58,
        "thermal_margin_c": 29,
        "slowdown_margin_c": -2,
        "memory_temperature_c": 66,
        "power_w": 688.41,
        "power_limit_w": 700,
        "default_power_limit_w": 700,
        "sm_clock_mhz": 1755,
        "max_sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "fabric": Fabric(state=FabricState.COMPLETED, clique=7),
        "processes": (GpuProcess(pid=9101, name="python", memory_bytes=60200 * MIB),),
    }
    assert node.gpus[1].retirement_pending.why is Why.UNSUPPORTED
    assert "688.41" in cited(sample(name), node.gpus[1], "power_w")
    assert [each.incomplete for each in node.inputs] == [""]


@both_forms
@pytest.mark.parametrize(
    ("label", "tag", "value", "rule", "field"),
    [
        (
            "HW Power Brake Slowdown",
            "clocks_event_reason_hw_power_brake_slowdown",
            "Active",
            "gpu.power-brake",
            "clock_reasons",
        ),
        (
            "SW Thermal Slowdown",
            "clocks_event_reason_sw_thermal_slowdown",
            "Active",
            "gpu.thermal-slowdown",
            "clock_reasons",
        ),
        (
            "Remapping Failure Occurred",
            "remapped_row_failure",
            "Yes",
            "gpu.remap-failed",
            "remap_failed",
        ),
        (
            "SRAM Threshold Exceeded",
            "sram_threshold_exceeded",
            "Yes",
            "gpu.sram-threshold",
            "sram_threshold_exceeded",
        ),
        ("TPC Repair Pending", "tpc_repair_pending", "Yes", "gpu.repair-pending", "repair_pending"),
        (
            "GPU Recovery Action",
            "gpu_recovery_action",
            "Drain and Reset",
            "gpu.recovery-action",
            "recovery_action",
        ),
        ("State", "state", "In Progress", "nvlink.fabric", "fabric"),
        ("Status", "status", "Insufficient Resources", "nvlink.fabric", "fabric"),
        ("Bandwidth", "bandwidth", "Degraded", "nvlink.fabric", "fabric"),
        ("Performance State", "performance_state", "GPU requires reset", "gpu.lost", "trouble"),
        ("Product Brand", "product_brand", "GPU is lost", "gpu.lost", "trouble"),
    ],
)
def test_a_fault_is_found_and_cited(name, label, tag, value, rule, field):
    text = with_value(name, label, tag, value)
    assert problems(text) == [(rule, "GPU 1")]
    assert value in cited(text, snapshot(text).gpus[1], field)


@both_forms
def test_one_error_is_not_a_lost_gpu(name):
    text = with_value(name, "Average Power Draw", "average_power_draw", "Unknown Error")
    assert snapshot(text).gpus[1].power_w.why is Why.FAILED
    assert verdict(text) in ("pass", "warn")
    assert snapshot(text).gpus[1].trouble is None
    assert problems("Unknown Error".join(text.rsplit("58 C", 1))) == [("gpu.lost", "GPU 1")]


def test_a_distance_under_the_label_of_a_limit_is_no_limit():
    text = sample("query.txt").replace("Slowdown T.Limit Temp", "Slowdown Temp")
    assert snapshot(text).gpus[0].slowdown_c.why is Why.UNSUPPORTED
    assert snapshot(text.replace("-2 C", "92 C")).gpus[0].slowdown_c == 92


def test_index_needs_the_whole_list():
    text = sample("query.txt").replace(": 2\nGPU", ": 8\nGPU")
    node = snapshot(text)
    assert [gpu.index for gpu in node.gpus] == [None, None]
    assert node.inputs[0].incomplete == "it describes 2 of 8 attached GPUs"


def test_a_mig_device_does_not_speak_for_its_gpu():
    device = """MIG Device
        Index : 0
        ECC Errors
            Volatile
                SRAM Uncorrectable : 0
        FB Memory Usage
            Total : 9984 MiB
        BAR1 Memory
            Total : 16383 MiB
    Accounting Mode"""
    gpus = snapshot(edited("query.txt", "Accounting Mode", device)).gpus
    assert [gpu.memory_total_bytes for gpu in gpus] == [81559 * MIB] * 2


def test_newest_layout():
    [gpu] = snapshot("""GPU 00000000:41:00.0
    Product Name : NVIDIA L40S-48Q
    vGPU Software Licensed Product
        Product Name : NVIDIA RTX Virtual Workstation
    Temperature
        GPU Current Temp : 47.81 C
        GPU Current T.Limit Temp : 40.2 C
        GPU Slowdown T.Limit Temp Specification : -2 C
    GPU Power Readings
        GPU Ceiling Power Limit
            Current Power Limit : 325.00 W
    Module Power Readings
        GPU Ceiling Power Limit
            Current Power Limit : 900.00 W
""").gpus
    assert told(gpu) == {
        "pci": "0000:41:00.0",
        "name": "NVIDIA L40S-48Q",
        "temperature_c": 48,
        "thermal_margin_c": 40,
        "slowdown_margin_c": -2,
        "power_limit_w": 325,
    }


def test_grep_for_pending_with_a_remark():
    text = grep(
        edited(
            "query.txt",
            "Pending                           : No\n        Remapping",
            "Pending : Yes  # why?\n        Remapping",
        ),
        "Pending",
    )
    assert [rule for rule, _ in problems(text)] == ["gpu.remap-pending"]


def test_a_paste_that_begins_under_its_heading():
    text = "Uncorrectable Error : 2\nPending : Yes\nRemapping Failure Occurred : No\n"
    assert problems(text) == [("gpu.remap-pending", "GPU")]


def test_old_ecc_and_reset_layout():
    [gpu] = snapshot("""GPU 0000:84:00.0
    GPU Reset Status
        Reset Required : Yes
        Drain and Reset Recommended : No
    Ecc Errors
        Volatile
            Single Bit
                Device Memory : 5
                Total : 7
            Double Bit
                Device Memory : 0
                Total : 2
    Retired Pages
        Single Bit ECC : 3
        Double Bit ECC : 1
        Pending : Yes
""").gpus
    assert told(gpu) == {
        "pci": "0000:84:00.0",
        "recovery_action": 1,
        "ecc_corrected": 7,
        "ecc_uncorrected": 2,
        "pages_retired_single_bit": 3,
        "pages_retired_double_bit": 1,
        "retirement_pending": True,
    }


@pytest.mark.parametrize(
    ("pattern", "after", "field", "value"),
    [
        ("Remapped Rows", 4, "rows_remapped_correctable", 1),
        ("Current Temp", 0, "memory_temperature_c", 66),
        ("Slowdown", 0, "clock_reasons", 0),
        ("Volatile", 5, "ecc_corrected", 14),
        ("Link Width", 2, "pcie_width", 16),
        ("Fabric", 2, "fabric", Fabric(state=FabricState.COMPLETED)),
        ("Product Name|VBIOS", 0, "vbios", "96.00.99.00.01"),
        ("^GPU 0|Remapping Failure", 0, "remap_failed", False),
    ],
)
def test_what_grep_leaves(pattern, after, field, value):
    gpus = snapshot(grep(sample("query.txt"), pattern, after)).gpus
    assert [getattr(gpu, field) for gpu in gpus] == [value, value]


def test_a_fragment_after_a_prompt_is_not_about_the_gpu_above():
    text = sample("query.txt") + "me@n1:~$ sh one-gpu.sh\n  Unrepairable Memory : Yes\n"
    assert problems(text) == [("gpu.unrepairable", "GPU")]


def test_zero_in_part_of_the_memory_is_not_zero():
    [gpu] = snapshot("GPU 00000000:1A:00.0\nVolatile\nSRAM Uncorrectable : 0\n").gpus
    assert gpu.ecc_uncorrected == UNTOLD


def test_other_programs_with_like_labels_are_not_gpus():
    text = " Product Name          : PowerEdge XE9680\n Serial Number : 7XK2\nFabric\nState : up\n"
    assert snapshot(text).gpus == UNTOLD


def test_more_nameless_gpus_than_a_node_has_are_refused():
    assert len(snapshot("GPU Current Temp : 40 C\n" * 64).gpus) == 64
    assert "more than 64 GPUs" in snapshot("GPU Current Temp : 40 C\n" * 65).inputs[0].incomplete


def test_xml_on_one_line_or_without_its_root():
    text = sample("query.xml")
    expected = [told(gpu) for gpu in snapshot(text).gpus]
    assert [told(gpu) for gpu in snapshot(text.replace("\n", "")).gpus] == expected
    [gpu] = snapshot(text[text.index("<gpu ") : text.index("</gpu>") + 6]).gpus
    assert told(gpu) | {"index": 0} == expected[0]


def test_xml_with_a_process_name_that_is_not_escaped():
    text = sample("query.xml").replace(">python<", ">a && b <in<")
    assert [gpu.processes[0].name for gpu in snapshot(text).gpus] == ["a && b <in"] * 2


def test_xml_entities_stay_text(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    prologue = f'<!DOCTYPE nvidia_smi_log [<!ENTITY a "expanded"><!ENTITY b SYSTEM "{secret}">]>\n'
    body = sample("query.xml").split("\n", 2)[2].replace("NVIDIA H100 80GB HBM3", "&a;&b;")
    assert snapshot(prologue + body).gpus[0].name == "&a;&b;"


def test_xml_that_nests_too_deep_is_refused():
    text = "<nvidia_smi_log>" + "<gpu>\n" * 5000
    assert verdict(text) == "unknown"
    assert "more than 16 deep" in snapshot(text).inputs[0].incomplete


@pytest.mark.parametrize("name", ["query.txt", "query.xml"])
def test_a_margin_past_the_printed_slowdown_limit_fails_a_hot_gpu(name):
    text = sample(name)
    hot = text.replace("29 C", "-3 C").replace(f"{snapshot(text).gpus[0].temperature_c} C", "90 C")
    assert verdict(hot) == "fail"
    assert verdict(hot.replace("-2 C", "-4 C")) == "warn"
