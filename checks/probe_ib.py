"""RDMA figures, against like ports and against their own port and PCIe path."""

from collections.abc import Hashable, Iterable, Iterator
from statistics import median_high, median_low
from typing import NamedTuple

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.phrases import listed
from nodevet.checks.probe_ib_flows import Flow, flows
from nodevet.checks.registry import rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.probes import Unit, figure
from nodevet.model.reading import Missing, Why
from nodevet.topology.graph import Link, PathClass

_UNKNOWN_RATE = Missing(
    Why.ABSENT,
    "the evidence does not tell the port's rate",
    "check it together with the output of ibstat, or a capture",
)
_SOUND_SIBLINGS = 3
_LATE_TIMES, _LATE_BY_S = 2, 2e-6  # A further tier of switches adds about a microsecond.
_SHOWN = 4


class Slow(NamedTuple):
    flow: Flow
    due: float
    fails: bool = False


def _best(node: Node) -> list[Flow]:
    """One queue pair need not fill a port, so only each route's best shows a fault."""
    rates = (flow for flow in node.once(flows) if flow.figure.unit is Unit.BYTES_PER_S)
    ranked = sorted(rates, key=lambda flow: flow.value)
    return list({(flow.figure.name, flow.route): flow for flow in ranked}.values())


def _like(found: Iterable[Flow]) -> list[list[Flow]]:
    groups: dict[Hashable, list[Flow]] = {}
    for flow in found:
        groups.setdefault(flow.likeness, []).append(flow)
    return [group for group in groups.values() if len({flow.route for flow in group}) > 1]


def _sibling_groups(node: Node) -> list[list[Flow]]:
    return _like(flow for flow in node.once(flows) if flow.figure.unit is Unit.BYTES_PER_S)


def _behind_siblings(node: Node) -> list[Slow]:
    limits, slow = node.thresholds, []
    best = {(flow.figure.name, flow.route): flow.value for flow in _best(node)}
    for like in _sibling_groups(node):
        usual = median_high(flow.value for flow in like)
        reached = [(flow, best[flow.figure.name, flow.route]) for flow in like]
        behind = [
            (f, top) for f, top in reached if top < usual * limits.probe_sibling_percent / 100
        ]
        sure = len(like) - len(behind) >= max(_SOUND_SIBLINGS, len(behind) + 1)
        for flow, top in behind:
            # Elsewhere the cause may be the network, the peer, or memory on a far NUMA node.
            own = flow.figure.setup.get("to") == "loopback" and "placed" in flow.run.facts
            direct = not flow.on_gpu or flow.path in (PathClass.PIX, PathClass.PXB)
            fails = sure and own and direct and top < usual * limits.probe_failing_percent / 100
            slow.append(Slow(flow, usual, fails))
    return slow


def _narrowest(flow: Flow) -> Link | None:
    return min(flow.links, key=lambda link: (link.gbs, -link.possible_gbs), default=None)


def _degraded(flow: Flow) -> Link | None:
    link = _narrowest(flow)
    return link if link and link.gbs < link.possible_gbs else None


def _by_part(node: Node, slow: list[Slow]) -> dict[Subject, list[Slow]]:
    """A GPU is blamed only if its port is fast from host memory."""
    slow_ports = {each.flow.port for each in slow if not each.flow.on_gpu}
    parts: dict[Subject, list[Slow]] = {}
    for each in slow:
        flow = each.flow
        subject = flow.gpu if flow.gpu and flow.port not in slow_ports else flow.nic
        if link := _degraded(flow):
            subject = node.subject_at(link.address, "PCIe switch")
        parts.setdefault(subject, []).append(each)
    return parts


