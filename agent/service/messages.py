"""What the supervisor and its workers say to each other."""

import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from nodevet.agent.collectors.tasks import Key
from nodevet.evidence.kmsg import Record
from nodevet.model.reading import Missing
from nodevet.model.snapshot import Stall

_HEADER_BYTES = 4


class Order(NamedTuple):
    """Starts one round of reads."""

    gauges: bool  # The interval is up.
    wait_s: float  # Answer after this long, even if some reads have not.
    refresh: frozenset[str] = frozenset()  # Areas to read now, due or not.
    skip: frozenset[Key] = frozenset()  # Reads that have crashed a worker.
    careful: bool = False  # Name each read before it starts, so that a crash can be blamed.


class Patch(NamedTuple):
    """The fields in which a part differs from when it was last sent."""

    fields: dict[str, Any]


class Held(NamedTuple):
    """A read that is still under way."""

    stall: Stall
    running_s: float
    partial: object


class Round(NamedTuple):
    values: dict[Key, object]  # Only those that have changed.
    crashes: dict[Key, str]
    held: dict[Key, Held]
    answers_order: bool  # False for the news of a read that finished late.


class Starting(NamedTuple):
    key: Key


class LogLines(NamedTuple):
    source: str
    records: list[Record]
    replayed: bool  # They were there when the log was opened, so some may be known already.


class LogState(NamedTuple):
    """Follows the lines that were there at the start, and any later loss of lines."""

    gap: str
    trouble: Missing | None = None


class XidEvent(NamedTuple):
    gpu: int
    code: int


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEADER_BYTES, "big") + data


def unframe(buffer: bytearray) -> Iterator[Any]:
    """Takes each whole message out of the buffer."""
    while len(buffer) >= _HEADER_BYTES:
        end = _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES], "big")
        if len(buffer) < end:
            return
        message = pickle.loads(buffer[_HEADER_BYTES:end])
        del buffer[:end]
        yield message
