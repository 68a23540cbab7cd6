"""Each InfiniBand or RoCE port: its state, rate, address and errors."""

from collections.abc import Callable, Iterator

from nodevet.checks.absences import missing_adapter
from nodevet.checks.node import NicPort, Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import commonest, listed
from nodevet.checks.rails import (
    Need,
    PortKind,
    has_been_used,
    is_active,
    is_beside_gpu,
    kind_of,
    like_ports,
    need_for,
    ports_of,
)
from nodevet.checks.registry import each_port, port_rule, rule
from nodevet.checks.windows import has_stood_still
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.metrics import Series, port_key
from nodevet.model.rdma import ERROR_COUNTER_CEILINGS, ETHERNET, LINK_UP, Port, PortState
from nodevet.model.reading import Missing, Why, value_or

_LINK_LOCAL = "fe80"


def _state(port: Port) -> Evidence:
    physical = value_or(port.physical_state, "")
    state = port.state.value if isinstance(port.state, PortState) else "unknown"
    seen = f"{state}, physical state {physical}" if physical else state
    return Evidence("state", seen, "Active", port.cite("state"))


def _standing(this: NicPort, node: Node, well: int, quality: str) -> list[Evidence]:
    evidence = [Evidence(f"like ports {quality}", f"{well} of {len(like_ports(this, node))}")]
    if is_beside_gpu(this.nic, node):
        switch = node.pci.outermost_switch(value_or(this.nic.pci, ""))
        gpus = [
            g.address for g in node.gpus_on_bus if node.pci.outermost_switch(g.address) == switch
        ]
        names = listed(node.subject_at(address, "GPU").device for address in gpus)
        evidence.append(Evidence("shares a PCIe switch with", names))
    return evidence


def _active_rates(node: Node, kind: PortKind) -> list[float]:
    return [value_or(p.port.rate_gbps, 0) for p in ports_of(node, kind) if is_active(p.port)]


def _at_usual_rate(this: NicPort, node: Node) -> Callable[[Port], bool]:
    """A slower storage port of the same model does not stand in for a rail."""
    rates = node.once(_active_rates, kind_of(this))
    usual = commonest(rates) if rates else 0
    return lambda port: is_active(port) and value_or(port.rate_gbps, 0) >= usual


@rule("ib.port-down")
def port_down(node: Node) -> Iterator[Outcome]:
    spares: list[NicPort] = []

    def check(this: NicPort, node: Node) -> Outcome:
        port = this.port
        if isinstance(port.state, Missing):
            return port.state
        if port.state is not PortState.DOWN:
            return PASS
        cabled = port.physical_state == LINK_UP
        need = need_for(this, node, _at_usual_rate(this, node), used=cabled or has_been_used(port))
        if need is Need.SPARE:
            spares.append(this)
            return NOT_APPLICABLE
        fails = need is Need.RAIL or (cabled and is_beside_gpu(this.nic, node) is not False)
        well = sum(is_active(other.port) for other in like_ports(this, node))
        return Fault(
            node.port_subject(*this),
            "the port is down although its link is up" if cabled else "the port is down",
            [_state(port), *_standing(this, node, well, "active")],
            None if fails else Severity.WARN,
            note="" if fails else "nothing shows whether jobs need this port",
        )

    yield from each_port(node, check)
    if spares:
        names = listed(each.label for each in spares)
        subject = node.port_subject(*spares[0]) if len(spares) == 1 else Subject(names)
        advice = "nothing; set expect.active_ports to have a missing port fail"
        evidence = [
            Evidence(each.label, _state(each.port).seen, source=each.port.cite("state"))
            for each in spares[:8]
        ]
        yield Fault(
            subject, "down, and taken for spare", evidence, Severity.INFO, Action.NONE, advice
        )


@port_rule("ib.port-init")
def port_init(this: NicPort, node: Node) -> Outcome:
    port = this.port
    if isinstance(port.state, Missing):
        return port.state
    if port.state not in (PortState.INIT, PortState.ARMED):
        return PASS
    evidence = [_state(port)]
    if isinstance(port.lid, int):
        evidence.append(Evidence("LID", str(port.lid), source=port.cite("lid")))
    wired = is_beside_gpu(this.nic, node) is not None
    aside = wired and need_for(this, node, is_active, used=True) is not Need.RAIL
    aside = aside and any(is_active(each.port) for each in node.ports)
    summary = f"the port is stuck in {port.state.value}: no subnet manager has brought it up"
    return Fault(node.port_subject(*this), summary, evidence, Severity.WARN if aside else None)