def _fault(node: Node, subject: Subject, slow: list[Slow], against: str) -> Fault:
    routes = {each.flow.route: each for each in sorted(slow, key=lambda each: each.flow.value)}
    ranked = sorted(routes.values(), key=lambda each: each.flow.value / each.due)
    flow, due, _ = ranked[0]
    evidence = [
        Evidence(each.route, figure(each.value), figure(rate), each.run.source)
        for each, rate, _ in ranked[:_SHOWN]
    ]
    if rest := ranked[_SHOWN:]:
        evidence.append(Evidence("also slow", listed(each.flow.route for each in rest)))
    link, advice = _narrowest(flow), None
    if link and (_degraded(flow) or link.gbs * 8 < (flow.port_gbps or 0)):
        owner = node.subject_at(link.address, "PCIe switch").device
        best = f"Gen{link.possible_generation} x{link.possible_width}" if _degraded(flow) else None
        evidence.append(
            Evidence("narrowest hop", f"{owner} at Gen{link.generation} x{link.width}", best)
        )
    elif flow.port_gbps:
        evidence.append(Evidence("narrowest hop", f"port {flow.port} at {flow.port_gbps:g} Gb/s"))
    only_gpu = all(each.flow.on_gpu for each in slow)
    if _degraded(flow):
        advice = "have the part with the narrow link reseated"
    elif only_gpu:
        advice = "look at ACS and the IOMMU, which send GPUDirect traffic round through the CPU"
    return Fault(
        subject,
        f"RDMA{' from GPU memory' * only_gpu} reaches {figure(flow.value)}, "
        f"{flow.value / due:.0%} of {against}",
        evidence,
        severity=Severity.FAIL if any(each.fails for each in slow) else None,
        action=Action.RESEAT if _degraded(flow) else None,
        advice=advice,
    )


@rule("rdma.siblings")
def siblings(node: Node) -> Iterator[Outcome]:
    slow = node.once(_behind_siblings)
    for subject, own in _by_part(node, slow).items():
        yield _fault(node, subject, own, "what like ports get")
    if not slow and _sibling_groups(node):
        yield PASS


@rule("rdma.bandwidth")
def bandwidth(node: Node) -> Iterator[Outcome]:
    told = {each.flow.route for each in node.once(_behind_siblings)}
    slow, judged = [], []
    for flow in _best(node):
        # Through a CPU, a GPU's traffic is as fast as that CPU happens to make it.
        if flow.route in told or (flow.path and flow.path.rank > PathClass.PXB.rank):
            continue
        if not (gbps := flow.port_gbps or node.expect.port_rate_gbps):
            yield _UNKNOWN_RATE
            continue
        due = min([gbps / 8, *(link.possible_gbs for link in flow.links)]) * 1e9
        judged.append(flow)
        if flow.value < due * node.thresholds.probe_link_percent / 100:
            slow.append(Slow(flow, due))
        else:
            yield PASS
    parts = _by_part(node, slow)
    kinds = {each.flow.on_gpu for each in slow}
    if len(parts) > 1 and len(slow) == sum(flow.on_gpu in kinds for flow in judged):
        parts = {Subject("node"): slow}  # What slows them all is something that they share.
    for subject, own in parts.items():
        yield _fault(node, subject, own, "what the path should carry")


@rule("rdma.latency")
def latency(node: Node) -> Iterator[Outcome]:
    late: dict[str, Fault] = {}
    timed = (flow for flow in node.once(flows) if flow.figure.unit is Unit.SECONDS)
    for like in _like(sorted(timed, key=lambda flow: flow.on_gpu)):
        usual = median_low(flow.value for flow in like)
        for flow in like:
            if flow.value <= max(usual * _LATE_TIMES, usual + _LATE_BY_S):
                yield PASS
                continue
            seen, due = (figure(seconds, Unit.SECONDS) for seconds in (flow.value, usual))
            summary = f"a small message takes {seen}, where like ports take {due}"
            evidence = [Evidence(flow.route, seen, due, flow.run.source)]
            late.setdefault(flow.port, Fault(flow.gpu or flow.nic, summary, evidence))
    yield from late.values()
