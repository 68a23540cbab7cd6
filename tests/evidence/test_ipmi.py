import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.evidence.ipmi_events import events_of, parse_entry
from nodevet.evidence.ipmi_sensors import parse_row, sensor_of
from nodevet.model.chassis import Chassis, sensor_readings
from tests.evidence.saved import read, read_one

NO_LIMITS = " | na" * 6


def sensor(line):
    return sensor_of(parse_row(line), "test")


def events(*lines, sensors=()):
    entries = [parse_entry(f"{n + 9:4x} | {line}", "test") for n, line in enumerate(lines)]
    return events_of(entries, map(sensor, sensors))


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("Fan2A RPM | 32h | ok  | 7.1 | 6120 RPM", "Fan2A: fan good"),
        ("SYS_FAN4 | BDh | lcr | 29.6 | 0 RPM", "SYS_FAN4: fan critical"),
        ("SYS_FAN4 | BDh | ok  | 29.6 | 0 RPM", "SYS_FAN4: fan empty"),
        ("FAN2 | 42h | lnc | 29.2 | 600 RPM", "FAN2: fan degraded"),
        ("Fan 3 | 0Bh | ok | 7.3 | 30.18 percent, Transition to Running", "Fan 3: fan good"),
        ("Fan 3 | 0Bh | ok | 7.3 | 0 percent, Transition to Off Line", "Fan 3: fan empty"),
        ("Fan 3 | 0Bh | ok | 7.3 | Transition to Degraded", "Fan 3: fan degraded"),
        ("Fan 3 | 0Bh | lnc | 7.3 | 30.18 unspecified", "Fan 3: fan good"),
        ("Fan Redundancy | 75h | ok | 7.1 | Redundancy Lost", "fans: fan not-redundant"),
        ("PSU2 Fan | 61h | lnr | 10.2 | 0 RPM", "PSU 2: fan critical"),
        ("SPD_FAN_PSU3 | 61h | ok | 10.4 | 7000 RPM", "PSU 3: fan good"),
        ("Status | 63h | ok | 10.2 | Presence detected, Failure detected", "PSU 2: supply failed"),
        (
            "PS1 Status | C8h | ok | 10.88 | Failure detected, Power Supply AC lost",
            "PSU 1: supply no-input",
        ),
        ("STATUS_PSU0 | 5Dh | ok | 10.1 | Predictive failure", "PSU 0: supply failing"),
        ("PSU2_STATUS | 2Ch | ok | 10.2 |", "PSU 2: supply empty"),
        ("PSU1_PWRGD | 28h | ok | 10.1 | State Asserted", "PSU 1: supply good"),
        ("PS1 PG FAIL | 09h | ok | 7.1 | State Asserted", "PSU 1: supply asserted"),
        ("PS1 PG FAIL | 09h | ok | 7.1 | State Deasserted", "PSU 1: supply good"),
        ("PS1 Alert | 09h | ok | 10.1 | Predictive Failure Deasserted", "PSU 1: supply good"),
        ("Power Supply 2 | 07h | ok | 10.2 | 80 Watts, Presence detected", "PSU 2: supply good"),
        ("Power Supply 2 | 07h | lnc | 10.2 | 80 Watts", "PSU 2: supply good"),
        (
            "Power Supplies | 08h | ok | 10.3 | Non-Redundant: Sufficient from Insufficient",
            "power supplies: supply not-redundant",
        ),
        (
            "Power Redundancy | 02h | ok | 21.1 | Non-Redundant: Insufficient Resources",
            "power supplies: supply insufficient",
        ),
        ("01-Inlet Ambient | 03h | ok | 64.1 | 21 degrees C", "inlet: inlet good"),
        ("TEMP_AMBIENT | 03h | ucr | 7.1 | 47 degrees C", "inlet: inlet critical"),
        ("Front Panel Temp | 19 degrees C | ok", "inlet: inlet good"),
        ("Ambient Temp | 07h | ok | 10.1 | 44 degrees C", "PSU 1: supply good"),
        ("PSU1 Inlet Temp | 07h | ok | 7.1 | 44 degrees C", "PSU 1: supply good"),
        ("Liquid Leak | 90h | ok | 7.1 | State Asserted", "Liquid Leak: leak asserted"),
        ("Leak Cable Pres | 91h | ok | 7.1 | State Asserted", "Leak Cable Pres: leak good"),
        ("FAN1 | 0 RPM | nr", "FAN1: fan critical"),
        ("PS2 Status | 0x0b | ok", "PSU 2: supply no-input"),
        ("FAN1 | 0.000 | RPM | cr | na | 420.000 | 560.000 | na | na | na", "FAN1: fan critical"),
        ("PS2 Status | 0x0 | discrete | 0x0380" + NO_LIMITS, "PSU 2: supply failed"),
        ("PS2 Status | 0x1 | discrete | 0x0100" + NO_LIMITS, "PSU 2: supply good"),
        ("PS2 Status | 0x0 | discrete | 0x0080" + NO_LIMITS, "PSU 2: supply empty"),
        (
            "PS Redundancy | 0x0 | discrete | 0x0280" + NO_LIMITS,
            "power supplies: supply not-redundant",
        ),
        ("Power Supply 1 | 80.000 | Watts | cr" + NO_LIMITS, "PSU 1: supply good"),
    ],
)
def test_a_line_names_its_part_and_condition(line, meaning):
    found = sensor(line)
    assert f"{found.part}: {found.watches.value} {found.condition.value}" == meaning


