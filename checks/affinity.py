"""Judges affinity rules, ours and a site's alike."""

from collections.abc import Iterator
from functools import partial

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import listed
from nodevet.checks.registry import Check, rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.rdma import Port, PortState
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.rules.affinity import AffinityRule, built_in_rules
from nodevet.topology.graph import Part, PathClass

_HIDDEN = Missing(Why.ABSENT, "the evidence does not show the wiring")
_BY_DESIGN = "nothing if the server is built that way"


def as_check(declared: AffinityRule) -> Check:
    return partial(_by_socket if declared.each == "socket" else _by_part, declared)


def _parts(kind: str, node: Node) -> list[Part]:
    graph = node.graph
    parts = {"gpu": graph.gpus, "drive": graph.drives}.get(kind, graph.nics)
    return [part for part in parts if not node.ignores(part.label, part.pci)]


def _supply(declared: AffinityRule, node: Node) -> dict[Part, int]:
    """The parts that could serve, with how many times each counts."""
    parts = _parts(declared.needs, node)
    if declared.needs != "port":
        return dict.fromkeys(parts, 1)
    ports = {nic.name: nic.ports for nic in node.nics if nic.ports}
    # Evidence of wiring alone shows no ports. Our own rules then take each NIC as cabled.
    counts = {
        part: sum(_serves(port, declared) for port in ports[part.label])
        if part.label in ports
        else int(declared.advisory)
        for part in parts
    }
    return {part: count for part, count in counts.items() if count}


def _serves(port: Port, declared: AffinityRule) -> bool:
    return (
        port.state is PortState.ACTIVE
        and value_or(port.rate_gbps, 0) >= (declared.rate_gbps or 0)
        and declared.link_layer in (None, port.link_layer)
    )


def _unread(declared: AffinityRule, node: Node) -> Missing | None:
    """Why a part that seems to be absent may only be unseen."""
    if declared.needs == "port":
        readings = [
            r
            for _, p in node.ports
            for r in (p.state, p.rate_gbps)
            if p.state is not PortState.DOWN
        ]
        readings += [UNTOLD for nic in node.nics if not nic.ports and not declared.advisory]
        if unread := [reading for reading in readings if isinstance(reading, Missing)]:
            return unread[0]
    whole = declared.advisory or node.is_complete("nics" if declared.needs == "port" else "pci")
    listed_by_a_tool = not isinstance(node.snapshot.wiring, Missing) and declared.needs == "nic"
    return (
        None
        if whole or listed_by_a_tool
        else Missing(Why.ABSENT, "the evidence may leave some out")
    )


def _by_part(declared: AffinityRule, node: Node) -> Iterator[Outcome]:
    graph, supply = node.graph, _supply(declared, node)
    parts = _parts(declared.each, node)
    if declared.advisory:  # A superchip reaches any NIC through its CPU, by design.
        parts = [part for part in parts if not _is_superchip(part, node)] if supply else []
    elif not parts and isinstance(node.snapshot.pci, Missing):
        yield _HIDDEN
    limit = PathClass(declared.within).rank
    short: list[tuple[Part, int]] = []
    others = list(supply)
    around = graph.surroundings(others)
    for part in parts:
        paths = around.of(part)
        near = (n for path in paths if (path or PathClass.SYS).rank <= limit for n in paths[path])
        found, unmeasured = 0, False
        for other in (others[n] for n in near if others[n] != part):
            if found >= declared.count:
                break
            hop = graph.narrowest(part, other) if declared.bandwidth_gbs else None
            if not declared.bandwidth_gbs or (hop and hop.gbs >= declared.bandwidth_gbs):
                found += supply[other]
            elif hop is None:
                unmeasured = True
        if found >= declared.count:
            yield PASS
        elif None in paths or unmeasured:
            yield (
                NOT_APPLICABLE
                if declared.advisory and node.host.virtual is True
                else Unread(_HIDDEN, part.label)
            )
        elif (unread := _unread(declared, node)) is not None:
            yield Unread(unread, part.label)
        elif any(each.incomplete for each in node.snapshot.inputs):
            yield Unread(_HIDDEN, part.label)
        else:
            short.append((part, found))
    by_design = declared.advisory and (len(short) * 2 >= len(parts) or node.host.virtual is True)
    for part, found in short:
        evidence = [
            Evidence("within reach", str(found), str(declared.count)),
            *_nearest(part, others, around.of(part), node),
        ]
        summary = f"lacks {declared.wanted}".replace("lacks 1 ", "has no ")
        if by_design:
            yield Fault(
                node.part_subject(part), summary, evidence, Severity.INFO, Action.NONE, _BY_DESIGN
            )
        else:
            yield Fault(node.part_subject(part), summary, evidence)


def _is_superchip(part: Part, node: Node) -> bool:
    gpu = node.graph.readings(part)
    model = node.model(gpu) if gpu else None
    return node.graph.is_superchip(part) or (model is not None and model.form == "superchip")


def _nearest(
    part: Part, others: list[Part], paths: dict[PathClass | None, set[int]], node: Node
) -> list[Evidence]:
    for path in PathClass:
        for other in (others[n] for n in sorted(paths.get(path, ())) if others[n] != part):
            hop = node.graph.narrowest(part, other)
            speed = f", {hop.gbs:.0f} GB/s at the narrowest" if hop else ""
            return [Evidence("nearest", f"{other.label} at {path.value}{speed}")]
    return []


def _by_socket(declared: AffinityRule, node: Node) -> Iterator[Outcome]:
    supply, gpus = _supply(declared, node), _parts("gpu", node)
    if not gpus or (declared.advisory and (not supply or node.host.virtual is True)):
        yield NOT_APPLICABLE
        return
    if any(part.socket is None for part in (*gpus, *supply)):
        yield Missing(Why.ABSENT, "the evidence does not show the sockets")
        return
    sockets = sorted({gpu.socket or 0 for gpu in gpus})
    demand = {socket: sum(gpu.socket == socket for gpu in gpus) for socket in sockets}
    have = {s: sum(count for part, count in supply.items() if part.socket == s) for s in sockets}
    # Beyond one for each GPU, extra ports on one side are storage or spares.
    best = min(max(have[socket] / demand[socket] for socket in sockets), 1)
    for socket in sockets:
        wanted = int(best * demand[socket] + 1e-9) if declared.balanced else declared.count
        if have[socket] >= wanted:
            yield PASS
        elif (unread := _unread(declared, node)) is not None:
            yield Unread(unread, f"socket {socket}")
        else:
            seen = listed(f"{have[s]} for {demand[s]} GPUs on socket {s}" for s in sockets)
            uneven = declared.advisory and sum(have.values()) % len(sockets) != 0
            summary = f"has {have[socket]} of the {wanted} {declared.needs}s that its GPUs need"
            fault = partial(
                Fault, Subject(f"socket {socket}"), summary, [Evidence(f"{declared.needs}s", seen)]
            )
            yield fault(Severity.INFO, Action.NONE, _BY_DESIGN) if uneven else fault()


for _name, _declared in built_in_rules().items():
    rule(_name)(as_check(_declared))
