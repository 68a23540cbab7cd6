"""Hosts stay apart, and nothing else is taken for one."""

import pytest

from tests.evidence.saved import (
    APP,
    BOOT,
    LOST,
    QUIET,
    codes,
    dmesg,
    read,
    read_one,
    standing,
    syslog,
    unread,
    xids,
)
from tests.rig.command import check

RULE = "-" * 15
STAMP = "Mar  4 10:00:00"


def by_host(*files):
    return {snapshot.hostname: codes(snapshot) for snapshot in read(*files)}


@pytest.mark.parametrize(
    "lines",
    [
        [f"gpu1: {dmesg(9, LOST)}", f"gpu2: {dmesg(5, APP)}"],
        ["$ pdsh -a dmesg", f"gpu1: {LOST}", f"gpu2: {APP}"],
        [f"gpu1: /var/log/kern.log:{LOST}", f"gpu2: syslog.1:4:{syslog(STAMP, APP, host='x')}"],
        [RULE, "gpu1", RULE, dmesg(9, LOST), RULE, "gpu2", RULE, dmesg(5, APP)],
        ["gpu1 | CHANGED | rc=0 >>", dmesg(9, LOST), "gpu2 | CHANGED | rc=0 >>", dmesg(5, APP)],
        ["[1] 10:00:00 [SUCCESS] gpu1", LOST, "[2] 10:00:00 [SUCCESS] gpu2", APP],
        [syslog(STAMP, LOST, host="gpu1"), syslog(STAMP, APP, host="gpu2")],
        ["root@gpu1:~# dmesg", dmesg(9, LOST), "[root@gpu2 ~]# dmesg", dmesg(5, APP)],
        ["me@login:~$ ssh gpu1 dmesg", dmesg(9, LOST), "me@login:~$ ssh gpu2 dmesg", APP],
    ],
)
def test_two_hosts(lines):
    assert by_host(lines) == {"gpu1": [79], "gpu2": [31]}


@pytest.mark.parametrize("names", [("alpha", "beta"), ("10.0.0.7", "10.0.0.8"), ("a.x", "a.y")])
def test_other_shapes_of_name(names):
    lines = [f"{name}: {dmesg(9, LOST)}" for name in names]
    assert by_host(lines) == {name: [79] for name in names}


def test_one_heading_for_several_hosts():
    lines = [RULE, "gpu[08-09,11],dgx2 (4)", RULE, dmesg(9, LOST)]
    assert by_host(lines) == {name: [79] for name in ("gpu08", "gpu09", "gpu11", "dgx2")}


@pytest.mark.parametrize(
    "prefix", ["kernel: ", "dmesg.txt: ", "kern.log:", "syslog.1: ", "Error: ", "stdout: ", "17: "]
)
def test_prefix_that_is_no_host(prefix):
    assert by_host([prefix + dmesg(n, LOST) for n in (7, 8, 9)]) == {None: [79]}


def test_drivers_names_are_no_hosts():
    lines = [LOST, "mlx5_core: probe of it failed", "nvidia-nvswitch0: open (major=510)"] * 3
    assert by_host([*lines, "Port 1:", "cni0: port 6 entered blocking state"]) == {None: [79]}


def test_host_that_did_not_answer_is_unknown():
    lines = [f"gpu1: {dmesg(9, QUIET)}", "gpu2: ssh: connect to host gpu2 port 22: No route"]
    assert {s.hostname: len(unread(s)) for s in read(lines)} == {"gpu1": 0, "gpu2": 1}


def test_one_hosts_reboot_does_not_clear_another():
    lines = [
        syslog(STAMP, LOST, 9000, "gpu1"),
        f"-- Boot {'c0' * 16} --",
        syslog("Mar  4 10:05:00", BOOT, 0, "gpu2"),
        f"-- Boot {'d1' * 16} --",
        syslog("Mar  4 10:06:00", QUIET, 9360, "gpu1"),
    ]
    assert {s.hostname: standing(s) for s in read(lines)} == {"gpu1": [79], "gpu2": []}


def test_short_name_full_name_and_no_name_are_one_host():
    files = [syslog(STAMP, LOST, host="gpu1")], [syslog(STAMP, APP, host="GPU1.lab")], [APP]
    assert sorted(codes(read_one(*files))) == [31, 31, 79]


def test_unnamed_evidence_joins_neither_of_two_hosts():
    two = [syslog(STAMP, QUIET, host=name) for name in ("gpu1", "gpu2")]
    assert by_host(two, [LOST]) == {"gpu1": [], "gpu2": [], None: [79]}


def test_prefixed_lines_keep_their_numbers():
    lines = [f"gpu1: {dmesg(1, QUIET)}", f"gpu2: {dmesg(1, QUIET)}", f"gpu1: {dmesg(9, LOST)}"]
    assert xids(read(lines)[0])[0].first.cite == "f0:3"


def test_report_names_the_host_at_fault():
    result = check("-", input=f"gpu1: {dmesg(9, LOST)}\ngpu2: {dmesg(9, QUIET)}\n")
    assert (result.verdict, result.json["host"]) == ("fail", None)
    assert [finding["host"] for finding in result.findings] == ["gpu1"]
