"""The record format of /dev/kmsg."""

import pickle
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

_RECORD = re.compile(r"([0-9]{1,4}),([0-9]{1,20}),([0-9]{1,20}),[^;]*;(.*)")
_ESCAPED_SPACE = re.compile(r"\\x0[9a]")
_BATCH = 500


class Record(NamedTuple):
    sequence: int
    uptime_s: float
    text: str
    from_kernel: bool  # Whatever a program writes gets a facility other than 0.


def batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    rest = iter(records)
    while batch := list(islice(rest, _BATCH)):
        yield batch


class PackedRecords:
    """Held as objects, a storm's lines would leave a long-lived process swollen for good."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._packs = [zlib.compress(pickle.dumps(batch), 1) for batch in batches(records)]

    def __iter__(self) -> Iterator[Record]:
        for pack in self._packs:
            yield from pickle.loads(zlib.decompress(pack))

    def __reversed__(self) -> Iterator[Record]:
        for pack in reversed(self._packs):
            yield from reversed(pickle.loads(zlib.decompress(pack)))


def parse_record(line: str) -> Record | None:
    """None for anything else, such as the KEY=value lines that follow a record."""
    if not (match := _RECORD.match(line)):
        return None
    prefix, sequence, microseconds, text = match.groups()
    if "\\x0" in text:
        text = _ESCAPED_SPACE.sub(" ", text)
    return Record(int(sequence), int(microseconds) / 1e6, text, int(prefix) >> 3 == 0)
