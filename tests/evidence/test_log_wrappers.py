"""One fault line, in each wrapper that a log comes in."""

import json
from datetime import datetime, timezone

import pytest

from nodevet.model.events import Kind
from tests.evidence.saved import APP, LOST, QUIET, codes, dmesg, read_one, syslog, unread, xids
from tests.rig.command import check

LOCAL = datetime(2025, 3, 4, 10, 59, 16).timestamp()
UTC = datetime(2025, 3, 4, 10, 59, 16, tzinfo=timezone.utc).timestamp()
FIELDS = {
    "__REALTIME_TIMESTAMP": str(int(UTC) * 10**6),
    "_SOURCE_MONOTONIC_TIMESTAMP": "812500000",
    "_TRANSPORT": "kernel",
    "_HOSTNAME": "gpu017",
    "MESSAGE": LOST,
}
SOME_YEAR = object()


@pytest.mark.parametrize(
    ("text", "host", "uptime", "time"),
    [
        (LOST, None, None, None),
        (f"[  812.500000] {LOST}", None, 812.5, None),
        (f"[  812.500000][ T4021] {LOST}", None, 812.5, None),
        (f"[  812.500000 <    0.000031>] {LOST}", None, 812.5, None),
        (f"[  +0.000031] {LOST}", None, None, None),
        (f"[Mar 4 10:59] {LOST}", None, None, SOME_YEAR),
        (f"<4>[  812.500000] {LOST}", None, 812.5, None),
        (f"kern  :warn  : [  812.500000] {LOST}", None, 812.5, None),
        (f"4,913,812500000,-;{LOST}", None, 812.5, None),
        (f"[Tue Mar  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[Di Mär  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[mar. mars  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[Вт мар  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[二 3月  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[화  3월  4 10:59:16 2025] {LOST}", None, None, LOCAL),
        (f"[मंगल मार्च  4 10:59:16 2025] {LOST}", None, None, None),
        (f"2025-03-04T11:59:16,000000+01:00 {LOST}", None, None, UTC),
        (f"Mar  4 10:59:16 gpu017 kernel: [  812.500000] {LOST}", "gpu017", 812.5, SOME_YEAR),
        (f"Mar 04 10:59:16.000000 gpu017 kernel: {LOST}", "gpu017", None, SOME_YEAR),
        (f"Mar  4 10:59:16 gpu017 kern.warn kernel: {LOST}", "gpu017", None, SOME_YEAR),
        (f"Mar  4 10:59:16 localhost kernel: {LOST}", None, None, SOME_YEAR),
        (f"2025-03-04T03:59:16-0700 gpu017 kernel: {LOST}", "gpu017", None, UTC),
        (f"2025-03-04T10:59:16.000000+00:00 gpu017 kernel: {LOST}", "gpu017", None, UTC),
        (f"Tue 2025-03-04 10:59:16 UTC gpu017 kernel: {LOST}", "gpu017", None, UTC),
        (f"Tue 2025-03-04 10:59:16 CET gpu017 kernel: {LOST}", "gpu017", None, LOCAL),
        (f"{UTC:.6f} gpu017 kernel: {LOST}", "gpu017", None, UTC),
        (f"[  812.500000] gpu017 kernel: {LOST}", "gpu017", 812.5, None),
        (f"<4>1 2025-03-04T10:59:16Z gpu017 kernel - - - {LOST}", "gpu017", None, UTC),
        (f"kern.log.1:Mar  4 10:59:16 gpu017 kernel: {LOST}", "gpu017", None, SOME_YEAR),
        (f"/var/log/messages-20250309:77:[  812.500000] {LOST}", None, 812.5, None),
        (f"kern: warning: [2025-03-04T10:59:16.000000000Z]: {LOST}", None, None, UTC),
        (f"gpu017: kern:     err: [2025-03-04T10:59:16.000000000Z]: {LOST}", "gpu017", None, UTC),
        (f"77:[  812.500000] {LOST}", None, 812.5, None),
        (f"    77\t[  812.500000] {LOST}", None, 812.5, None),
        (f'failed: [gpu017] (item=[  812.500000] {LOST}) => {{"x": 1}}', "gpu017", 812.5, None),
        (json.dumps(FIELDS), "gpu017", 812.5, UTC),
        (json.dumps({**FIELDS, "MESSAGE": list(LOST.encode())}), "gpu017", 812.5, UTC),
        (json.dumps(FIELDS, indent="\t", separators=(",", " : ")), "gpu017", 812.5, UTC),
        (json.dumps([FIELDS], indent=2), "gpu017", 812.5, UTC),
        ("\n".join(f"{name}={value}" for name, value in FIELDS.items()), "gpu017", 812.5, UTC),
        (
            f"Tue 2025-03-04 10:59:16.000000 UTC [s=1;i=2]\n"
            f"    _TRANSPORT=kernel\n    MESSAGE={LOST}",
            *(None, None, UTC),
        ),
    ],
)
def test_wrapper_gives_host_and_clocks(text, host, uptime, time):
    snapshot = read_one(["some words first", text])
    [event] = xids(snapshot)
    assert (event.code, event.pci, event.count) == (79, "0000:3b:00.0", 1)
    assert event.text.startswith(LOST)
    assert (snapshot.hostname, event.first.uptime_s) == (host, uptime)
    if time is SOME_YEAR:
        assert f"{datetime.fromtimestamp(event.first.time):%m-%d %H:%M}" == "03-04 10:59"
    else:
        assert event.first.time == time
    holders = (n for n, line in enumerate(text.split("\n"), 2) if "MESSAGE" in line)
    assert event.first.cite == f"f0:{next(holders, 2)}"


