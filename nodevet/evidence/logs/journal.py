"""The forms in which journalctl prints every field: json, json-pretty, export and verbose."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

import msgspec

from nodevet.evidence.logs.wrappers import Entry, Writer, hostname, writer_of

FIELD_A_LINE = re.compile(r'^[ \t]{0,16}(?:"MESSAGE" ?: |MESSAGE=)', re.M)
_FIELD = re.compile(r'\s*(?:"([A-Z_]+)" ?: (.*?),?|([A-Z_][A-Z_0-9]*)=(.*))$')
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_VERBOSE_HEAD = re.compile(r"(\S{2,4} \d{4}-\d\d-\d\d [\d:.]+ \S+) \[s=")


def from_json(line: str) -> Entry | None:
    try:
        fields = _OBJECT.decode(line.strip("\x1e \t,"))
    except (msgspec.DecodeError, RecursionError):
        return None
    return _entry(fields)


class Records:
    """Gathers the lines of each record."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._number = 0

    def take(self, number: int, line: str) -> bool:
        """False for a line that is no field, and so ends the record."""
        if not (match := _FIELD.match(line.rstrip())):
            return False
        name, value = match[1] or match[3], match[4]
        if value is None:
            try:
                value = msgspec.json.decode(match[2])
            except (msgspec.DecodeError, RecursionError):
                value = match[2].strip('"')
        if name == "MESSAGE":
            self._number = number
        if len(self._fields) < 200:
            self._fields[name] = value
        return True

    def finish(self, next_line: str = "") -> Iterator[tuple[int, Entry]]:
        if entry := _entry(self._fields):
            yield self._number, entry
        head = _VERBOSE_HEAD.match(next_line)
        self._fields = {"stamp": head[1]} if head else {}


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return datetime.fromtimestamp(second, timezone.utc).isoformat()


def _entry(fields: dict[str, Any]) -> Entry | None:
    def text(name: str) -> str:
        value = fields.get(name)
        return str(value) if isinstance(value, (str, int)) else ""

    def seconds(name: str) -> float | None:
        value = text(name)
        return int(value) / 1e6 if value.isdecimal() and len(value) < 18 else None

    if "MESSAGE" not in fields:
        return None
    message = text("MESSAGE")
    if isinstance(raw := fields["MESSAGE"], list):  # How the journal writes unprintable bytes.
        message = bytes(n % 256 for n in raw if isinstance(n, int)).decode(errors="replace")
    if text("_TRANSPORT") == "kernel":
        writer = Writer.KERNEL if text("SYSLOG_FACILITY") in ("", "0") else Writer.USER
    elif tag := text("SYSLOG_IDENTIFIER") or text("_COMM"):
        posing = tag == "kernel" and text("_TRANSPORT")
        writer = Writer.USER if posing else writer_of(tag)
    else:
        writer = Writer.UNKNOWN
    stamp = text("stamp")
    if (time := seconds("__REALTIME_TIMESTAMP")) is not None:
        stamp = _stamp(int(time))
    uptime = seconds("__MONOTONIC_TIMESTAMP")
    logged = seconds("_SOURCE_MONOTONIC_TIMESTAMP")
    return Entry(
        message.replace("\n", " "),
        writer,
        stamp,
        uptime if logged is None else logged,
        hostname(text("_HOSTNAME")[:253]),
        boot_id=text("_BOOT_ID") or None,
    )
