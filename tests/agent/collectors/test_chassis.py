"""Asking the BMC: a stand-in for ipmitool, and the real one against a simulated BMC."""

import json
import os
import socket
import subprocess
import time

import pytest

from nodevet.agent.collectors.chassis_bmc import read_bmc
from nodevet.model.chassis import Condition
from tests.rig.command import NODEVET

SENSORS = """echo 'FAN1             | 41h | ok  | 29.1 | 8400 RPM'
echo 'PS2 Status       | C9h | ok  | 10.2 | Presence detected, Failure detected'"""
LOG = "echo '  2f | 01/01/01 | 03:12:00 UTC | Fan #0x41 | Lower Critical going low  | Asserted'"
CLOCK = "echo '01/01/01 03:22:00 UTC'"


def install(folder, script):
    program = folder / "ipmitool"
    program.write_text(f'#!/bin/sh\necho "$*" >> {folder}/asked\n{script}\n')
    program.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def answers(sensors=SENSORS, log=LOG):
    return f'case "$*" in *sdr*) {sensors};; *time*) {CLOCK};; *) {log};; esac'


@pytest.fixture
def ask(tmp_path, monkeypatch):
    def ask(script, limit_s=30):
        monkeypatch.setenv("PATH", install(tmp_path, script))
        return list(read_bmc(limit_s))[-1]

    return ask


def test_events_are_named_by_the_sensors_and_aged_by_the_bmcs_own_clock(ask, tmp_path):
    chassis = ask(answers())
    assert [each.condition for each in chassis.sensors] == [Condition.GOOD, Condition.FAILED]
    assert [(each.part, each.age_s) for each in chassis.events] == [("FAN1", 600)]
    assert chassis.gap is None
    assert (tmp_path / "asked").read_text().splitlines() == [
        f"-I open {question}" for question in ("sdr elist", "sel list last 100", "sel time get")
    ]


def test_a_slow_bmc_keeps_the_whole_lines_that_arrived(ask):
    # Like ipmitool, sed holds its output back unless that goes to a terminal.
    stream = f"({SENSORS}; sleep 5) | sed s/FAN1/FAN7/"
    chassis = ask(answers(stream), limit_s=1)
    assert [sensor.part for sensor in chassis.sensors] == ["FAN7", "PSU 2"]
    assert "too slow" in chassis.gap.detail


def test_half_a_log_is_not_judged(ask):
    chassis = ask(answers(log=f"{LOG}; exec sleep 30"), limit_s=1)
    assert chassis.gap is None
    assert "too slow" in chassis.events.detail


def test_a_failing_ipmitool_is_quoted(ask):
    chassis = ask("echo 'Get Device ID command failed: 0xc3 Timeout' >&2; exit 1")
    assert chassis.gap.detail == "ipmitool failed: Get Device ID command failed: 0xc3 Timeout"


@pytest.mark.system
def test_root_runs_no_ipmitool_that_others_can_change(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install(tmp_path, answers()))
    (tmp_path / "ipmitool").chmod(0o777)
    [chassis] = read_bmc(30)
    assert "root will not use the program" in chassis.gap.detail
    assert not (tmp_path / "asked").exists()


def test_the_bmc_is_not_asked_under_a_root(node, tmp_path):
    (node.write() / "dev/ipmi0").touch()
    environment = {**os.environ, **node.environment(), "PATH": install(tmp_path, answers())}
    report = subprocess.check_output([NODEVET, "check", "--root", node.root], env=environment)
    assert b"the BMC is not asked under --root" in report
    assert not (tmp_path / "asked").exists()


def check_with_a_bmc(path, *arguments):
    """This machine, in a mount namespace whose /dev has a BMC's device file."""
    script = """
        mount -t tmpfs none /mnt && mkdir /mnt/pts && touch /mnt/null /mnt/ipmi0 &&
        mount --bind /dev/null /mnt/null && mount -t devpts -o newinstance none /mnt/pts &&
        ln -s pts/ptmx /mnt/ptmx && mount --rbind /mnt /dev && exec "$@"
    """
    inside = ["unshare", "--mount", "sh", "-c", script, "sh", "env", f"PATH={path}"]
    command = [*inside, NODEVET, "check", "--json", *arguments]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


@pytest.mark.system
def test_ipmitool_is_found_without_a_path():
    """The real one, which cannot use a plain file for a BMC."""
    [gap] = check_with_a_bmc("", "--only", "chassis.fan")["not_checked"]
    assert gap["reason"].startswith("ipmitool failed: ")


