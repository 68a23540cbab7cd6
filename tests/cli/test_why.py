import json

import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.checks.engine import judge
from nodevet.model.history import Workload
from nodevet.model.metrics import Series
from nodevet.rules.settings import Settings
from tests.agent.store.recordings import ACTIVE, GPUS, PCI, Recording, hours_ago, usual, xid
from tests.rig.agent import Agent
from tests.rig.command import run

JOB = Workload(pid=4242, gpu=GPUS[0], name="python", user="ada", slurm_job="81234")


@pytest.fixture
def night(tmp_path):
    """Twenty quiet minutes, in which job 81234 runs on GPU 0."""
    recording = Recording(tmp_path / "nodevet.db", hours_ago(5)).run(10)
    snapshot = simulate("hgx-h100", recording.now)
    gpus = [replace(snapshot.gpus[n], uuid=GPUS[n], pci=PCI[n]) for n in range(2)]
    recording.store.save_state(replace(snapshot, gpus=tuple(gpus)), judge(snapshot, Settings()))
    recording.store.set_workloads([JOB], recording.now)
    return recording.run(1200)


def job_ends(night):
    night.run(2).store.set_workloads([], night.now)
    return night.run(60)


def why(night, *arguments):
    return json.loads(run("why", "--json", "--db", night.stop(), *arguments).stdout)


def at(moment):
    return "--at", f"@{moment:.0f}"


def test_a_fault_leads_with_its_kernel_line_and_follow_ons_are_folded(night):
    moment, line = night.now, xid(48, text="An uncorrectable double bit error (DBE)")
    night.log(line)
    night.open("xid.fault", action="reset-gpu", quote=line)
    for _ in range(4):
        night.run(1).log(*[xid(45)] * 53)
    text = run("why", "--db", job_ends(night).stop(), *at(moment + 30)).stdout
    lines = [each for each in text.splitlines() if each]
    assert lines[0].startswith("hardware: GPU 0: Xid 48")
    assert "[first cause, incident 1]" in " ".join(lines[2:4])
    assert text.count("incident 1") == text.count("Xid 45") == 1
    for words in (line, "Xid 45 x212", "follow-on", "job 81234 (ada) left GPU 0", "nodevet ack 1"):
        assert words in text
    assert "action: advice to reset-gpu" in text


def test_a_jobs_own_error_is_the_applications(night):
    night.log(xid(13), xid(43))
    told = why(job_ends(night), "--job", "81234")
    assert (told["cause"], told["action"]) == ("application", "restart-app")


def test_a_hardware_fault_outranks_an_earlier_error_of_the_job(night):
    night.log(xid(31))
    night.run(20).log(xid(79, text="GPU has fallen off the bus."))
    told = why(job_ends(night), "--job", "81234")
    assert (told["cause"], "Xid 79" in told["timeline"][0]["text"]) == ("hardware", True)


def test_a_fault_on_a_gpu_that_the_job_did_not_use_is_only_noted(night):
    night.log(xid(48, gpu=1))
    told = why(job_ends(night), "--job", "81234")
    assert told["cause"] == "no evidence"
    assert "did not use that GPU" in told["notes"][0]


def test_a_fault_that_reaches_the_jobs_gpu_over_nvlink_is_its_cause(night):
    night.log(xid(79, gpu=1), xid(74, text="NVLink: fatal error detected on link 3"))
    told = why(job_ends(night), "--job", "81234")
    assert (told["cause"], told["timeline"][0]["device"]) == ("hardware", "GPU 1")


def test_a_port_that_dropped_for_two_seconds_is_found_to_the_second(night):
    down = night.steady + 5
    night.run(30, lambda n: {**usual(n), ACTIVE: int(not down <= n < down + 2)})
    told = why(job_ends(night), "--job", "81234")
    assert (told["cause"], told["action"]) == ("hardware", "check-cable")
    assert told["summary"] == "mlx5_0: the port went down, and came back"
    assert told["timeline"][0]["time"].endswith(":20:15Z")


def test_the_end_of_a_job_of_days_is_still_read_by_the_second(tmp_path):
    night = Recording(tmp_path / "nodevet.db", hours_ago(80), interval_s=600).run(1)
    night.store.set_workloads([JOB], night.now)
    night.run(3 * 144 - 1, lambda n: {ACTIVE: 1}).interval_s = 1
    night.run(100, lambda n: {ACTIVE: int(n % 3600 < 77)}).store.set_workloads([], night.now)
    told = why(night.run(30, lambda n: {ACTIVE: 0}), "--job", "81234")
    assert told["summary"] == "mlx5_0: the port went down"
    assert told["timeline"][0]["time"].endswith(":01:17Z")


