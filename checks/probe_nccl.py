"""Collectives, against their links, against like runs, and as nodes are added."""

from collections.abc import Hashable, Iterator
from statistics import median, median_high
from typing import NamedTuple

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.phrases import counted, listed
from nodevet.checks.probe_nccl_path import across_nodes, within_node
from nodevet.checks.registry import rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.probes import ProbeRun, figure, in_words
from nodevet.model.reading import Missing, Why
from nodevet.rules.gpu_models import gpu_model

_ALL_REDUCE = "all_reduce_busbw"
# Below these, sound hardware is still far from its best.
_FULL_SPEED_BYTES, _FULL_SPEED_ACROSS_BYTES = 256 << 20, 1 << 30
_AS_ONE_NODE = 0.8
_TOO_SMALL = Missing(
    Why.ABSENT, "its largest size is too small to fill the links", "run it with -e 2G or more"
)
_NO_RANKS = Missing(Why.ABSENT, "the output does not list its ranks")


class Result(NamedTuple):
    run: ProbeRun
    name: str
    nodes: int  # 0 where the output does not tell, and so is `ranks`.
    ranks: int
    rates: dict[int, float]  # By size.

    @property
    def size(self) -> int:
        return max(self.rates)

    @property
    def rate(self) -> float:
        return self.rates[self.size]

    @property
    def hosts(self) -> list[str]:
        return self.run.facts.get("hosts", "").split(",")


def _results(node: Node) -> list[Result]:
    """A run that was split into groups crosses other links than its ranks suggest."""
    results = []
    for run in (run for run in node.snapshot.probes if "sweep" in run.facts):
        steps = (step.partition(":") for step in run.facts["sweep"].split())
        rates = {int(size): float(rate) * 1e9 for size, _, rate in steps}
        for each in run.measurements:
            if each.name.endswith("_busbw") and "groups" not in each.setup:
                nodes, ranks = (int(each.setup.get(key, 0)) for key in ("nodes", "ranks"))
                results.append(Result(run, each.name, nodes, ranks, rates))
    return results


@rule("nccl.bandwidth")
def bandwidth(node: Node) -> Iterator[Outcome]:
    for each in node.once(_results):
        if each.name == _ALL_REDUCE and each.ranks != 1:
            yield _against_path(node, each) if each.ranks else _NO_RANKS


def _against_path(node: Node, each: Result) -> Outcome:
    if each.size < (_FULL_SPEED_BYTES if each.nodes == 1 else _FULL_SPEED_ACROSS_BYTES):
        return _TOO_SMALL
    if each.nodes == 1:
        path = within_node(node, each.run, each.ranks)
    else:
        path = across_nodes(node, each.ranks // each.nodes)
    if isinstance(path, Missing):
        return path
    if each.rate >= path.rate * node.thresholds.probe_link_percent / 100:
        return PASS
    where = counted(each.ranks, "GPU") if each.nodes == 1 else counted(each.nodes, "node")
    evidence = Evidence("bus bandwidth", figure(each.rate), figure(path.rate), each.run.source)
    return Fault(
        path.subject,
        f"an all-reduce on {where} reaches {figure(each.rate)}, "
        f"{each.rate / path.rate:.0%} of what {path.what} should carry",
        [evidence, *filter(None, [path.narrow])],
    )


@rule("nccl.siblings")
def siblings(node: Node) -> Iterator[Outcome]:
    groups: dict[Hashable, dict[str, Result]] = {}
    for each in sorted(node.once(_results), key=lambda each: each.rate):
        if each.ranks and each.size >= _FULL_SPEED_BYTES:
            key = each.name, each.nodes, each.ranks, each.size, each.run.facts.get("gpu_name")
            groups.setdefault(key, {})[listed(sorted(each.hosts), 4)] = each  # Each one's best.
    for like in (group for group in groups.values() if len(group) > 1):
        usual = median_high(each.rate for each in like.values())
        for hosts, each in like.items():
            if each.rate >= usual * node.thresholds.probe_sibling_percent / 100:
                yield PASS
                continue
            yield Fault(
                Subject(hosts),
                f"{in_words(each.name)} is {figure(each.rate)}, "
                f"{each.rate / usual:.0%} of what like runs get",
                [Evidence("bus bandwidth", figure(each.rate), figure(usual), each.run.source)],
            )


@rule("nccl.scaling")
def scaling(node: Node) -> Iterator[Outcome]:
    series: dict[Hashable, list[Result]] = {}
    for each in node.once(_results):
        if each.name == _ALL_REDUCE and each.nodes and each.ranks > 1:
            key = each.ranks // each.nodes, each.run.facts.get("gpu_name")
            series.setdefault(key, []).append(each)
    for results in series.values():
        if len({each.nodes for each in results}) > 1:
            yield _efficiency(node, results)


def _ring_rate(smallest: Result, rates: dict[int, float]) -> float:
    """What to expect of larger runs. A tree over two nodes sends half of what a ring does.

    So its bus bandwidth is twice the network's, unless the NVLinks hold it back first.
    """
    rate = rates[smallest.nodes]
    model = gpu_model(None, smallest.run.facts.get("gpu_name"))
    within = rates.get(1) or (model.nvlinks * model.nvlink_gbs * 1e9 if model else 0)
    if smallest.nodes > 2 or smallest.ranks == 2 or rate >= within * _AS_ONE_NODE > 0:
        return rate
    return rate / 2


def _efficiency(node: Node, results: list[Result]) -> Outcome:
    shared = [size for size in results[0].rates if all(each.rates.get(size) for each in results)]
    if not shared:
        return Missing(
            Why.ABSENT, "the runs have no size in common", "give each the same -b and -e"
        )
    size, counts = max(shared), sorted({each.nodes for each in results})
    runs = {count: [each for each in results if each.nodes == count] for count in counts}
    rates = {count: median(each.rates[size] for each in runs[count]) for count in counts}
    shares = {count: rates[count] / rates[counts[0]] for count in counts}
    evidence = [
        Evidence(
            counted(count, "node"),
            f"{figure(rates[count])}, {shares[count]:.0%}",
            source=runs[count][0].run.source,
        )
        for count in counts
    ]
    steps = listed(f"{shares[count]:.0%} on {count}" for count in counts[1:])
    summary = f"all-reduce scaling efficiency against {counted(counts[0], 'node')}: {steps}"
    note = f"compared at {size / (1 << 20):,.6g} MiB, the largest size in every run"
    networked = next(count for count in counts if count > 1)
    floor = _ring_rate(runs[networked][0], rates) * node.thresholds.probe_failing_percent / 100
    fallen = next((count for count in counts if count > networked and rates[count] < floor), None)
    if fallen is None or size < _FULL_SPEED_ACROSS_BYTES:
        return Fault(Subject("cluster"), summary, evidence, note=note)
    cleared = {host for n in counts if 1 < n < fallen for each in runs[n] for host in each.hosts}
    if joined := sorted({host for each in runs[fallen] for host in each.hosts} - cleared):
        evidence.append(Evidence(f"new at {fallen} nodes", listed(joined)))
    advice = f"test the nodes that are new at {fallen} in pairs, and the switches between them"
    return Fault(
        Subject("cluster"), summary, evidence, Severity.WARN, Action.CHECK_FABRIC, advice, note
    )
