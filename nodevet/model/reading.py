"""A reading is a value, or the reason that there is none."""

from enum import Enum
from typing import NoReturn, TypeAlias, TypeVar

from msgspec import Struct

T = TypeVar("T")
D = TypeVar("D")


class Why(Enum):
    UNSUPPORTED = "unsupported"  # The hardware has no such thing.
    ABSENT = "absent"  # No such file or function, or the evidence does not tell.
    DENIED = "denied"
    LOST = "lost"
    TIMED_OUT = "timed-out"
    FAILED = "failed"  # The source answered with an error, or with nonsense.
    CRASHED = "crashed"  # Our own reader died, which says nothing about the node.


class Missing(Struct, frozen=True, tag=True, omit_defaults=True):
    why: Why
    detail: str
    remedy: str = ""
    code: int | None = None  # NVML's return code, where NVML gave the error.

    def __bool__(self) -> NoReturn:
        raise TypeError(f"a missing reading is neither true nor false: {self.detail}")


Reading: TypeAlias = T | Missing

UNTOLD = Missing(Why.ABSENT, "not in the evidence")


def value_or(reading: Reading[T], default: D) -> T | D:
    return default if isinstance(reading, Missing) else reading


def first_known(*readings: Reading[T]) -> Reading[T]:
    """The first value, or else the first reason that says more than "not in the evidence"."""
    for reading in readings:
        if not isinstance(reading, Missing):
            return reading
    return next((reading for reading in readings if reading != UNTOLD), UNTOLD)


def is_missing(reading: object, *whys: Why) -> bool:
    return isinstance(reading, Missing) and reading.why in whys


class Sourced(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A group of readings that can say where each one came from."""

    source: str = ""
    cites: dict[str, str] = {}  # By field name, where that is more exact than `source`.

    def cite(self, field: str) -> str:
        return self.cites.get(field, self.source)
