"""Files as people save them, and files past the limits."""

import bz2
import gzip
import io
import lzma
import random
import unicodedata
import zlib

import pytest

from nodevet.evidence import limits
from nodevet.evidence.decode import BLOCK_BYTES, CLOSE_READING
from nodevet.evidence.stream import read_stream
from tests.evidence.saved import (
    APP,
    BOOT,
    LOST,
    QUIET,
    as_bytes,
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

TEXT = f"[Di Mär  4 10:59:16 2025] {QUIET}\n\n[Di Mär  4 10:59:17 2025] {LOST}\n"
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "cr cr lf": TEXT.replace("\n", "\r\r\n"),
    "no last newline": TEXT.rstrip(),
    "bom": TEXT.encode("utf-8-sig"),
    **{name: TEXT.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "decomposed": unicodedata.normalize("NFD", TEXT),
    "latin-1": TEXT.encode("latin-1"),
    "latin-1 spaces": TEXT.replace(" ", "\xa0").encode("latin-1"),
    "spaces": TEXT.replace(" ", "\xa0"),
    "colour": TEXT.replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K"),
    "colour through cat -v": TEXT.replace("Xid", "^[[01;31mXid^[[m"),
    "quoted": "".join(f"> > {line}\n" for line in TEXT.splitlines()),
    "indented": "".join(f"    {line}\n" for line in TEXT.splitlines()),
    "fenced": f"```{TEXT.rstrip()}```\n",
    "zero bytes of a crash": TEXT.replace("\n\n", "\n\n" + "\0" * 2 * limits.MAX_LINE),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip in parts": gzip.compress(TEXT[:99].encode()) + gzip.compress(TEXT[99:].encode()),
    "xz": lzma.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "gzip of xz of utf-16": gzip.compress(lzma.compress(TEXT.encode("utf-16"))),
}


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 5))


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_saved_form_reads_as_the_plain_text(content):
    assert read_one(content) == read_one(TEXT)
    assert [(event.text, event.first.line) for event in xids(read_one(content))] == [(LOST, 3)]


def test_slow_pipe():
    [piece] = read_stream(Trickle(SAVED["gzip in parts"]), "f0", None)
    assert codes(piece.snapshot) == [79]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_cut_archive_is_judged_as_far_as_it_goes(pack):
    packed = pack(as_bytes([dmesg(1, LOST), *(dmesg(n * 7.31, QUIET) for n in range(1, 5000))]))
    snapshot = read_one(packed[: len(packed) // 2])
    assert codes(snapshot) == [79]
    assert "cut short" in snapshot.inputs[0].incomplete


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (random.Random(1).randbytes(3 * limits.MAX_LINE), "not text"),
        (b"LPKSHHRH\0\0", "journalctl --file"),
        (b"\x28\xb5\x2f\xfd\0", "zstdcat"),
        (gzip.compress(TEXT.encode())[:12], "cut short"),
    ],
    ids=["noise", "journal", "zstd", "stub of gzip"],
)
def test_binary_is_not_recognised(content, reason):
    [given] = unread(read_one(content))
    assert reason in given


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("seed", range(3))
def test_large_log_loses_no_line_at_any_block_edge(seed, newline):
    chance = random.Random(seed)
    lines, wanted = [], {}
    while len(lines) < (CLOSE_READING + 6 * BLOCK_BYTES) // 80:
        text = "é" * chance.randrange(60)
        if chance.random() < (0.01, 0.1, 0.9)[seed]:
            code = chance.randrange(200, 900)
            wanted.setdefault(code, []).append(len(lines) + 1)
            text = APP.replace(": 31,", f": {code},")
        lines.append(syslog("Mar  4 10:00:00", text, 5))
    found = {
        e.code: (e.count, e.first.line, e.last.line) for e in xids(read_one(newline.join(lines)))
    }
    assert found == {code: (len(at), at[0], at[-1]) for code, at in wanted.items()}


