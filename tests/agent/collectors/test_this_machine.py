"""The collectors on the real /sys, /proc and /dev/kmsg of whatever runs the tests."""

import json
import os
import socket

import pytest

from nodevet.model.events import Kind
from nodevet.model.reading import Missing
from tests.agent.collectors.snapshots import snapshot_of
from tests.rig.command import check

UDEV_RECORD = """P: /devices/pci0000:00/0000:00:07.0
E: SUBSYSTEM=pci
E: ID_MODEL_FROM_DATABASE=GH100 [H100 SXM5 80GB]
A: vendor=0x10de
A: device=0x2330
A: class=0x030200
"""


def test_this_machine_is_read():
    snapshot = snapshot_of("/")
    assert snapshot.hostname == socket.gethostname()
    assert snapshot.host.kernel == os.uname().release
    assert snapshot.host.cpus >= 1
    assert snapshot.host.memory_total_bytes > 1 << 26


def test_this_machine_is_judged():
    result = check()
    assert result.exit_code == {"pass": 0, "warn": 0, "fail": 1, "unknown": 3}[result.verdict]
    assert "crashed" not in str(result.json["not_checked"])


def test_names_come_from_udevs_records_under_a_root_or_else_from_our_table(node):
    records = node.write() / "run/udev/data"
    records.mkdir(parents=True)
    (records / f"+pci:{node.address(0)}").write_text("I:1\nE:ID_MODEL_FROM_DATABASE=GH100\n")
    names = {device.address: device.name for device in snapshot_of(node.root).pci}
    assert names[node.address(0)] == "GH100"
    assert names[node.address(1)] == "H100, H200 or H20 SXM [10de:2330]"


@pytest.mark.system
@pytest.mark.parametrize("libudev", [True, False])
def test_names_come_from_libudev_where_it_is_present(tmp_path, libudev):
    (tmp_path / "devices").write_text(UDEV_RECORD)
    prefix = ["umockdev-run", "-d", str(tmp_path / "devices"), "--"]
    if not libudev:  # The loader stops at a file that is no library.
        (tmp_path / "libudev.so.1").write_text("not a library\n" * 10)
        prefix += ["env", f"LD_LIBRARY_PATH={tmp_path}"]
    [device] = snapshot_of("/", prefix=prefix).pci
    assert device.name == (
        "GH100 [H100 SXM5 80GB]" if libudev else "H100, H200 or H20 SXM [10de:2330]"
    )


def journal_entry(seconds, message):
    fields = {"SYSLOG_FACILITY": "0", "__MONOTONIC_TIMESTAMP": str(seconds * 10**6)}
    return json.dumps({**fields, "MESSAGE": message}, separators=(",", ":"))


@pytest.mark.system
@pytest.mark.parametrize(
    "kmsg", ["4,9000,900000000,-;NVRM: Xid (PCI:0000:01:00): 31, late\n", "denied"]
)
def test_the_journal_stands_in_for_a_log_that_has_wrapped_or_cannot_be_read(tmp_path, kmsg):
    entries = [
        journal_entry(900, "NVRM: Xid (PCI:0000:01:00): 31, late"),
        journal_entry(500, list(b"NVRM: Xid (PCI:0000:01:00): 79, name=\xff")),
        journal_entry(1, "Linux version 6.8.0"),
    ]
    (tmp_path / "entries").write_text("\n".join(entries) + "\n")
    (tmp_path / "journalctl").write_text(f"#!/bin/sh\ncat {tmp_path}/entries\n")
    (tmp_path / "journalctl").chmod(0o755)
    (tmp_path / "kmsg").write_text(kmsg)
    script = f'mount --bind {tmp_path}/kmsg /dev/kmsg && PATH={tmp_path}:$PATH exec "$@"'
    log = snapshot_of(
        "/", prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    ).log
    assert not isinstance(log, Missing)
    assert [(e.code, e.count) for e in log.events if e.kind is Kind.XID] == [(79, 1), (31, 1)]
    assert log.gap == ""
