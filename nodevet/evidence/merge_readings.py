"""Merges two accounts of one thing, field by field, whatever the model's fields are."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import fields, replace

from nodevet.model.gpu import DriverState, FabricState, Gpu, LinkState
from nodevet.model.rdma import LINK_UP, PortState
from nodevet.model.reading import UNTOLD, Missing, Sourced, Why
from nodevet.model.snapshot import Input, Stall
from nodevet.model.wiring import StatedWiring

S = TypeVar("S", bound=Struct)

_IDENTITY = ("address", "pci", "name", "number", "index", "pid", "mount")
_GPU_IDENTITY = ("pci", "uuid", "index")
_MOST_TELLING = (Why.LOST, Why.TIMED_OUT, Why.FAILED, Why.DENIED, Why.UNSUPPORTED)
_HEALTHY_STATES = (
    *(DriverState.READY, FabricState.COMPLETED, LinkState.UP, LinkState.ASLEEP),
    *(PortState.ACTIVE, LINK_UP, "live"),
)


def _less_healthy(one: object, other: object) -> object:
    return other if one in _HEALTHY_STATES and other not in _HEALTHY_STATES else one


# Where two inputs disagree, the reading that shows a fault stands. Otherwise the first does.
_WORSE: dict[str, Callable[[Any, Any], Any]] = {
    "state": _less_healthy,
    "physical_state": _less_healthy,
    "clock_reasons": or_,
    **dict.fromkeys(("up", "responds", "inforom_valid", "fabric_manager_running"), min),
    **dict.fromkeys(("width", "pcie_width", "rate_gbps", "speed_mbps", "thermal_margin_c"), min),
    **dict.fromkeys(("ecc_enabled", "power_limit_w", "free_bytes", "free_inodes"), min),
    **dict.fromkeys(("time", "total", "read_only", "recovery_action", "pcie_replays"), max),
}
_WORSE_IF_MORE = (
    *("corrected", "remapped", "retired", "temperature"),
    *("_pending", "_failed", "_exceeded", "_unrepairable"),
)


def merge_all(accounts: Sequence[S]) -> S:
    """Lists of parts are matched all at once: a third input may be what links two others."""
    if len(accounts) <= 2:
        return reduce(_merge_structs, accounts)
    parts = {
        name: _merge_parts(lists)
        for name in accounts[0].__struct_fields__
        if (lists := [each for account in accounts if _are_parts(each := getattr(account, name))])
    }
    # They are not merged again pair by pair, unless the whole has to cite where they came from.
    done = {} if isinstance(accounts[0], Sourced) else dict.fromkeys(parts, ())
    rest = (replace(account, **done) for account in accounts)
    return replace(reduce(_merge_structs, rest), **parts)


@cache
def _defaults(kind: type[Struct]) -> dict[str, object]:
    return {field.name: field.default for field in fields(kind)}


def _merge_structs(one: S, other: S) -> S:
    if one == other:
        return one
    if isinstance(one, StatedWiring) and isinstance(other, StatedWiring):
        return cast(S, _merge_wiring(one, other))
    changes: dict[str, Any] = {}
    for name, default in _defaults(type(one)).items():
        if isinstance(one, Sourced) and name in Sourced.__struct_fields__:
            continue
        mine, theirs = getattr(one, name), getattr(other, name)
        if mine != theirs and theirs != default:
            value = theirs if mine == default else _merge_values(name, mine, theirs)
            if value != mine:
                changes[name] = value
    if isinstance(one, Sourced) and isinstance(other, Sourced):
        source = one.source or other.source
        cites = {name: other.cite(name) for name in changes}
        cites = {name: cite for name, cite in {**one.cites, **cites}.items() if cite != source}
        changes.update(source=source, cites=cites)
    return replace(one, **changes)


def _merge_wiring(one: StatedWiring, other: StatedWiring) -> StatedWiring:
    """One path for each pair. Only a matrix that shows NVLink can say how two GPUs are joined."""
    first, second = (other, one) if other.shows_nvlink and not one.shows_nvlink else (one, other)
    stated = {frozenset(path[:2]) for path in first.paths}
    added = tuple(
        path
        for path in second.paths
        if frozenset(path[:2]) not in stated
        and (
            first.shows_nvlink == second.shows_nvlink
            or not all(label.startswith("GPU ") for label in path[:2])
        )
    )
    return replace(first, paths=first.paths + added)


def _merge_values(name: str, mine: Any, theirs: Any) -> Any:
    if isinstance(mine, Missing):
        return min(mine, theirs, key=_vagueness) if isinstance(theirs, Missing) else theirs
    if isinstance(theirs, Missing):
        return mine
    if isinstance(mine, Struct):
        return _merge_structs(mine, theirs) if type(mine) is type(theirs) else mine
    if isinstance(mine, frozenset):
        return mine | theirs
    if isinstance(mine, dict):
        return mine if name == "settings" else _merge_counts(mine, theirs)
    if isinstance(mine, tuple):
        return _merge_tuples(name, mine, theirs)
    if name in _WORSE:
        return _WORSE[name](mine, theirs)
    return max(mine, theirs) if any(word in name for word in _WORSE_IF_MORE) else mine


def _vagueness(missing: Missing) -> int:
    if missing.why in _MOST_TELLING:
        return _MOST_TELLING.index(missing.why)
    return len(_MOST_TELLING) + (missing == UNTOLD)


def _merge_counts(mine: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
    both = {key: _merge_values("total", mine[key], theirs[key]) for key in mine if key in theirs}
    return {**mine, **theirs, **both}


def _merge_tuples(name: str, mine: tuple[Any, ...], theirs: tuple[Any, ...]) -> tuple[Any, ...]:
    if _are_parts(mine + theirs):
        return _merge_parts([mine, theirs])
    if name == "errors":
        return tuple(_merge_counts(dict(mine), dict(theirs)).items())
    if mine and isinstance(mine[0], int):  # A set of CPUs is one reading.
        return mine
    return mine + tuple(each for each in theirs if each not in mine)


def _are_parts(value: object) -> bool:
    first = value[0] if isinstance(value, tuple) and value else None
    return isinstance(first, Struct) and bool(_identity_fields(type(first)))


@cache
def _identity_fields(kind: type[Struct]) -> tuple[str, ...]:
    """The surest first."""
    if kind in (Stall, Input):
        return ()
    if kind is Gpu:
        return _GPU_IDENTITY
    names = tuple(name for name in _IDENTITY if name in kind.__struct_fields__)
    # Where a part has an address or a number, its name is a model's or a program's.
    return names if "pci" in names else tuple(name for name in names if name != "name") or names


def _identity(part: Struct) -> dict[str, object]:
    values = ((name, getattr(part, name)) for name in _identity_fields(type(part)))
    return {k: v for k, v in values if not (v is None or v == "" or isinstance(v, Missing))}


def _is_same(one: dict[str, object], other: dict[str, object]) -> bool | None:
    """None if there is nothing to tell by."""
    if "name" in one and one["name"] == other.get("name"):
        return True
    return next((value == other[name] for name, value in one.items() if name in other), None)


def _merge_parts(lists: list[tuple[S, ...]]) -> tuple[S, ...]:
    best_named, *others = sorted(
        lists, key=lambda parts: (-max(map(len, map(_identity, parts)), default=0), -len(parts))
    )
    merged, known = list(best_named), _Known(best_named)
    for parts in others:
        for part, place in zip(parts, known.places(parts), strict=True):
            if place is None:
                place = len(merged)
                merged.append(part)
            else:
                merged[place] = _merge_structs(merged[place], part)
            known.note(place, merged[place])
    for name in ("index", "number"):
        if all(isinstance(getattr(part, name, None), int) for part in merged):
            return tuple(sorted(merged, key=lambda part: getattr(part, name)))
    return tuple(merged)


class _Known:
    """The parts that have been merged so far, by each of their names."""

    def __init__(self, parts: Sequence[Struct]) -> None:
        self._identities: dict[int, dict[str, object]] = {}
        self._holders: dict[tuple[str, object], set[int]] = {}
        self._fields: set[str] = set()
        for place, part in enumerate(parts):
            self.note(place, part)

    def note(self, place: int, part: Struct) -> None:
        identity = self._identities[place] = _identity(part)
        self._fields.update(identity)
        for key in identity.items():
            self._holders.setdefault(key, set()).add(place)

    def places(self, parts: Sequence[Struct]) -> list[int | None]:
        """Where each part stands among those known, if it does."""
        wanted, known = [_identity(part) for part in parts], self._identities
        if len(parts) == len(known) and all(map(self._fields.isdisjoint, wanted)):
            return list(range(len(parts)))  # Every tool lists GPUs in bus order.
        places: list[int | None] = []
        taken: set[int | None] = set()
        for identity in wanted:
            holders = (n for key in identity.items() for n in sorted(self._holders.get(key, ())))
            same = (n for n in holders if n not in taken and _is_same(identity, known[n]))
            places.append(next(same, None))
            taken.add(places[-1])
        return places