@pytest.mark.parametrize(
    "line",
    [
        "FAN5 | 45h | ns | 29.5 | No Reading",
        "FAN5 | no reading | ns",
        "FAN5 | na | | na" + NO_LIMITS,
        "PS1 Status | 0x00 | ok",
        "GPU Inlet Temp | 20h | ok | 7.1 | 48 degrees C",
        "Coolant Inlet | 20h | ok | 7.1 | 44 degrees C",
        "Status | 60h | ok | 3.1 | Presence detected, Configuration Error",
        "Drive 4 | 64h | ok | 4.4 | Drive Present, Predictive Failure",
    ],
)
def test_no_reading_and_other_parts_give_no_sensor(line):
    assert sensor(line) is None


def test_metrics_keep_like_named_sensors_apart_and_are_in_celsius():
    lines = ("Fan | 900 RPM | ok", "Fan | 0 RPM | ok", "Inlet Temp | 71,60 degrees F | ok")
    assert list(sensor_readings(Chassis(sensors=tuple(map(sensor, lines))))) == [
        ("chassis.fan_rpm", "Fan", 900),
        ("chassis.fan_rpm", "Fan #2", 0),
        ("chassis.temperature_c", "Inlet Temp", 22),
    ]


@pytest.mark.parametrize(
    ("later", "ended"),
    [
        ("Power Supply PS1 Status | Failure detected | Deasserted", True),
        ("Power Supply PS1 Status | Presence detected | Deasserted", True),
        ("Power Supply PS1 Status | Presence detected | Asserted", False),
        ("Power Supply PS1 Status | Power Supply AC lost | Deasserted", False),
        ("Power Supply PS2 Status | Failure detected | Deasserted", False),
    ],
)
def test_only_its_own_end_takes_an_event_back(later, ended):
    first = "05/20/2025 | 10:00:00 | Power Supply PS1 Status | Failure detected () | Asserted"
    [event] = events(first, f"05/20/2025 | 10:05:00 | {later}")
    assert (event.part, event.age_s, event.ended) == ("PSU 1", 300, ended)


def test_full_redundancy_ends_its_loss():
    lost, regained = (
        f"05/20/2025 | 10:00:00 | Power Supply PS Redundancy | {state}"
        for state in ("Redundancy Lost", "Fully Redundant")
    )
    assert [event.ended for event in events(lost, regained)] == [True]
    assert [event.ended for event in events(lost, regained, lost)] == [False]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("03/04/2025 | 23:30:00", "03/05/2025 | 00:30:00"),
        ("03/04/25 | 11:30:00 PM EST", "03/05/25 | 12:30:00 AM EST"),
        ("04/03/25 | 23:30:00 GMT", "05/03/25 | 00:30:00 GMT"),
        ("30.04.2025 | 23:30:00 CEST", "01.05.2025 | 00:30:00 CEST"),
        ("2025-03-04 | 23:30:00 +08", "2025-03-05 | 00:30:00 +08"),
    ],
)
def test_dates_of_any_locale_give_the_age(first, second):
    [event] = events(
        f"{first} | Fan FAN2 | Lower Critical going low  | Asserted | Reading 0 < Threshold 420",
        f"{second} | OS Boot | boot completed | Asserted",
        " Pre-Init  |0000000041| System Event #0x01 | Timestamp Clock Sync | Asserted",
    )
    assert event.age_s == 3600


def test_a_numbered_event_takes_its_name_from_the_sensor_list():
    lines = [
        f"05/20/2025 | 10:00:00 | Temperature #0x{code} | Upper Critical going high | Asserted"
        for code in ("04", "05")
    ]
    [event] = events(*lines, sensors=["Inlet Temp | 04h | ok | 7.1 | 20 degrees C"])
    assert event.label == "Inlet Temp"


def test_saved_output_of_several_hosts_is_kept_apart():
    lines = [
        f"gpu01{n}: FAN1             | 41h | ok  | 29.1 | {n}000 RPM" for n in (1, 2) for _ in "ab"
    ]
    found = {each.hostname: each.chassis.sensors[0].value for each in read(lines)}
    assert found == {"gpu011": 1000, "gpu012": 2000}


def test_a_line_cut_before_its_state_is_not_an_empty_bay():
    assert read_one("PS1 Status       | C8h | ok  | 10.1 | ").chassis.sensors == ()


def test_a_table_of_something_else_is_not_recognised():
    [found] = read_one(["fan | speed | ok", "psu | 3 | fine | ok | yes"]).inputs
    assert found.format is None


CELLS = st.sampled_from(
    [
        *("", "1", "C8h", "ok", "lcr", "nc", "10.1", "0x0b", "0x0b00", "discrete", "na", "RPM"),
        *("PS1 Status", "Fan", "Leak", "9 RPM", "Pre-Init", "99/99/99", "1/1/0000", "25:00:00"),
        *("Fan #0x41", "Failure detected", "Asserted"),
    ]
)


@given(st.lists(CELLS, min_size=3, max_size=10))
def test_any_cells_are_read_or_passed_over(cells):
    assert read_one(["FAN9 | 100 RPM | ok", " | ".join(cells)]).chassis.sensors[0].value == 100
