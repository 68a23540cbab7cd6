"""nodevet capture on simulated nodes, and nodevet check on what it wrote."""

import gzip
import hashlib
import io
import json
import os
import resource
import shutil
import stat
import tarfile
import time
import zipfile

import pytest

from tests.agent.capture.bundles import (
    FAULTS,
    capture,
    check_and_capture,
    judgement,
    members_of,
    repack,
    write,
)
from tests.evidence.inside import check
from tests.rig import command
from tests.rig.command import run


@pytest.mark.parametrize("fault", FAULTS)
def test_a_capture_gives_the_live_report(node, fault):
    rule, arguments = FAULTS[fault](node)
    node.environment()
    started = time.monotonic()
    live, bundle = check_and_capture(node, *arguments)
    assert time.monotonic() - started < 20  # A hang lasts only to the timeout that is given.
    if fault != "no driver":
        assert node.world.snapshot.gpus[7].serial in members_of(bundle)["summary.txt"].decode()
    assert rule in [problem[0] for problem in live.problems] if rule else live.verdict == "pass"
    shutil.rmtree(node.root)
    saved = check(bundle)
    assert judgement(saved.json) == judgement(live.json)
    assert saved.exit_code == live.exit_code
    assert judgement(json.loads(members_of(bundle)["report.json"])) == judgement(live.json)


def test_this_machine_is_captured_without_a_root(tmp_path):
    result = run("capture", "-o", bundle := tmp_path / "here.tar.gz")
    assert result.returncode == 0, result.stderr
    members, saved = members_of(bundle), command.check(bundle)
    assert members["root/proc/sys/kernel/osrelease"].decode().strip() == os.uname().release
    assert saved.json["host"] == os.uname().nodename
    assert judgement(saved.json) == judgement(json.loads(members["report.json"]))


def test_a_blocked_sysfs_read_loses_no_other_file(node):
    counter = node.write() / "sys/class/infiniband/mlx5_1/ports/1/counters/symbol_error"
    counter.unlink()
    os.mkfifo(counter)
    live, bundle = check_and_capture(node, "--timeout", "4")
    paths = members_of(bundle)
    assert any(path.endswith("mlx5_1/ports/1/state") for path in paths)
    assert any(path.endswith("mlx5_2/ports/1/counters/symbol_error") for path in paths)
    assert check(bundle).problems == live.problems != []


def test_the_summary_identifies_the_part_and_the_criterion(node):
    FAULTS["remap"](node)
    gpu = node.world.snapshot.gpus[3]
    [slot] = (device.slot for device in node.world.snapshot.pci if device.address == gpu.pci)
    bundle, summary = capture(node)
    assert members_of(bundle)["summary.txt"].decode() == summary
    part = " ".join(summary.partition("Part at fault: GPU 3")[2].partition("GPUs:")[0].split())
    for fact in (gpu.serial, gpu.uuid, gpu.pci, gpu.vbios, gpu.part_number, f"slot {slot} "):
        assert fact in part
    assert "uncorrectable 8, pending no, failed yes" in part
    assert "Xids this boot 64 at 20" in part
    assert "RMA criterion" in part
    assert "nvidia-bug-report.sh" in summary


def test_a_lost_gpu_is_identified_from_the_log_and_the_driver(node):
    FAULTS["lost"](node)
    address = node.address(3)
    uuid = "GPU-0a1b2c3d-1111-2222-3333-444455556666"
    information = f"Model: \t NVIDIA H100\nGPU UUID: \t {uuid}\nVideo BIOS: \t ??.??.??.??.??"
    write(node, f"proc/driver/nvidia/gpus/{address}/information", information)
    part = capture(node)[1].partition("Part at fault: GPU 3")[2].partition("GPUs:")[0]
    assert uuid in part
    assert "1650123456789" in part
    assert "??" not in part


def test_the_copied_files_can_be_read_again(node, tmp_path):
    node.set("gpu 2 pci", width=8)
    bundle, _ = capture(node)
    shutil.unpack_archive(bundle, tmp_path / "out")
    [root] = (tmp_path / "out").glob("*/root")
    assert ("pcie.width", "fail") in [problem[:2] for problem in check(root).problems]
    assert all(path.resolve().is_relative_to(root) for path in root.rglob("*"))


def test_nothing_unrelated_is_kept(node):
    node.log("", "audit: type=1400 comm=SECRET profile=mlx5")
    node.log("", "Kernel command line: mlx5_core.debug=1 password=SECRET")
    node.log("nic mlx5_0", "mlx5_core {pci}: firmware version: 28.41.1000")
    for path in ("proc/77/comm", "proc/77/cmdline", "proc/cmdline", "etc/fstab", "etc/passwd"):
        write(node, path, "SECRET")
    with open(node.root / "proc/1/mountinfo", "a") as mounts:
        mounts.write("99 1 0:50 / /mnt/SECRET rw - nfs filer:/SECRET rw\n")
    bundle, _ = capture(node)
    assert b"SECRET" not in gzip.decompress(bundle.read_bytes())
    assert b"firmware version: 28.41.1000" in members_of(bundle)["kernel.log"]


def test_since_leaves_out_older_lines(node):
    node.xid(1, 79, ago=7200).xid(2, 48, ago=60)
    bundle, _ = capture(node)
    recent = check(bundle, "--since", "1h")
    assert [event["code"] for event in recent.json["events"]] == [48]
    assert recent.findings == node.check("--since", "1h").findings


