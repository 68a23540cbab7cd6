"""Joins what several inputs tell into one snapshot for each host."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodevet.evidence.logs.timeline import join_logs
from nodevet.evidence.merge_readings import merge_all
from nodevet.evidence.pieces import Piece
from nodevet.model.events import KernelLog
from nodevet.model.reading import UNTOLD
from nodevet.model.snapshot import Snapshot


def merge(pieces: Iterable[Piece]) -> list[Snapshot]:
    """Never empty. Pieces that name no host join the only host, or else stand as one more."""
    pieces = list(pieces)
    hosts = _same_hosts(name for piece in pieces if (name := piece.snapshot.hostname))
    distinct = set(hosts.values())
    unnamed = distinct.pop() if len(distinct) == 1 else None
    by_host: dict[str | None, list[Piece]] = {}
    for piece in pieces:
        by_host.setdefault(hosts.get(piece.snapshot.hostname or "", unnamed), []).append(piece)
    return [_merge_host(group) for group in by_host.values()] or [Snapshot()]


def _same_hosts(names: Iterable[str]) -> dict[str, str]:
    """One spelling for each host. A short name joins a full one, unless two domains have it."""
    spellings = {name: name.lower().rstrip(".").removesuffix(".localdomain") for name in names}
    full_names: dict[str, set[str]] = {}
    for name in spellings.values():
        short, dot, _ = name.partition(".")
        if dot and not short.isdigit():
            full_names.setdefault(short, set()).add(name)
    only = {short: full.pop() for short, full in full_names.items() if len(full) == 1}
    return {name: only.get(spelling, spelling) for name, spelling in spellings.items()}


def _merge_host(pieces: list[Piece]) -> Snapshot:
    snapshots = [piece.snapshot for piece in pieces]
    inputs = tuple(dict.fromkeys(piece.input for piece in pieces))
    logs = [each.log for each in snapshots if isinstance(each.log, KernelLog)]
    if not logs:
        return replace(merge_all(snapshots), inputs=inputs)
    merged = merge_all([replace(each, log=UNTOLD) for each in snapshots])
    return replace(merged, inputs=inputs, log=join_logs(logs))
