"""Reads this boot's kernel messages from systemd's journal."""

import os
import subprocess
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.trusted_programs import find_program
from nodevet.evidence.kernel_lines import KEYWORDS
from nodevet.evidence.kmsg import PackedRecords, Record
from nodevet.model.errors import InputError

_FIELDS = "MESSAGE,SYSLOG_FACILITY,_SOURCE_MONOTONIC_TIMESTAMP"
_KEYWORDS = tuple(keyword.encode() for keyword in KEYWORDS)
_BOOT_START_S = 5  # A whole journal has kernel messages from before this.


class Journal(NamedTuple):
    newest_first: PackedRecords
    gap: str


class _Entry(msgspec.Struct):
    # The journal writes a message with unprintable bytes as a list of numbers.
    message: str | list[int] | None = msgspec.field(default=None, name="MESSAGE")
    facility: str = msgspec.field(default="0", name="SYSLOG_FACILITY")
    logged_us: int | None = msgspec.field(default=None, name="_SOURCE_MONOTONIC_TIMESTAMP")
    received_us: int = msgspec.field(default=0, name="__MONOTONIC_TIMESTAMP")


def read_journal(limit_s: float) -> Journal | None:
    """None where there is no journal, or it shows us nothing. A slow one gives what it has."""
    entering("")  # A slow journal is no fault of the node's.
    # Schedulers run their scripts with no PATH.
    try:
        program = find_program("journalctl", f"{os.environ.get('PATH') or '/usr/bin'}:/bin")
    except InputError:  # The log's gap is reported, as where there is no journal.
        return None
    if program is None:
        return None
    command = [program, "--dmesg", "--boot", "--reverse", "--quiet", "--all", "--output=json"]
    oldest = b""

    def notable(lines: Iterable[bytes]) -> Iterator[Record | None]:
        nonlocal oldest
        for oldest in lines:
            if b'"MESSAGE":[' in oldest or any(keyword in oldest for keyword in _KEYWORDS):
                yield _record(oldest)

    try:
        process = subprocess.Popen([*command, f"--output-fields={_FIELDS}"], stdout=subprocess.PIPE)
    except OSError:
        return None
    timer = threading.Timer(limit_s, process.kill)
    timer.start()
    with process:
        records = PackedRecords(filter(None, notable(process.stdout or ())))
    timer.cancel()
    if not oldest:
        return None
    start = _record(oldest)
    whole = process.returncode == 0 and start is not None and start.uptime_s < _BOOT_START_S
    gap = "" if whole else "the journal did not give the start of this boot's kernel log"
    return Journal(records, gap)


def _record(line: bytes) -> Record | None:
    try:
        entry = msgspec.json.decode(line, type=_Entry, strict=False)
        message = entry.message or ""
        text = message if isinstance(message, str) else bytes(message).decode(errors="replace")
    except (msgspec.DecodeError, ValueError):
        return None
    microseconds = entry.received_us if entry.logged_us is None else entry.logged_us
    if not 0 <= microseconds < 1 << 64:
        return None
    return Record(0, microseconds / 1e6, text.replace("\n", " "), entry.facility == "0")