def test_settings_a_power_cap_and_a_lone_corrected_error_are_no_evidence(night):
    night.open("gpu.ecc-off", severity="warn", action="configure")
    cap, ecc = Series("gpu.slowdown", GPUS[0], "power-cap"), Series("gpu.ecc_corrected", GPUS[0])
    night.run(40, lambda n: {cap: n % 2, ecc: int(n > 1230)})
    told = why(job_ends(night), "--job", "81234")
    assert (told["cause"], told["action"]) == ("no evidence", "none")
    assert "other nodes" in told["advice"]
    readings = [entry["text"] for entry in told["timeline"] if entry["kind"] == "reading"]
    assert readings == ["corrected ECC errors rose by 1"]


def test_gpus_that_go_idle_together_are_one_line(night):
    moment = night.now
    load = [Series("gpu.utilization_percent", gpu) for gpu in GPUS]
    night.run(60, lambda n: dict.fromkeys(load, 99 * (n < 1240)))
    text = run("why", "--db", night.stop(), *at(moment)).stdout
    assert text.startswith("no evidence: ")
    assert "GPU 0-1: went idle" in text


@pytest.mark.parametrize(("closed", "cause"), [(None, "hardware"), (60, "no evidence")])
def test_an_older_failure_counts_only_while_it_is_open(night, closed, cause):
    incident = night.open()
    night.store.save_incidents([replace(incident, closed=closed and night.now + closed)])
    assert why(night.run(2400), *at(night.now - 600))["cause"] == cause


def test_a_fault_that_a_reboot_cleared_needs_no_second_one(night):
    incident = night.open()
    night.store.save_incidents([replace(incident, closed=night.now + 99, cleared_by="reboot")])
    told = why(night.run(200), *at(incident.opened))
    assert (told["cause"], told["action"]) == ("hardware", "none")
    assert "cleared by reboot" in told["clears"]


def test_a_gap_is_not_recorded_and_its_edges_are(night):
    stopped = night.now
    again = Recording(night.stop(), stopped + 600, boot_id="boot-2").run(300)
    for moment, cause in ((-30, "no evidence"), (300, "not recorded"), (630, "no evidence")):
        told = why(again, *at(stopped + moment))
        assert told["cause"] == cause
        assert any("the node rebooted" in entry["text"] for entry in told["timeline"])
    assert why(again, "--job", "81234")["cause"] == "not recorded"


def test_times_outside_the_recording_a_pause_and_a_strange_job_are_not_recorded(night):
    night.store.mark("pause", paused := night.now)
    night.run(100, lambda n: {}).store.mark("resume", night.now)
    night.run(10)
    asked = (at(night.start - 99), at(paused + 9), ("--since", "1h"), ("--job", "1' or '1'='1"))
    assert {why(night, *each)["cause"] for each in asked} == {"not recorded"}


def test_a_storm_stays_short_and_inert(night):
    for number in range(40):
        night.run(1).open(severity="warn", summary=f"fault {number} \x1b]0;x\x07")
    text = run("why", "--db", night.stop(), *at(night.now)).stdout
    assert "lesser entries; --verbose" in text
    assert (len(text.splitlines()) < 35, "\x1b" in text) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--at", "2999-01-01"), "in the future"),
        (("--at", "1h", "--job", "1"), "cannot be combined"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, words):
    result = run("why", "--db", tmp_path / "none.db", *arguments)
    assert (result.returncode, words in result.stderr) == (2, True)


def test_what_a_real_agent_recorded_is_explained_and_can_be_acknowledged(node):
    with Agent(node) as agent:
        node.xid(2, 48, ago=0).update()
        number = agent.incident("xid.fault")["id"]
        told = json.loads(agent.run("why", "--at", "now", "--json").stdout)
        assert (told["cause"], told["timeline"][0]["incident"]) == ("hardware", number)
        assert (told["timeline"][0]["device"], told["timeline"][0]["kind"]) == ("GPU 2", "event")
        assert agent.run("ack", number).returncode == 0
        assert agent.incident("xid.fault", closed=True)["cleared_by"] == "ack"


def test_a_slow_part_comes_with_its_figures(night):
    night.open("gpu.power-brake", action="check-power", quote="1410 MHz, others 1980")
    night.run(5).open("pcie.width", gpu=1, severity="warn", action="reseat", quote="x8 of x16")
    lines = run("why", "--since", "6h", "--db", night.run(5).stop()).stdout.splitlines()
    for rule, figures in (("power-brake [", "1410 MHz, others 1980"), ("width [", "x8 of x16")):
        [place] = (number for number, line in enumerate(lines) if rule in line)
        assert lines[place + 1].endswith(f"| log: {figures}")


def test_a_reboot_is_not_advised_again_once_it_has_been_tried(night):
    night.open("gpu.lost", action="reboot")
    assert why(job_ends(night), "--job", "81234")["advice"] == "advice to reboot"
    told = why(Recording(night.path, night.now + 600, boot_id="boot-2").run(5), "--job", "81234")
    assert "rebooted since" in told["notes"][0]
    assert told["advice"].startswith("run nodevet check")


def test_a_job_with_no_fault_here_may_be_a_victim(night):
    assert "victim of another node" in why(job_ends(night), "--job", "81234")["summary"]
