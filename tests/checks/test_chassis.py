"""The chassis rules, on saved ipmitool output and on a node's hwmon files."""

import pytest

from tests.rig import command

HEALTHY = {
    "Inlet Temp": "04h | ok  |  7.1 | 22 degrees C",
    "GPU Inlet Temp": "05h | ok  |  7.1 | 46 degrees C",
    "FAN1": "41h | ok  | 29.1 | 8400 RPM",
    "FAN2": "42h | ok  | 29.2 | 8260 RPM",
    "FAN3": "43h | ns  | 29.3 | No Reading",
    "FAN4": "44h | ok  | 29.4 | 0 RPM",
    "Fan Redundancy": "75h | ok  |  7.1 | Fully Redundant",
    "PS1 Status": "C8h | ok  | 10.1 | Presence detected",
    "PS2 Status": "C9h | ok  | 10.2 | Presence detected",
    "PS2 Fan": "D1h | ok  | 10.2 | 5200 RPM",
    "PS3 Status": "CAh | ok  | 10.3 | ",
    "PS3 Fan": "D2h | lcr | 10.3 | 0 RPM",
    "PS Redundancy": "77h | ok  | 21.1 | Fully Redundant",
    "Liquid Leak": "90h | ok  |  7.1 | Transition to OK",
}
DEAD_FAN = {"FAN2": "42h | lcr | 29.2 | 0 RPM"}
FEW_FANS = {"Fan Redundancy": "75h | ok  |  7.1 | Non-Redundant: Insufficient Resources"}
UNPLUGGED = {"PS2 Status": "C9h | ok  | 10.2 | Presence detected, Power Supply AC lost"}
NO_SPARE = {"PS Redundancy": "77h | ok  | 21.1 | Redundancy Lost"}
ONE_SUPPLY = {"PS2 Status": "C9h | ok  | 10.2 | ", **NO_SPARE}
AC_LOST = "  1a | 06/10/2025 | 03:12:00 | Power Supply #0xc9 | Power Supply AC lost | Asserted"
BRAKE, HEAT = 0x88, 0x48


def listing(changes):
    return [f"{name:16} | {rest}" for name, rest in {**HEALTHY, **changes}.items()]


def check(lines, *arguments):
    return command.check("-", *arguments, input="".join(f"{line}\n" for line in lines))


def chip(node, driver, **files):
    chips = node.write() / "sys/class/hwmon"
    folder = chips / f"hwmon{len(list(chips.glob('*')))}"
    folder.mkdir(parents=True)
    for name, value in {"name": driver, **files}.items():
        (folder / name).write_text(f"{value}\n")
    return node


def unplugged_supply(node):
    fan = {"fan1_input": 0, "fan1_fault": 1}
    return chip(node, "crps", in1_label="vin", in1_input=0, in1_lcrit_alarm=1, **fan)


def test_empty_bays_and_headers_are_no_fault():
    result = check(listing({}))
    assert (result.verdict, result.findings) == ("pass", [])
    assert {result.status(f"chassis.{r}") for r in ("fan", "supply", "inlet", "leak")} == {"pass"}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        (DEAD_FAN, "fan warn FAN2"),
        ({**DEAD_FAN, **FEW_FANS}, "fan fail FAN2"),
        (FEW_FANS, "fan warn fans"),
        ({**UNPLUGGED, **NO_SPARE, "PS2 Fan": "D1h | lcr | 10.2 | 0 RPM"}, "supply warn PSU 2"),
        (NO_SPARE, "supply warn power supplies"),
        ({"Inlet Temp": "04h | ok  |  7.1 | 36 degrees C"}, "inlet warn inlet"),
        ({"Inlet Temp": "04h | unc |  7.1 | 33 degrees C"}, "inlet warn inlet"),
        ({"Inlet Temp": "04h | ucr |  7.1 | 47 degrees C"}, "inlet fail inlet"),
        ({"Inlet Temp": "04h | unr |  7.1 | 255 degrees C"}, "inlet warn Inlet Temp"),
        ({"Inlet Temp": "04h | lcr |  7.1 | 0 degrees C"}, "inlet warn Inlet Temp"),
        (
            {"Liquid Leak": "90h | ok  |  7.1 | Transition to Critical from less severe"},
            "leak fail Liquid Leak",
        ),
        ({"Liquid Leak": "90h | ok  |  7.1 | State Asserted"}, "leak warn Liquid Leak"),
        ({"Liquid Leak": "90h | lcr |  7.1 | 0.40 Volts"}, "leak warn Liquid Leak"),
    ],
)
def test_a_fault_is_one_finding_on_its_part(changes, problem):
    [found] = check(listing(changes)).problems
    assert " ".join(found) == f"chassis.{problem}"


def test_the_inlet_limit_itself_passes_and_can_be_changed(node):
    lines = listing({"Inlet Temp": "04h | ok  |  7.1 | 35 degrees C"})
    assert check(lines).status("chassis.inlet") == "pass"
    assert check(lines, *node.config("[thresholds]\ninlet_max_c = 30")).verdict == "warn"


def test_a_sensor_can_be_ignored(node):
    result = check(listing(DEAD_FAN), *node.config("[ignore]\ndevices = ['FAN2']"))
    assert result.status("chassis.fan") == "pass"