@pytest.mark.parametrize(
    "again",
    [
        syslog("Mar  4 10:59:20", f"message repeated 4 times: [ {APP}]"),
        syslog("Mar  4 10:59:20", f"message repeated 4 times: [ {dmesg(9, APP)}]"),
        "Mar  4 10:59:20 gpu017 last message repeated 4 times",
        "Mar  4 10:59:20 gpu017 kernel: last message repeated 4 times",
    ],
)
def test_repeats_count(again):
    [event] = xids(read_one([syslog("Mar  4 10:59:16", APP), again]))
    assert event.count == 5


def test_repeats_of_another_programs_line_do_not_count():
    lines = [
        syslog("Mar  4 10:59:16", APP),
        "Mar  4 10:59:17 gpu017 sshd[4]: Connection closed",
        "Mar  4 10:59:20 gpu017 last message repeated 4 times",
    ]
    assert [event.count for event in xids(read_one(lines))] == [1]


def test_message_of_several_lines_keeps_its_host_and_address():
    lines = [
        syslog("Mar  4 10:59:16", "NVRM: The NVIDIA GPU 0000:62:00.0"),
        "          NVRM: (PCI ID: 10de:2330) installed in this system has",
        "          NVRM: fallen off the bus and is not responding to commands.",
    ]
    snapshot = read_one(lines)
    assert [(e.kind, e.pci) for e in snapshot.log.events] == [(Kind.FELL_OFF_BUS, "0000:62:00.0")]


@pytest.mark.parametrize(
    "line",
    [
        f"12,914,812600000,-;{LOST}",
        f"user  :warn  : [  812.600000] {LOST}",
        f"Mar  4 10:59:17 gpu017 root: {LOST}",
        f"Mar  4 10:59:17 gpu017 watcher[88]: saw {LOST}",
        json.dumps({**FIELDS, "_TRANSPORT": "syslog", "SYSLOG_IDENTIFIER": "kernel"}),
    ],
)
def test_line_that_a_program_wrote_is_no_fault(line):
    snapshot = read_one([syslog("Mar  4 10:59:16", QUIET), line])
    assert [event.kind for event in snapshot.log.events] == [Kind.INJECTED]


def test_monitors_quotation_counts_when_there_is_no_kernel_log():
    snapshot = read_one([f"Mar  4 10:59:17 gpu017 watcher[88]: saw {LOST}"])
    assert codes(snapshot) == [79]
    assert [each.format for each in snapshot.inputs] == ["kernel lines quoted by a program"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n\n",
        "The NVRM driver told us that the GPU has fallen off the bus.",
        "Our mlx5 card had a Fatal error yesterday.",
        "$ dmesg | grep -e 'NVRM: .*fallen off the bus'",
        "Mar  4 10:59:17 gpu017 sshd[4]: Connection closed",
        "[Tue Mar  4 10:59:16 2025] [error] [client 10.0.0.1] File does not exist",
        "[2025-03-04 10:59:16] epoch 3 loss 0.41",
        "[    12.345] (II) NVIDIA(0): Setting mode",
        "kernel: 6.8.0",
        "1,2,3,4\n5,6,7,8\n",
        "-- No entries --",
        "dmesg: read kernel buffer failed: Operation not permitted",
    ],
)
def test_other_text_is_no_clean_log(text):
    assert len(unread(read_one(text))) == 1


@pytest.mark.parametrize("column", range(len("NVRM: Xid"), LOST.index(",") + 1))
def test_line_folded_before_the_end_of_its_code(column):
    head, rest = LOST[:column].rstrip(), LOST[column:].lstrip()
    [event] = xids(read_one([dmesg(812, head), rest]))
    assert (event.code, event.pci) == (79, "0000:3b:00.0")


@pytest.mark.parametrize("end", ["NVRM: Xid (PCI:0000:3b", "NVRM: Xid (PCI:0000:3b:00): 7"])
def test_log_cut_inside_an_xid_is_not_a_pass(end):
    result = check("-", input=f"{dmesg(5, QUIET)}\n{dmesg(812, end)}")
    assert (result.verdict, result.json["events"]) == ("unknown", [])
    assert "line 2" in result.gaps("evidence.readable")[0]["reason"]


def test_clean_log_passes_and_prose_is_unknown():
    assert check("-", input=dmesg(5, QUIET)).verdict == "pass"
    assert check("-", input="It crashed again.").verdict == "unknown"


def test_since_leaves_out_older_lines_only():
    lines = [syslog("2025-03-04T10:00:00Z", LOST), syslog("2025-03-04T11:00:00Z", APP)]
    assert codes(read_one(lines, since=UTC)) == [31]
    assert codes(read_one([dmesg(812, LOST)], since=UTC)) == [79]


@pytest.mark.parametrize("between", [" ", "\\n"])
def test_xids_run_together_on_one_line(between):
    line = between.join(dmesg(5, text) for text in (APP, LOST, APP))
    assert [(event.code, event.count) for event in xids(read_one([line]))] == [(31, 1), (79, 1)]