@pytest.mark.system
def test_a_dead_bmc_is_no_hang_and_leaves_the_verdict_alone(tmp_path):
    only = ("--only", "chassis,host.hung")
    report = check_with_a_bmc(install(tmp_path, "exec sleep 60"), "--timeout", "10", *only)
    assert (report["verdict"], report["rules"]["host.hung"]) == ("pass", "pass")
    assert {gap["reason"] for gap in report["not_checked"]} == {"the BMC was too slow to tell all"}


def record(code, label, entity, kind, unit=None):
    """A sensor data record: full for a sensor with a unit, and else compact."""
    head = [0x20, 0, code, *entity, 0x7F, 0x68, kind, 1 if unit else 0x6F]
    masks = [0xFF, 0x7F, 0xFF, 0x7F, 0x3F, 0x3F]
    units = [0, unit, 0, 0, 100 if unit == 18 else 1, *[0] * 22] if unit else [0xC0, *[0] * 10]
    body = [*head, *masks, *units, 0xC0 + len(label), *label.encode()]
    return [
        "main_sdr_add 0x20 " + " ".join(map(hex, [0, 0, 0x51, 1 if unit else 2, len(body), *body])),
        f"sensor_add 0x20 0 {code} {kind} {head[-1]}",
    ]


@pytest.fixture
def simulated_bmc(tmp_path):
    """OpenIPMI's simulator on a free loopback port. Gives the real ipmitool's way to it."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "lan.conf").write_text(
        f'name "bmc"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n'
        "allowed_auths_user none\nallowed_auths_admin none\n"
        f'guid {"ab" * 16}\nendlan\nuser 2 true "test" "test" admin 10 none\n'
    )
    commands = [
        "mc_setbmc 0x20",
        "mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02",
        "sel_enable 0x20 100 0x0a",
        *record(4, "Inlet Temp", (7, 1), 1, unit=1),
        "sensor_set_threshold 0x20 0 4 settable 010000 0 42 0 0 0 0",
        "sensor_set_value 0x20 0 4 22 0",
        *record(0x41, "FAN1", (29, 1), 4, unit=18),
        "sensor_set_threshold 0x20 0 0x41 settable 000010 0 0 0 0 5 0",
        "sensor_set_value 0x20 0 0x41 3 0",
        *record(0xC9, "Status", (10, 2), 8),
        *(f"sensor_set_bit 0x20 0 0xc9 {bit} 1 0" for bit in (0, 3)),
        "sel_add 0x20 2 0 0 0 0 0x20 0 4 8 0xc9 0x6f 3 0xff 0xff",
        "mc_enable 0x20",
    ]
    (tmp_path / "bmc.emu").write_text("\n".join(commands) + "\n")
    start = ["ipmi_sim", "-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", str(tmp_path)]
    ipmitool = f"/usr/bin/ipmitool -I lan -A NONE -U test -P test -H 127.0.0.1 -p {port}"
    with subprocess.Popen(start, cwd=tmp_path, stdin=subprocess.DEVNULL) as simulator:
        try:
            time.sleep(0.5)
            assert simulator.poll() is None
            yield ipmitool
        finally:
            simulator.kill()


@pytest.mark.system
def test_the_real_ipmitool_is_understood(tmp_path, simulated_bmc):
    path = install(tmp_path, f'shift 2; exec {simulated_bmc} "$@"')
    report = check_with_a_bmc(path, "--only", "chassis", "--timeout", "100")
    found = {each["device"]: each for each in report["findings"]}
    assert {device: each["summary"] for device, each in found.items()} == {
        "FAN1": "the fan is outside its limits, at 300 RPM",
        "PSU 2": "the supply has no input power",
    }
    assert "ipmitool sel list" in str(found["PSU 2"]["evidence"])
    assert (report["rules"]["chassis.inlet"], report["not_checked"]) == ("pass", [])


@pytest.mark.system
@pytest.mark.parametrize("question", ["sdr elist", "sdr list", "sensor"])
def test_the_real_ipmitools_saved_lists_are_understood(simulated_bmc, question):
    saved = subprocess.check_output(f"{simulated_bmc} {question}".split())
    report = json.loads(subprocess.check_output([NODEVET, "check", "--json", "-"], input=saved))
    assert "FAN1" in [each["device"] for each in report["findings"]]
    assert report["rules"]["chassis.inlet"] == "pass"
