"""A reboot clears a fault, so one is inferred only on proof."""

import json
import random

import pytest

from nodevet.model.events import Kind
from tests.evidence.saved import (
    APP,
    BOOT,
    HALT,
    LOAD,
    LOST,
    QUIET,
    codes,
    dmesg,
    read_one,
    standing,
    syslog,
)
from tests.rig.command import check

MARK = f"-- Boot {'c0' * 16} --"
FAULT = syslog("Mar  4 10:00:00", HALT, 90_000)
JOURNAL_FAULT = syslog("Mar 04 10:00:00", HALT)


def record(boot, second, text):
    fields = {"_BOOT_ID": boot, "__REALTIME_TIMESTAMP": f"{1_741_000_000 + second}000000"}
    return json.dumps({**fields, "_TRANSPORT": "kernel", "MESSAGE": text})


def bug_report(*sections, end="End of NVIDIA bug report log file."):
    head = ["Start of NVIDIA bug report log file.  Please", "uname: Linux gpu017 6.8.0 #45 SMP"]
    parts = [head, *sections, *([[end]] if end else [])]
    return [line for part in parts for line in ("_" * 44, "", *part)]


def scan(*lines):
    return ["Scanning kernel log files for NVIDIA kernel messages:", "", *lines]


REBOOTED = {
    "uptime falls as time goes on": [[FAULT, syslog("Mar  4 10:09:00", QUIET, 8)]],
    "uptime is higher, but younger than the fault": [
        [syslog("Mar  4 10:00:00", HALT, 30), syslog("Mar  5 10:09:00", LOAD, 60)]
    ],
    "new year": [[syslog("Dec 31 23:58:00", HALT, 900), syslog("Jan  1 00:09:00", QUIET, 8)]],
    "journal's mark": [[JOURNAL_FAULT, MARK, syslog("Mar 04 10:09:00", QUIET)]],
    "older mark": [[JOURNAL_FAULT, "-- Reboot --", syslog("Mar 04 10:09:00", QUIET)]],
    "mark and no kernel line": [[JOURNAL_FAULT, MARK, "Mar 04 10:09:00 gpu017 cron[3]: up"]],
    "first line": [[JOURNAL_FAULT, syslog("Mar 04 10:09:00", BOOT)]],
    "first line, before the host has its name": [
        [
            JOURNAL_FAULT,
            syslog("Mar 04 10:09:00", BOOT, host="localhost"),
            syslog("Mar 04 10:09:20", QUIET),
        ]
    ],
    "boot id": [[record("a", 0, HALT), record("b", 500, QUIET)]],
    "boot id, newest first": [[record("b", 500, QUIET), record("a", 0, HALT)]],
    "serial console": [[dmesg(800, QUIET), dmesg(900, HALT), dmesg(0, BOOT), dmesg(1, QUIET)]],
    "newest first": [
        [syslog("Mar 04 10:10:00", LOAD), syslog("Mar 04 10:09:00", QUIET), MARK, JOURNAL_FAULT]
    ],
    "rotated files": [[syslog("Mar  4 10:09:00", QUIET, 8)], [FAULT]],
    "grep of rotated files": [
        [f"kern.log:{syslog('Mar  4 10:09:00', LOAD, 8)}", f"kern.log.1:{FAULT}"]
    ],
    "a year and no year": [[syslog("2019-03-04 10:09:00", BOOT)], [JOURNAL_FAULT]],
    "bug report's earlier journal": [
        bug_report(scan("  journalctl -b -0:", "", "  journalctl -b -1:", JOURNAL_FAULT))
    ],
    "bug report's younger dmesg": [
        bug_report(scan("  /var/log/kern.log:", FAULT), ["dmesg:", dmesg(40, QUIET)])
    ],
}
NOT_REBOOTED = {
    "lines out of order": [[FAULT, syslog("Mar  4 10:00:01", QUIET, 89_999)]],
    "a long silence": [[FAULT, syslog("Mar  9 10:00:00", QUIET, 522_000)]],
    "clock corrected after boot": [
        [
            syslog("Mar  4 17:00:00", BOOT),
            syslog("Mar  4 17:00:09", LOAD),
            syslog("Mar  4 09:01:00", QUIET),
            JOURNAL_FAULT,
        ]
    ],
    "suspend": [[FAULT, syslog("Mar  9 10:00:00", QUIET, 90_100)]],
    "summer time ends": [[FAULT, syslog("Mar  4 09:01:00", QUIET, 90_060)]],
    "cat of rotated files": [
        [FAULT, syslog("Mar  3 09:00:00", BOOT, 0), syslog("Mar  3 09:00:09", LOAD, 9)]
    ],
    "grep of rotated files": [
        [f"kern.log:{FAULT}", f"kern.log.1:{syslog('Mar  3 09:00:00', BOOT, 0)}"]
    ],
    "rotated files": [[FAULT], [syslog("Mar  3 09:00:00", BOOT, 0)]],
    "two commands": [[dmesg(900, HALT), "$ dmesg | head", dmesg(0, BOOT), dmesg(1, QUIET)]],
    "two greps": [[dmesg(800, QUIET), dmesg(900, HALT), dmesg(4, QUIET), dmesg(5, QUIET)]],
    "two dmesg files": [[dmesg(900, HALT)], [dmesg(0, BOOT)]],
    "dmesg through tac": [[dmesg(900, HALT), dmesg(9, LOAD), dmesg(1, QUIET), dmesg(0, BOOT)]],
    "newest first": [
        [JOURNAL_FAULT, syslog("Mar 04 09:00:09", LOAD), MARK, syslog("Mar 04 08:00:00", QUIET)]
    ],
    "boot id, newest first": [[record("b", 500, HALT), record("a", 0, QUIET)]],
    "journal, then dmesg": [[JOURNAL_FAULT, dmesg(0, BOOT)]],
    "zones that may differ": [[syslog("2025-03-04T15:00:00Z", BOOT)], [JOURNAL_FAULT]],
    "a later year's guess": [
        [syslog("2019-03-09 10:00:00", HALT)],
        [syslog("Mar  4 10:00:00", BOOT)],
    ],
    "bug report's present journal": [
        bug_report(
            scan(
                *("  journalctl -b -0:", JOURNAL_FAULT),
                *("  journalctl -b -1:", syslog("Mar 03 10:00:00", LOAD)),
            ),
            ["dmesg:", dmesg(0, BOOT), dmesg(9, LOAD)],
        )
    ],
    "bug report cut in its dmesg": [
        bug_report(scan("  /var/log/kern.log:", FAULT), ["dmesg:", dmesg(40, QUIET)], end=None)
    ],
}