@port_rule("ib.rate")
def rate(this: NicPort, node: Node) -> Outcome:
    port = this.port
    if isinstance(port.state, Missing):
        return port.state
    if not is_active(port):
        return NOT_APPLICABLE
    if isinstance(port.rate_gbps, Missing):
        return port.rate_gbps
    rates = node.once(_active_rates, kind_of(this))
    configured = node.expect.port_rate_gbps
    expected = configured or max(rates)
    if port.rate_gbps >= expected:
        return PASS if configured or len(rates) > 1 else NOT_APPLICABLE

    def is_fast(other: Port) -> bool:
        return is_active(other) and value_or(other.rate_gbps, 0) >= expected

    need = need_for(this, node, is_fast, used=False)
    if configured and not any(is_fast(other.port) for other in node.ports):
        need = Need.SPARE if is_beside_gpu(this.nic, node) is False else Need.RAIL
    only_presumed = node.expectations.basis("port_rate_gbps")[1] is Severity.WARN
    if need is Need.RAIL and only_presumed and port.rate_gbps >= max(rates):
        need = Need.UNSURE
    fast = sum(rate >= expected for rate in rates)
    if need is Need.SPARE and (not fast or len(rates) - fast > 1):
        return PASS  # Another network, such as storage, at its own rate.
    source = (
        f"from {node.expectations.basis('port_rate_gbps')[0]}"
        if configured
        else "as on its siblings"
    )
    evidence = [
        Evidence(
            "rate",
            f"{port.rate_gbps:g} Gb/s",
            f"{expected:g} Gb/s, {source}",
            port.cite("rate_gbps"),
        ),
        *_standing(this, node, fast, "at that rate"),
    ]
    summary = f"the port runs at {port.rate_gbps:g} of {expected:g} Gb/s"
    return Fault(
        node.port_subject(*this), summary, evidence, None if need is Need.RAIL else Severity.WARN
    )


@rule("ib.count")
def active_ports(node: Node) -> Iterator[Outcome]:
    expected, least = node.expect.active_ports, node.expect.port_rate_gbps or 0
    ports = [each.port for each in node.ports]
    good = [p for p in ports if is_active(p) and value_or(p.rate_gbps, 0) >= least]
    unread = [
        r
        for p in ports
        for r in (p.state, p.rate_gbps)
        if isinstance(r, Missing) and p.state is not PortState.DOWN
    ]
    unread += [nic.trouble for nic in node.nics if nic.trouble is not None and not nic.ports]
    if expected is None:
        yield NOT_APPLICABLE
    elif len(good) >= expected:
        yield PASS
    elif unread or not node.is_complete("nics"):
        yield unread[0] if unread else Missing(Why.ABSENT, "the evidence does not list every port")
    else:
        what = f"active ports at {least:g} Gb/s" if least else "active ports"
        source, severity = node.expectations.basis("active_ports")
        evidence = [Evidence(what, str(len(good)), str(expected), source)]
        summary = f"only {len(good)} of {expected} ports are ready"
        yield Fault(missing_adapter(node), summary, evidence, severity)


@port_rule("ib.errors")
def errors(this: NicPort, node: Node) -> Outcome:
    port, limit = this.port, node.thresholds.ib_errors
    if port.state is PortState.DOWN:
        return NOT_APPLICABLE
    if isinstance(port.errors, Missing):
        return port.errors
    evidence = [
        Evidence(
            name,
            f"{count:,}"
            + (", where it sticks" if count == ERROR_COUNTER_CEILINGS.get(name) else ""),
            f"fewer than {limit}",
            port.cite("errors"),
        )
        for name, count in port.errors
        # A counter that has stuck cannot show growth.
        if count >= limit
        and (
            count == ERROR_COUNTER_CEILINGS.get(name)
            or not has_stood_still(node, Series("ib.errors", port_key(*this), name), count)
        )
    ]
    if not evidence:
        return PASS
    note = "these totals may be old; only growth shows a fault"
    return Fault(node.port_subject(*this), "link errors were counted", evidence, note=note)


@port_rule("ib.gid")
def gid(this: NicPort, node: Node) -> Outcome:
    port = this.port
    if isinstance(port.state, Missing):
        return port.state
    if not is_active(port):
        return NOT_APPLICABLE
    if isinstance(port.gids, Missing):
        return port.gids
    if port.gids and (port.link_layer != ETHERNET or _has_routable_gid(port)):
        return PASS
    routed = any(_has_routable_gid(other.port) for other in like_ports(this, node))
    if port.gids and not routed:
        return PASS
    if port.link_layer == ETHERNET and node.host.in_container:
        return Missing(Why.DENIED, "a container sees only its own GIDs", "use the host's network")
    is_well = _has_routable_gid if routed else _has_gid
    need = need_for(this, node, is_well, used=False)
    if need is Need.SPARE and port.gids:
        return PASS
    seen, wanted = ("only link-local", "one from an IP address") if port.gids else ("none", "one")
    return Fault(
        node.port_subject(*this),
        "the port is active but has no usable GID",
        [Evidence("GIDs", seen, wanted, port.cite("gids"))],
        None if need is Need.RAIL else Severity.WARN,
    )


def _has_gid(port: Port) -> bool:
    return is_active(port) and bool(value_or(port.gids, ()))


def _has_routable_gid(port: Port) -> bool:
    gids = value_or(port.gids, ())
    return port.link_layer == ETHERNET and any(not gid.startswith(_LINK_LOCAL) for gid in gids)
