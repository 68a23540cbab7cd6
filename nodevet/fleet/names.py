"""Node names, and sets of them."""

import re
from collections.abc import Iterable

from ClusterShell.RangeSet import RangeSet

# Nothing that a shell, ssh or a node set would read as more than a name.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_ADDRESS = re.compile(r"[0-9.]+")
_LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,9})(\D*)", re.A)
_DIGITS = re.compile(r"([0-9]+)")


def is_node_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def shape_of(name: str) -> str:
    """gpu017 and gpu204 have one shape."""
    return _DIGITS.sub("#", name)


def in_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts gpu9 before gpu10, and version 28.9 before 28.10."""
    return [(len(part) * (n % 2), part) for n, part in enumerate(_DIGITS.split(name))]


def without_domains(names: Iterable[str]) -> dict[str, str]:
    """As Slurm usually knows them. A name keeps its domain if another domain has it too."""
    short = {n: n if _ADDRESS.fullmatch(n) else n.partition(".")[0] or n for n in names}
    full: dict[str, set[str]] = {}
    for name in (name for name in short if name != short[name]):
        full.setdefault(short[name], set()).add(name)
    return {name: name if len(full.get(own, ())) > 1 else own for name, own in short.items()}


def fold(names: Iterable[str], for_slurm: bool = False) -> str:
    """gpu01 and gpu02 become gpu[01-02]. Slurm 22.05 takes nothing after the bracket.

    Only the last number folds: NodeSet folds them all, in a time that grows with the square.
    """
    numbers: dict[tuple[str, str], set[str]] = {}
    plain = set()
    for name in names:
        match = _LAST_NUMBER.fullmatch(name) if is_node_name(name) else None
        if match and match[1] and not (for_slurm and match[3]):
            numbers.setdefault((match[1], match[3]), set()).add(match[2])
        else:
            plain.add(name)
    for (before, after), found in numbers.items():
        ranges = str(RangeSet.fromlist(found))
        plain.add(f"{before}[{ranges}]{after}" if len(found) > 1 else f"{before}{ranges}{after}")
    return ",".join(sorted(plain, key=in_order))


def fold_to(names: Iterable[str], width: int) -> str:
    """For reading, not for pasting: a set that is too long is cut, and says how large it is."""
    names = set(names)
    folded = fold(names)
    if len(folded) <= width:
        return folded
    if len(names) == 1:
        return "..." + folded[-width:]
    start = folded[: max(folded.rfind(",", 0, width), 0) or width]
    return f"{start},...{']' * (start.count('[') > start.count(']'))} ({len(names):,} in all)"