@pytest.mark.parametrize("files", REBOOTED.values(), ids=REBOOTED)
def test_reboot_is_seen(files):
    snapshot = read_one(*files)
    assert (codes(snapshot), standing(snapshot)) == ([62], [])


@pytest.mark.parametrize("files", NOT_REBOOTED.values(), ids=NOT_REBOOTED)
def test_no_reboot_is_made_up(files):
    assert standing(read_one(*files)) == [62]


def test_reboot_clears_the_verdict():
    assert check("-", input=FAULT).verdict == "fail"
    assert check("-", input=f"{FAULT}\n{syslog('Mar  4 10:09:00', BOOT, 0)}").verdict == "pass"


@pytest.mark.parametrize(
    "files",
    [
        [[dmesg(9, LOAD), dmesg(900, HALT)], [dmesg(9, LOAD)]],
        [[syslog("Mar 04 09:00:00", LOAD), JOURNAL_FAULT], [dmesg(9, LOAD)]],
        [[dmesg(900, HALT), "$ dmesg | grep loading", dmesg(9, LOAD)]],
    ],
)
def test_one_logs_driver_load_does_not_follow_anothers_fault(files):
    kinds = [event.kind for event in read_one(*files).log.events]
    assert kinds[-1] is Kind.XID


def test_bug_report_passes_over_the_installers_old_log():
    installer = ["*** /var/log/nvidia-installer.log", "-> Kernel messages:", dmesg(70, LOST)]
    snapshot = read_one(bug_report(installer, ["dmesg:", dmesg(40, APP)]))
    assert (snapshot.hostname, codes(snapshot)) == ("gpu017", [31])
    assert not any(each.incomplete for each in snapshot.inputs)


def test_bug_report_with_only_its_heading_is_unknown():
    assert check("-", input="\n".join(bug_report(end=None))).verdict == "unknown"


@pytest.mark.parametrize("seed", range(200))
def test_what_stands_is_the_same_however_a_history_is_divided(seed):
    chance = random.Random(seed)
    lines, expected, minute = [], set(), 0
    for _ in range(chance.randint(1, 4)):
        minute += 5
        booted, expected = minute, set()
        for n in range(chance.randint(3, 9)):
            code = 200 + len(lines)
            text = APP.replace(": 31,", f": {code},") if n else BOOT
            stamp = f"Mar  4 {minute // 60:02}:{minute % 60:02}:00"
            lines.append(syslog(stamp, text, (minute - booted) * 60))
            expected |= {code} if n else set()
            minute += chance.randint(2, 20)
    cuts = sorted(chance.sample(range(1, len(lines)), 2))
    files = [lines[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    chance.shuffle(files)
    grepped = [f"kern.log.{n}:{line}" for n, file in enumerate(files) for line in file]
    joined = [line for file in files for line in file]
    for form in ([lines], [lines[::-1]], files, [grepped], [lines, files[0]]):
        assert set(standing(read_one(*form))) == expected
    # Run together, the files may hide a reboot, but must not make one up.
    assert set(standing(read_one(joined))) >= expected
