"""The Xid and SXid catalogues."""

from enum import Enum
from functools import cache
from typing import Literal

import msgspec

from nodevet.model.findings import Action, Severity
from nodevet.rules.data import packaged

Family = Literal["xid", "sxid"]


class Blame(Enum):
    APPLICATION = "application"
    DRIVER = "driver"
    HARDWARE = "hardware"
    EITHER = "hardware or driver"
    CONFIGURATION = "configuration"
    EARLIER_ERROR = "an earlier error"
    NOBODY = "nobody"
    UNKNOWN = "unknown"


class XidEntry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields are explained in xid.toml."""

    codes: tuple[int, ...] = ()
    meaning: str
    blame: Blame
    severity: Severity
    action: Action
    advice: str = ""
    link: bool = False
    graded: bool = False


class RecoveryAction(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    value: int
    meaning: str
    severity: Severity
    action: Action


class _Confirm(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    command: str
    codes: tuple[int, ...] = ()  # Empty for every code.


class _Catalogue(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    advice: dict[Action, str]
    confirm: tuple[_Confirm, ...]
    unknown: XidEntry
    entry: tuple[XidEntry, ...]
    recovery: tuple[RecoveryAction, ...] = ()


@cache
def _catalogue(family: Family) -> _Catalogue:
    return msgspec.convert(packaged(family), _Catalogue)


@cache
def entries(family: Family) -> dict[int, XidEntry]:
    return {code: entry for entry in _catalogue(family).entry for code in entry.codes}


def look_up(family: Family, code: int) -> XidEntry:
    return entries(family).get(code) or _catalogue(family).unknown


def usual_advice(family: Family, action: Action) -> str:
    return _catalogue(family).advice.get(action) or _catalogue("xid").advice[action]


def advice_for(family: Family, entry: XidEntry) -> str:
    return entry.advice or usual_advice(family, entry.action)


def ways_to_confirm(family: Family, code: int) -> list[str]:
    return [way.command for way in _catalogue(family).confirm if code in (way.codes or (code,))]


def recovery_action(value: int) -> RecoveryAction:
    """What the driver asks for, in Xid 154 and through NVML alike."""
    known = (action for action in _catalogue("xid").recovery if action.value == value)
    return next(known, None) or RecoveryAction(
        value=value,
        meaning=f"recovery action {value}, which is newer than our catalogue",
        severity=Severity.WARN,
        action=Action.WATCH,
    )