def test_the_nodes_config_travels_unless_another_is_given(node):
    node.set("gpu 0", remap_failed=True)
    config = '[expect]\ngpus = 9\n[ignore]\nrules = ["gpu.remap-*"]\n[xid]\n13 = "fail"'
    write(node, "etc/nodevet/config.toml", config)
    bundle, _ = capture(node)
    assert [problem[0] for problem in check(bundle).problems] == ["gpu.count"]
    assert [p[0] for p in check(bundle, *node.config("")).problems] == ["gpu.remap-failed"]


def test_a_capture_is_read_unpacked_zipped_and_piped(node, tmp_path):
    node.xid(1, 79)
    piped = node.run("capture", "-o", "-", text=False).stdout
    expected = judgement(node.check().json)
    with tarfile.open(fileobj=io.BytesIO(piped)) as archive:
        assert archive.getnames()[0].endswith("/manifest.json")
    (bundle := tmp_path / "piped.tar.gz").write_bytes(piped)
    shutil.unpack_archive(bundle, tmp_path / "out")
    with zipfile.ZipFile(tmp_path / "mail.zip", "w") as archive:
        archive.write(bundle, "attachment")
    for path in (tmp_path / "out", *(tmp_path / "out").iterdir(), tmp_path / "mail.zip"):
        assert judgement(check(path).json) == expected
    assert judgement(command.check("-", input=piped, text=False).json) == expected


def test_captures_of_two_hosts_stay_apart(rig):
    good, bad = rig(hostname="good"), rig(hostname="bad").xid(0, 79)
    hosts = check(capture(good)[0], capture(bad)[0]).json["hosts"]
    assert {each["host"]: each["verdict"] for each in hosts} == {"good": "pass", "bad": "fail"}


def test_a_damaged_or_newer_capture_is_refused(node, tmp_path):
    bundle, _ = capture(node)
    packed, members = bundle.read_bytes(), members_of(bundle)
    newer = b'{"format": "nodevet-capture", "version": 2, "host": []}'
    cases = {
        "cut short": packed[: len(packed) // 2],
        "data is damaged": packed[:-6] + bytes([packed[-6] ^ 1]) + packed[-5:],
        "checksum": repack(members | {"snapshot.json": b"{}"}),
        "snapshot.json is missing": repack({"manifest.json": members["manifest.json"]}),
        "format version 2": repack(members | {"manifest.json": newer}),
    }
    for reason, content in cases.items():
        (tmp_path / "bad").write_bytes(content)
        result = run("check", tmp_path / "bad")
        assert (result.returncode, result.stdout) == (2, "")
        assert reason in result.stderr


def test_version_1_opens_with_fields_fewer_or_more_than_the_model_has(tmp_path):
    """These bytes stand for captures already written: they must never need to change."""
    members = {
        "snapshot.json": b"""{"hostname": "old", "added_later": 1,
            "settings": {"thresholds": {"ib_errors": 3}, "xid": {"13": "warn"}},
            "gpus": [{"index": 0, "remap_failed": true,
                      "serial": {"type": "Missing", "why": "denied", "detail": "no"}}],
            "log": {"type": "KernelLog"}}""",
        "kernel-log.json": b'{"booted": 1, "lines": [{"source": "k", "uptime_s": 1, "text": ""}]}',
    }
    manifest = {"format": "nodevet-capture", "version": 1, "nodevet": "0.1.0", "time": ""}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest |= {"host": "old", "anonymized": False, "sha256": sums}
    (tmp_path / "old").write_bytes(
        repack(members | {"manifest.json": json.dumps(manifest).encode()})
    )
    assert check(tmp_path / "old").problems == [("gpu.remap-failed", "fail", "GPU 0")]


@pytest.mark.parametrize(
    ("target", "reason"),
    [("absent/node.tar.gz", "does not exist"), (".", "a file's name"), ("table/x", "directory")],
)
def test_an_unwritable_target_is_refused_before_any_reading(node, target, reason):
    result = node.run("capture", "-o", node.folder / target)
    assert result.returncode == 2
    assert reason in result.stderr
    assert not (node.folder / "calls").exists()


def test_a_failed_write_keeps_the_old_file(node, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (target := folder / "node.tar.gz").write_text("the earlier capture")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    environment = node.environment() | {"NVML_RIG_CALLS": os.devnull}
    arguments = ("capture", "--root", node.root, "-o", target)
    result = run(*arguments, env=environment, preexec_fn=fill_the_disk)
    assert (result.returncode, result.stdout) == (2, "")
    assert "cannot write" in result.stderr
    assert [path.read_text() for path in folder.iterdir()] == ["the earlier capture"]
    assert run(*arguments, env=environment).returncode == 0
    assert check(target).verdict == "pass"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_baseline_named_by_profile_travels_with_the_capture(node):
    good = node.folder / "good.toml"
    command.run("baseline", "save", good, "--root", node.root, env=node.environment())
    bundle, summary = capture(node.set("nic * port 1", rate_gbps=200), "--profile", good)
    good.unlink()
    assert "FAIL[baseline.degraded]" in summary
    assert command.check(bundle).verdict == "fail"
    assert node.check().verdict == "pass"