def test_reboot_and_command_output_are_found_far_into_a_large_log():
    filler = ["Feb  4 10:00:00 gpu017 cron[7]: " + "tick " * 20] * (CLOSE_READING // 100)
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    fault, boot = syslog("Feb  4 10:00:00", LOST), syslog("Feb  4 10:09:00", BOOT)
    snapshot = read_one([*filler, fault, *filler, boot, mismatch, *filler])
    assert (codes(snapshot), standing(snapshot)) == ([79], [])
    assert snapshot.driver.state.value == "mismatch"


def test_what_a_service_once_logged_is_not_the_drivers_state():
    old = (
        "Feb  4 10:00:00 gpu017 job[7]: Failed to initialize NVML: Driver/library version mismatch"
    )
    assert check("-", input=f"{old}\n{syslog('Feb  4 10:09:00', QUIET)}\n").verdict == "pass"


def bomb():
    packer = zlib.compressobj(wbits=31)
    chunks = (
        packer.compress(bytes(limits.MIB)) for _ in range(limits.RATIO_FROM // limits.MIB + 1)
    )
    return b"".join(chunks) + packer.flush()


def nested():
    content = TEXT.encode()
    for _ in range(limits.MAX_NESTING + 1):
        content = gzip.compress(content)
    return content


def many(count, line):
    return lambda: [line(n) for n in range(count + 1)]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: "x" * (limits.MAX_LINE + 1), "line longer than 1 MiB"),
        (nested, "4 layers"),
        (bomb, "500 times its size"),
        (many(limits.MAX_HOSTS, lambda n: syslog("Mar  4 10:00:00", QUIET, host=f"n{n}")), "hosts"),
        (lambda: ["-" * 15, "n[1-999999999]", "-" * 15, LOST], "hosts"),
        (many(limits.MAX_EVENTS, lambda n: APP.replace("31", str(n))), "different events"),
        (many(limits.MAX_RUNS, lambda n: f"{n}.log:{dmesg(1, QUIET + ' NVRM')}"), "stretches"),
        (many(limits.MAX_REVERSED * 5 // 4, lambda n: dmesg(10**6 - n, APP)), "tac"),
    ],
    ids=["line", "nesting", "bomb", "hosts", "node set", "events", "runs", "newest first"],
)
def test_input_past_a_limit_is_refused_with_the_reason(make, reason):
    [given] = [why for snapshot in read(make()) for why in unread(snapshot)]
    assert given.startswith("refused: ")
    assert reason in given


def test_longest_line_is_read():
    assert codes(read_one([LOST.ljust(limits.MAX_LINE)])) == [79]


def test_refusal_is_unknown_unless_a_fault_came_first():
    endless = "x" * 2 * limits.MAX_LINE
    assert check("-", input=f"{dmesg(1, QUIET)}\n{endless}").verdict == "unknown"
    assert check("-", input=f"{dmesg(1, LOST)}\n{endless}").verdict == "fail"


@pytest.mark.parametrize("seed", range(20))
def test_mangled_log_never_crashes_the_reader(seed):
    chance = random.Random(seed)
    lines = [
        *TEXT.splitlines(),
        syslog("Feb 29 10:00:00", BOOT, 0),
        syslog("0001-01-01T00:00:00+99:99", APP),
        syslog("9999-12-31 23:59:59", LOST),
        syslog("Mar  4 10:00:00", "message repeated 3 times"),
        f'{{"MESSAGE":"{APP}","_BOOT_ID":[1],"__REALTIME_TIMESTAMP":"99999999999999999"}}',
        *("MESSAGE=NVRM: Xid (", '"MESSAGE" : [1,', "-- Reboot --", "-" * 15, "n[3-1,-]"),
        *("Start of NVIDIA bug report log file", "_" * 44, "dmesg:", f"n1: {APP}", "a@b:~$ x"),
    ]
    for _ in range(30):
        data = bytearray(as_bytes(chance.choices(lines, k=12)))
        for _ in range(chance.randrange(6)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(9)] = chance.choice([b"", b"\xff", b"9", b"\n", b"["])
        assert all(snapshot.inputs for snapshot in read(bytes(data), TEXT))


@pytest.mark.parametrize("unit", ["\n", " \n", "log-", "SXid (", "a/", "NVRM: Xid (\n"])
def test_repetitive_input_is_no_trap_for_a_pattern(unit):
    """Each of these takes minutes if a pattern goes back over what it has read."""
    assert codes(read_one([LOST, unit * (400_000 // len(unit))])) == [79]
