"""When each rule's incident opens and what clears it, from clearing.toml."""

from functools import cache

import msgspec

from nodevet.rules.data import packaged


class Clearing(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    logged: frozenset[str]
    logged_until_serviced: frozenset[str]
    counted: frozenset[str]
    reset: frozenset[str]
    replacement: frozenset[str]
    never_escalates: frozenset[str]
    recalls: frozenset[str]
    warning_hold_s: float
    hold_s: dict[str, float]


@cache
def clearing() -> Clearing:
    return msgspec.convert(packaged("clearing"), Clearing)
