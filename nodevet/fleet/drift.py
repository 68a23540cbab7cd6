"""Finds the nodes whose configuration differs from that of their like."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodevet.fleet.aspects import COUNTS, DOMAIN, Aspect, aspect_of
from nodevet.fleet.names import in_order
from nodevet.fleet.records import NodeReport, Parts


class Oddity(NamedTuple):
    aspect: str
    words: str
    value: str
    usual: str
    nodes: Mapping[str, tuple[str, ...]]  # The parts that differ on each.


def drift_among(reports: Sequence[NodeReport]) -> list[Oddity]:
    """A part that a report does not describe differs from nothing."""
    holders: dict[str, dict[Parts, list[str]]] = {}
    for report in reports:
        for key, parts in report.configuration.items():
            holders.setdefault(key, {}).setdefault(parts, []).append(report.node)
    holders.pop(DOMAIN, None)
    found = [odd for key in COUNTS for odd in _compare(key, holders.pop(key, {}), set())]
    renumbered = {node for odd in found for node in odd.nodes}
    return found + [odd for key in holders for odd in _compare(key, holders[key], renumbered)]


def commonest(counts: Counter[str]) -> str:
    """Of equals the highest, which is the newer version or the faster link."""
    return max(counts, key=lambda value: (counts[value], in_order(value)))


def _compare(key: str, holders: dict[Parts, list[str]], renumbered: set[str]) -> list[Oddity]:
    aspect = aspect_of(key)
    shifted = set() if aspect.by_model else renumbered
    votes: dict[str, Counter[str]] = {}
    voters = 0
    for parts, nodes in holders.items():
        if weight := sum(node not in shifted for node in nodes):
            voters += weight
            for part, value in parts:
                votes.setdefault(part, Counter())[value] += weight
    usual = {
        part: commonest(counts)
        for part, counts in votes.items()
        if counts.total() > 1 or voters == 1 or aspect.by_model
    }
    anywhere = Counter(usual.values())  # For a part that no other node has under that name.
    oddities: dict[tuple[str, str], dict[str, tuple[str, ...]]] = {}
    for parts, nodes in holders.items():
        for moved in {node in shifted for node in nodes}:
            differing: dict[tuple[str, str], list[str]] = {}
            for part, value, wanted in _unlike(parts, {} if moved else usual, anywhere, aspect):
                differing.setdefault((value, wanted), []).append(part)
            for values, names in differing.items():
                own = tuple(name for name in names if name != "host")
                alike = (node for node in nodes if (node in shifted) == moved)
                oddities.setdefault(values, {}).update(dict.fromkeys(alike, own))
    return [
        Oddity(key, aspect.words, value + aspect.unit, wanted + aspect.unit, nodes)
        for (value, wanted), nodes in oddities.items()
    ]


def _unlike(
    parts: Parts, usual: dict[str, str], anywhere: Counter[str], aspect: Aspect
) -> Iterator[tuple[str, str, str]]:
    for part, value in parts:
        if part in usual:
            wanted = usual[part]
        elif aspect.by_place or not anywhere or value in anywhere:
            continue
        else:
            wanted = commonest(anywhere)
        if value != wanted and not _is_close(value, wanted, aspect.slack):
            yield part, value, wanted


def _is_close(value: str, wanted: str, slack: float) -> bool:
    try:
        return slack > 0 and abs(float(value) - float(wanted)) <= max(float(wanted) * slack, 1)
    except ValueError:
        return False
