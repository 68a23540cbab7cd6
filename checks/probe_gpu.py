"""Copies to and from the host and between GPUs, against their siblings and their paths."""

from collections.abc import Hashable, Iterator

from nodevet.checks.bandwidth_blame import by_part, fault
from nodevet.checks.bandwidth_copies import (
    HOST_NAMES,
    PEER_NAMES,
    Copy,
    Slow,
    batches,
    host_links,
    middle,
    nvlink_count,
    unmeasured,
)
from nodevet.checks.bandwidth_matrix import slow_in
from nodevet.checks.bandwidth_path import capacity
from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Outcome
from nodevet.checks.registry import rule
from nodevet.model.findings import Subject
from nodevet.model.reading import Missing

Verdicts = list[list[Slow]]  # One entry for each group of siblings that was compared.


def _slot(node: Node, copy: Copy) -> Hashable:
    """A card in a slot that is narrow by design is no sibling of one in a wide slot."""
    links = (link for end in copy.ends if not end.is_on_a_board for link in host_links(node, end))
    return tuple(end.name for end in copy.ends), min((k.possible_gbs for k in links), default=None)


def _upper_quartile(like: list[Copy]) -> float:
    """Shows what sound siblings get even if most are slow, and is not swayed by the best."""
    return sorted(copy.rate for copy in like)[3 * len(like) // 4 - (len(like) == 4)]


def _judge_host(node: Node) -> Verdicts:
    warning, failing = node.thresholds.probe_sibling_percent, node.thresholds.probe_failing_percent
    verdicts = []
    for batch in batches(node, HOST_NAMES):
        groups: dict[Hashable, list[Copy]] = {}
        for copy in batch:
            groups.setdefault(_slot(node, copy), []).append(copy)
        for like in (group for group in groups.values() if len(group) > 1):
            usual = _upper_quartile(like)
            # A buffer on a far NUMA node alone can cost a third.
            slow = [c for c in like if c.rate < usual * (warning if c.placed else failing) / 100]
            first = like[0].ends[0]
            alike = first.is_on_a_board or host_links(node, first)
            mixed = first.pci and not first.name  # A tool that lists its GPUs gave no one model.
            sure = not mixed and len(like) - len(slow) >= max(len(slow) + 1, 2 if alike else 3)
            bar = usual * failing / 100
            verdicts.append([Slow(c, usual, sure and c.placed and c.rate < bar) for c in slow])
    return verdicts


def _wiring(node: Node, copy: Copy, count: int) -> Hashable:
    one, other = (end.part for end in copy.ends)
    if count and not copy.staged:
        # On a switch, a GPU that has lost links is still a sibling of the others.
        reach = node.graph.reaches.get(one) if one else None
        return "switch" if reach and reach.switches else count
    return node.graph.path(one, other) if one and other else None, _slot(node, copy)


def _judge_peers(node: Node) -> Verdicts:
    warning, failing = node.thresholds.probe_sibling_percent, node.thresholds.probe_failing_percent
    verdicts = []
    for batch in (each for each in batches(node, PEER_NAMES) if len(each) > 1):
        counts = [nvlink_count(node, copy) for copy in batch]
        if None in counts:
            verdicts.append(slow_in(batch, node.thresholds))
            continue
        groups: dict[tuple[bool, Hashable], list[Copy]] = {}
        for copy, count in zip(batch, counts, strict=True):
            key = (bool(count) and not copy.staged, _wiring(node, copy, count or 0))
            groups.setdefault(key, []).append(copy)
        for (over_nvlink, _), like in groups.items():
            if len(like) > 1:
                usual = _upper_quartile(like) if over_nvlink else middle(like)
                bar = usual * failing / 100
                slow = [c for c in like if c.rate < (usual * warning / 100 if over_nvlink else bar)]
                sure = over_nvlink and len(like) - len(slow) > 1
                verdicts.append([Slow(c, usual, sure and c.rate < bar) for c in slow])
    return verdicts


def _outcomes(node: Node, verdicts: Verdicts, against: str) -> Iterator[Outcome]:
    for subject, slow in by_part(node, [each for group in verdicts for each in group]):
        yield fault(node, subject, slow, against)
    if [] in verdicts:
        yield PASS


@rule("bandwidth.host")
def host(node: Node) -> Iterator[Outcome]:
    yield from unmeasured(node, HOST_NAMES)
    yield from _outcomes(node, node.once(_judge_host), "what like GPUs get")


@rule("bandwidth.peer")
def peer(node: Node) -> Iterator[Outcome]:
    yield from unmeasured(node, PEER_NAMES)
    yield from _outcomes(node, node.once(_judge_peers), "what like pairs get")


@rule("bandwidth.path")
def path(node: Node) -> Iterator[Outcome]:
    against = "what the path should carry"
    for names, judge in ((HOST_NAMES, _judge_host), (PEER_NAMES, _judge_peers)):
        told = {each.copy.ends for group in node.once(judge) for each in group}
        slow, judged = [], set()
        for batch in batches(node, names):
            gpus = len({end for copy in batch for end in copy.ends})
            for copy in batch:
                due = capacity(node, copy, gpus)
                if isinstance(due, Missing):
                    yield due
                elif due is not None and copy.ends not in told:
                    judged.add(copy.ends)
                    if copy.rate < due * node.thresholds.probe_link_percent / 100:
                        slow.append(Slow(copy, due))
                    else:
                        yield PASS
        parts = list(by_part(node, slow))
        if len(parts) > 1 and {each.copy.ends for each in slow} == judged:
            parts = [(Subject("node"), slow)]  # What slows them all is something that they share.
        yield from (fault(node, subject, own, against) for subject, own in parts)
