"""Turns slow copies into one finding for each part at fault."""

from collections import Counter
from collections.abc import Iterator

from nodevet.checks.bandwidth_copies import (
    End,
    Slow,
    host_links,
    narrowest,
    nvlink_count,
    peer_links,
)
from nodevet.checks.node import Node
from nodevet.checks.outcome import Fault
from nodevet.checks.phrases import counted, listed
from nodevet.checks.probe_runs import probed_subject
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.probes import figure
from nodevet.topology.graph import Link

_SHOWN = 4


def by_part(node: Node, slow: list[Slow]) -> Iterator[tuple[Subject, list[Slow]]]:
    """A narrow switch, then a GPU that is slow with several peers, then a pair."""
    parts: dict[Subject, list[Slow]] = {}
    left = []
    for each in slow:
        link, first = pcie_hop(node, each), each.copy.ends[0]
        if link and link.gbs < link.possible_gbs:
            parts.setdefault(_owner(node, link), []).append(each)
        elif len(each.copy.ends) == 1:
            parts.setdefault(_subject(node, first), []).append(each)
        else:
            left.append(each)
    while left:
        pairs = dict.fromkeys(frozenset(each.copy.ends) for each in left)
        peers = Counter(end for pair in pairs for end in sorted(pair, key=lambda end: end.label))
        [(end, count)] = peers.most_common(1)
        own = [each for each in left if end in each.copy.ends]
        subject = _subject(node, end) if count > 1 else _pair(own)
        parts.setdefault(subject, []).extend(own)
        left = [each for each in left if end not in each.copy.ends]
    yield from parts.items()


def _subject(node: Node, end: End) -> Subject:
    if end.part:
        return node.part_subject(end.part)
    known = probed_subject(node, end.label, end.pci)
    return Subject(known.device, known.pci, known.detail or end.name)


def _pair(own: list[Slow]) -> Subject:
    both_ways = len({each.copy.ends for each in own}) > 1
    one, other = own[0].copy.ends
    if both_ways:
        one, other = sorted((one, other), key=lambda end: (len(end.label), end.label))
    places = " and ".join(end.pci for end in (one, other) if end.pci)
    return Subject(f"{one.label} {'and' if both_ways else 'to'} {other.label}", None, places)


def _owner(node: Node, link: Link) -> Subject:
    if part := node.graph.part_at(link.address):
        return node.part_subject(part)
    return Subject(f"PCIe switch {link.address}", link.address)


def pcie_hop(node: Node, slow: Slow) -> Link | None:
    """The narrowest link of a copy that is known to have gone over PCIe."""
    ends = slow.copy.ends
    if len(ends) == 1:
        return narrowest(host_links(node, ends[0]))
    if nvlink_count(node, slow.copy) != 0 or not (ends[0].part and ends[1].part):
        return None
    if slow.copy.staged:
        return narrowest([link for end in ends for link in host_links(node, end)])
    return narrowest(peer_links(node, ends[0].part, ends[1].part))


def fault(node: Node, subject: Subject, slow: list[Slow], against: str) -> Fault:
    """`against` names what the figures are held against, as in "of what siblings get"."""
    routes = {each.copy.route: each for each in sorted(slow, key=lambda each: -each.share)}
    ranked = sorted(routes.values(), key=lambda each: each.share)
    worst = ranked[0]
    evidence = [
        Evidence(each.copy.route, figure(each.copy.rate), figure(each.due), each.copy.source)
        for each in ranked[:_SHOWN]
    ]
    if rest := ranked[_SHOWN:]:
        evidence.append(Evidence("also slow", listed((each.copy.route for each in rest), _SHOWN)))
    what, link = "host copies", pcie_hop(node, worst)
    if len(worst.copy.ends) == 2:
        pairs = len({frozenset(each.copy.ends) for each in ranked})
        what = "copies" if pairs == 1 else f"copies in {counted(pairs, 'pair')}"
    narrow = link is not None and link.gbs < link.possible_gbs
    if link:
        best = f"Gen{link.possible_generation} x{link.possible_width}" if narrow else None
        seen = f"{_owner(node, link).device} at Gen{link.generation} x{link.width}"
        evidence.append(Evidence("narrowest hop", seen, best))
    elif count := nvlink_count(node, worst.copy):
        staged = ", but no peer access" * worst.copy.staged
        evidence.append(Evidence("path", f"{counted(count, 'NVLink')} up{staged}"))
    return Fault(
        subject,
        f"{what} reach {figure(worst.copy.rate)}, {worst.share:.0%} of {against}",
        evidence,
        severity=Severity.FAIL if any(each.fails for each in slow) else None,
        action=Action.RESEAT if narrow else None,
        advice="have the part with the narrow link reseated" if narrow else None,
    )
