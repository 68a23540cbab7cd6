"""Network mounts, drives and starved GPUs, read from the rig by the installed command."""

import json
import os

import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.checks.engine import judge
from nodevet.model.findings import Status
from nodevet.model.history import History, Incident
from nodevet.model.storage import Mount
from nodevet.rules.settings import Settings
from tests.agent.capture.bundles import capture, members_of
from tests.checks.test_trends import STEPS, Watched
from tests.rig import command

HELD = {"processes": [{"pid": 4242, "memory_bytes": 1 << 33}], "memory_used_bytes": 1 << 33}
DENIED = {"missing": "denied"}


@pytest.fixture
def node(rig):
    return rig("desktop", data_drives=8, shares=["nfs", "nfs-rdma", "lustre"])


def test_sound_storage_passes(node):
    node.set("mount /scratch", lost_targets=["OST0001 IDLE"]).set("gpu *", **HELD)
    node.set("nvme nvme1", used_percent=99, media_errors=9, temperature_c=69)
    deactivated = "proc/fs/lustre/osc/scratch-OST0003-osc-ffff9a3c41b2e800/ost_server_uuid"
    node.files[deactivated] = "scratch-OST0003_UUID\tDISCONN\tDEACTIVATED\n"
    statuses = node.check().json["rules"]
    assert [s for rule, s in statuses.items() if rule.startswith("storage.")] == ["pass"] * 5


def test_each_mount_is_blamed_for_its_own_fault(node):
    node.set("mount /home", answers=False, error="ESTALE", mount="/my home")
    node.set("mount /datasets", answers=False, error="EIO", mount="/var/lib/kubelet/pods/a")
    result = node.set("mount /scratch", lost_targets=["OST0002 CONNECTING"]).check()
    assert sorted(result.problems) == [
        ("storage.lustre-target", "warn", "/scratch"),
        ("storage.mount-stale", "fail", "/my home"),
        ("storage.mount-stale", "warn", "/var/lib/kubelet/pods/a"),
    ]
    assert "OST0002 CONNECTING" in json.dumps(result.finding("storage.lustre-target"))


@pytest.mark.parametrize(("limit_s", "severity"), [(3, "fail"), (10, "warn")])
def test_a_silent_mount_is_named_and_hides_nothing_else(node, limit_s, severity):
    node.set("mount /home", answers=False).set("mount /scratch", answers=False, error="ESTALE")
    result = node.check("--timeout", 10, *node.config(f"[thresholds]\nmount_silent_s = {limit_s}"))
    assert sorted(result.problems, key=lambda each: each[2]) == [
        ("storage.mount-stale", severity, "/home"),
        ("storage.mount-stale", "fail", "/scratch"),
    ]
    assert not [gap for gap in result.json["not_checked"] if "time ran out" in gap["reason"]]


def test_a_short_silence_fails_while_the_agent_has_an_incident_for_it():
    def found(silent_s, *incidents):
        mount = Mount(mount="/d", device="f:/d", filesystem="nfs", answers=False, silent_s=silent_s)
        snapshot = replace(simulate("desktop", 1e9), mounts=(mount,))
        history = History(incidents=incidents)
        [finding] = judge(snapshot, Settings(), {"storage.mount-stale"}, history).findings
        return finding

    seen = Incident(id=1, key="k", part="/d", finding=found(60), opened=1e9, last_seen=1e9)
    assert found(8, seen).severity.value == "fail"
    assert found(8, replace(seen, closed=1e9)).severity.value == "warn"


def test_mounts_that_cannot_be_asked_are_not_a_pass_and_triggers_are_left_alone(node):
    node.set("mount /home", answers=DENIED)
    node.set("mount /datasets", answers=False, error="ESTALE", mount="/d/.snapshot/hourly.0")
    root = node.write()
    for name in ("auto", "plain"):
        (root / name).mkdir()
    (root / "auto/.server").write_text("116")
    with open(root / "proc/1/mountinfo", "a") as table:
        print("90 1 0:900 / /auto rw - autofs systemd-1 rw,direct", file=table)
        print("91 1 0:901 / /plain rw - nfs4 filer:/plain rw", file=table)
    result = node.check()
    assert result.problems == []
    assert {gap["reason"] for gap in result.gaps("storage.mount-stale")} == {
        "cannot ask the mount: Permission denied",
        "it is not mounted under this root",
    }
    assert not (root / "auto/.calls").exists()