def test_a_node_built_with_one_supply_differs_from_one_that_has_just_lost_one():
    assert check(listing(ONE_SUPPLY)).finding("chassis.supply")["severity"] == "info"
    lost = "  1b | 06/10/2025 | 03:12:00 | Power Unit #0x77 | Redundancy Lost | Asserted"
    assert check([*listing(ONE_SUPPLY), lost]).verdict == "warn"


def test_a_logged_trouble_warns_until_it_ends_or_grows_old():
    assert check([AC_LOST]).problems == [("chassis.event", "warn", "Power Supply #0xc9")]
    ended = check([AC_LOST, AC_LOST.replace("Asserted", "Deasserted")])
    assert (ended.verdict, ended.finding("chassis.event")["severity"]) == ("pass", "info")
    later = "  1b | 06/11/2025 | 03:13:00 | OS Boot | boot completed | Asserted"
    assert check([AC_LOST, later]).status("chassis.event") == "pass"


def test_a_sensor_has_the_last_word_over_the_log():
    assert check([*listing({}), AC_LOST]).verdict == "pass"
    [finding] = check([*listing(UNPLUGGED), AC_LOST]).findings
    assert finding["rule"] == "chassis.supply"
    assert "03:12:00" in str(finding["evidence"])


def test_a_supplys_wattage_does_not_end_its_logged_trouble():
    lines = ["PS2 Input Power  | 0 Watts           | ok", AC_LOST.replace("#0xc9", "PS2 Status")]
    assert check(lines).problems == [("chassis.event", "warn", "PSU 2")]


def test_a_list_without_states_does_not_pass_the_supplies():
    result = check(["FAN1             | 8400 RPM          | ok", "PS1 Status       | 0x00 | ok"])
    assert "sdr elist" in result.gaps("chassis.supply")[0]["remedy"]


def test_a_node_without_sensors_has_nothing_to_check(node):
    result = chip(node, "nvme", temp1_label="Ambient", temp1_input=60000).check()
    rules = ("fan", "supply", "inlet", "leak", "event")
    assert {result.status(f"chassis.{rule}") for rule in rules} == {"not-applicable"}


def test_hwmon_tells_a_dead_fan_from_an_empty_header(node):
    files = {}
    for n, (rpm, least, alarm) in enumerate([(900, 600, 0), (0, 0, 0), (0, 10, 1), (0, 84375, 1)]):
        files |= {f"fan{n}_input": rpm, f"fan{n}_min": least, f"fan{n}_alarm": alarm}
    chip(node, "it8728", **files, fan5_input=0, fan5_fault=1, fan5_enable=0, fan6_input="junk")
    assert node.check().status("chassis.fan") == "pass"
    chip(node, "nct6798", fan1_input=0, fan1_min=600, fan1_alarm=1, fan2_input=0, fan2_fault=1)
    assert node.check().problems == [("chassis.fan", "warn", f"nct6798 fan{n}") for n in (2, 1)]


def test_a_pmbus_supply_differs_from_a_voltage_regulator(node):
    chip(node, "tps53679", in1_label="vin", in1_input=0, in1_lcrit_alarm=1)
    chip(node, "pmbus", in1_label="vin", in1_input=230000, in1_lcrit_alarm=0, fan1_input=7000)
    assert node.check().status("chassis.supply") == "pass"
    assert unplugged_supply(node).check().problems == [("chassis.supply", "warn", "PSU crps")]


def test_a_capture_keeps_the_sensors(node, tmp_path):
    unplugged_supply(node).run("capture", "-o", tmp_path / "node.tar.gz")
    assert command.check(tmp_path / "node.tar.gz").problems == node.check().problems != []


def test_a_brake_on_all_gpus_beside_a_failed_supply_is_one_finding(node):
    result = unplugged_supply(node.set("gpu *", clock_reasons=BRAKE)).check()
    assert result.problems == [("chassis.supply", "fail", "PSU crps")]
    finding = result.finding("chassis.supply")
    assert finding["summary"] == "the supply has no input power; 8 GPUs are slowed down"
    assert [each["rule"] for each in finding["related"]].count("gpu.power-brake") == 8


def test_one_braked_gpu_and_a_hot_one_stay_apart_from_the_supply(node):
    node.set("gpu 2", clock_reasons=BRAKE).set("gpu 5", clock_reasons=HEAT)
    assert len(unplugged_supply(node).check().problems) == 3


def test_a_dead_fan_explains_a_hot_gpu(node):
    chip(node.set("gpu 5", clock_reasons=HEAT), "max31790", fan1_input=0, fan1_fault=1)
    assert node.check().problems == [("chassis.fan", "fail", "max31790 fan1")]


@pytest.mark.parametrize(("gpus", "findings"), [("gpu *", 1), ("gpu 5", 2)])
def test_hot_air_explains_many_hot_gpus_but_not_one(node, gpus, findings):
    chip(node.set(gpus, clock_reasons=HEAT), "tmp75", temp1_label="Inlet", temp1_input=41500)
    result = node.check()
    assert len(result.problems) == findings
    assert "41.5 C" in result.finding("chassis.inlet")["summary"]
