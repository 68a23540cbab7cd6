"""The record format of /dev/kmsg."""

import re
from typing import NamedTuple

_RECORD = re.compile(r"([0-9]{1,4}),([0-9]{1,20}),([0-9]{1,20}),[^;]*;(.*)")
_ESCAPED_SPACE = re.compile(r"\\x0[9a]")


class Record(NamedTuple):
    sequence: int
    uptime_s: float
    text: str
    from_kernel: bool  # Whatever a program writes gets a facility other than 0.


def parse_record(line: str) -> Record | None:
    """None for anything else, such as the KEY=value lines that follow a record."""
    if not (match := _RECORD.match(line)):
        return None
    prefix, sequence, microseconds, text = match.groups()
    if "\\x0" in text:
        text = _ESCAPED_SPACE.sub(" ", text)
    return Record(int(sequence), int(microseconds) / 1e6, text, int(prefix) >> 3 == 0)