def test_each_sign_in_a_health_log_has_its_weight(node):
    signs = {
        "nvme1": ({"critical_warning": 0x08}, "fail", "read-only"),
        "nvme2": ({"critical_warning": 0x04}, "fail", "no longer reliable"),
        "nvme3": ({"critical_warning": 0x04, "used_percent": 100}, "warn", "worn"),
        "nvme4": ({"critical_warning": 0x01, "spare_percent": 4}, "warn", "spare"),
        "nvme5": ({"critical_warning": 0x10}, "warn", "power-loss"),
        "nvme6": ({"media_errors": 10}, "warn", "10 media errors"),
        "nvme7": ({"too_hot": True, "temperature_c": 83}, "warn", "temperature"),
    }
    for name, (values, _, _) in signs.items():
        node.set(f"nvme {name}", **values)
    with open(node.write() / "dev/nvme1", "ab") as old_drive:
        old_drive.write(b"\0")
    findings = {each["device"]: each for each in node.check().findings}
    assert findings.keys() == signs.keys()
    for name, (_, severity, words) in signs.items():
        assert (findings[name]["severity"], words in findings[name]["summary"]) == (severity, True)
    assert "83 C" in json.dumps(findings["nvme7"])
    assert "/raid" in json.dumps(findings["nvme1"])


def test_without_root_hwmon_still_shows_heat_and_sysfs_the_link(node):
    node.set("nvme *", critical_warning=DENIED).set("nvme nvme2", too_hot=True, temperature_c=80)
    result = node.set("nvme nvme3 pci", width=1).check()
    assert sorted(result.problems) == [
        ("pcie.width", "warn", "nvme3"),
        ("storage.nvme-temperature", "warn", "nvme2"),
    ]
    assert "80 C" in json.dumps(result.finding("storage.nvme-temperature"))
    assert [gap["remedy"] for gap in result.gaps("storage.nvme-health")] == ["run as root"]


@pytest.mark.parametrize(
    ("busy", "minute", "five", "severities"),
    [(20, 70, 60, ["warn"]), (20, 70, 15, ["info"]), (90, 70, 60, []), (20, 10, 60, [])],
)
def test_one_sample_of_idle_gpus_warns_only_if_the_waiting_has_lasted(
    rig, busy, minute, five, severities
):
    node = rig("desktop").set("gpu *", utilization_percent=busy, **HELD)
    result = node.set("host", io_stall_percent=minute, io_stall_5m_percent=five).check()
    assert [f["severity"] for f in result.findings if f["rule"] == "storage.io-wait"] == severities


def minutes(*numbers, then, otherwise):
    return lambda n: then if n // STEPS in numbers else otherwise


@pytest.mark.parametrize(
    ("waiting", "idle", "empty", "status"),
    [
        (range(7, 12), range(7, 12), (), Status.FINDING),
        (range(9, 12), range(9, 12), (), Status.PASS),  # A long checkpoint.
        (range(3, 9), range(3, 9), (), Status.PASS),  # It is over.
        (range(12), (), (), Status.PASS),  # The loaders keep ahead.
        ((), range(12), (), Status.PASS),  # Idle for some other reason.
        (range(12), range(12), range(10), Status.PASS),  # Data was staged before the job began.
    ],
)
@pytest.mark.parametrize("has_psi", [True, False])
def test_starvation_must_last_and_be_present(waiting, idle, empty, status, has_psi):
    no_psi = [("host", {"io_stall_percent": {"missing": "absent"}})]
    node = Watched(("gpu *", HELD), *no_psi * (not has_psi))
    node.move("host.io_stall_percent", minutes(*waiting, then=70, otherwise=2))
    node.move("host.iowait_s", lambda n: sum(60 * (k // STEPS in waiting) for k in range(n + 1)))
    node.move("gpu.utilization_percent", minutes(*idle, then=25, otherwise=97))
    node.move("gpu.memory_used_bytes", minutes(*empty, then=0, otherwise=1 << 33))
    assert node.judge().statuses["storage.io-wait"] is status


def test_a_capture_keeps_the_findings_and_can_hide_the_names(node):
    node.set("mount /home", mount="/proj/okapi", device="tapir:/vol/okapi")
    node.set("mount /proj/okapi", answers=False, error="ESTALE")
    node.set("mount /scratch", device="192.0.2.9@tcp:/quagga", lost_targets=["OST0001 DISCONN"])
    node.set("nvme nvme1", critical_warning=8)
    bundle, _ = capture(node, "--anonymize")
    assert sorted(each[:2] for each in command.check(bundle).problems) == [
        ("storage.lustre-target", "warn"),
        ("storage.mount-stale", "fail"),
        ("storage.nvme-health", "fail"),
    ]
    everything = os.fsencode(repr(members_of(bundle)))
    assert not [name for name in (b"okapi", b"tapir", b"quagga") if name in everything]
