"""Changes that add to a reading, at once or little by little."""

import math
from typing import Any

from msgspec.structs import replace

from nodevet.model.errors import InputError
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.user_toml import require_known
from nodevet.sim.parts import INNER, SECTIONS, is_named
from nodevet.sim.scenario import Change


def grown(node: Snapshot, change: Change, elapsed_s: float) -> Snapshot:
    share = min(max(elapsed_s - change.after_s, 0) / change.for_s, 1) if change.for_s else 1
    words = change.part.split()
    if words == ["host"]:
        return replace(node, host=_plus(node.host, change.add, share))
    if len(words) not in (2, 4) or words[0] not in SECTIONS:
        raise InputError(f"add cannot be used on {change.part!r}", help="use set")
    steps = zip((SECTIONS[words[0]], *map(INNER.__getitem__, words[2:3])), words[1::2], strict=True)
    result: Snapshot = _within(node, list(steps), change.add, share)
    return result


def _within(
    whole: Any, steps: list[tuple[tuple[str, str], str]], amounts: dict[str, Any], share: float
) -> Any:
    if not steps:
        return _plus(whole, amounts, share)
    (field, key), pattern = steps[0]
    members = tuple(
        _within(each, steps[1:], amounts, share) if is_named(each, key, pattern) else each
        for each in value_or(getattr(whole, field), ())
    )
    return replace(whole, **{field: members}) if members else whole


def _plus(part: Any, amounts: dict[str, Any], share: float) -> Any:
    require_known(amounts, part.__struct_fields__, "scenario", "add")
    return replace(
        part, **{name: _sum(getattr(part, name), n, share, name) for name, n in amounts.items()}
    )


def _sum(reading: Any, amount: Any, share: float, name: str) -> Any:
    if isinstance(reading, Missing):  # A link that has gone down counts nothing more.
        return reading
    if isinstance(amount, dict) and name == "errors":
        require_known(amount, dict(reading), "scenario", "add.errors")
        return tuple((key, _sum(n, amount.get(key, 0), share, key)) for key, n in reading)
    if not {type(reading), type(amount)} <= {int, float} or not math.isfinite(amount):
        raise InputError(f"scenario: cannot add {amount!r} to {name}", help="add takes numbers")
    return max(type(reading)(0), reading + type(reading)(amount * share))
