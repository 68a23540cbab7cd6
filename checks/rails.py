"""Tells the ports that GPU jobs depend on (rails) from spares, with no configuration."""

from collections import Counter
from collections.abc import Callable
from enum import Enum

from nodevet.checks.node import NicPort, Node
from nodevet.model.findings import Severity
from nodevet.model.rdma import Nic, Port, PortState
from nodevet.model.reading import Missing, value_or

_FULL_SETS = (4, 8, 16, 32)
_SEEKING_A_PARTNER, _NO_CABLE = "Polling", "Disabled"

Model = tuple[str | None, str | None]  # An adapter's model and board, where they are known.
PortKind = tuple[Model, str | None]  # With the link layer.


class Need(Enum):
    RAIL = "rail"
    UNSURE = "unsure"
    SPARE = "spare"


def is_active(port: Port) -> bool:
    return port.state is PortState.ACTIVE


def has_been_used(port: Port) -> bool:
    downs = dict(value_or(port.errors, ())).get("link_downed", 0)
    return bool(downs or value_or(port.received_bytes, 0))


def adapters_of(node: Node, model: Model) -> list[Nic]:
    return [nic for nic in node.nics if _agree(model_of(nic), model)]


def model_of(nic: Nic) -> Model:
    return value_or(nic.model, None), value_or(nic.board, None)


def _agree(one: Model, other: Model) -> bool:
    return all(a == b or None in (a, b) for a, b in zip(one, other, strict=True))


def kind_of(this: NicPort) -> PortKind:
    return model_of(this.nic), value_or(this.port.link_layer, None)


def ports_of(node: Node, kind: PortKind) -> list[NicPort]:
    kinds = ((other, kind_of(other)) for other in node.ports)
    return [other for other, (model, layer) in kinds if layer == kind[1] and _agree(model, kind[0])]


def like_ports(this: NicPort, node: Node) -> list[NicPort]:
    """Ports of the same adapter model and link layer, this one included."""
    return node.once(ports_of, kind_of(this))


def _gpus_by_switch(node: Node) -> Counter[str | None]:
    gpus = Counter(node.pci.outermost_switch(gpu.address) for gpu in node.gpus_on_bus)
    del gpus[None]
    return gpus


def _switch(nic: Nic, node: Node) -> str | None:
    return node.pci.outermost_switch(value_or(nic.pci, ""))


def is_beside_gpu(nic: Nic, node: Node) -> bool | None:
    """None where the wiring tells nothing: it is hidden, or no adapter shares a GPU's switch."""
    if isinstance(nic.pci, Missing) or not node.once(_any_beside_gpu):
        return None
    return _switch(nic, node) in node.once(_gpus_by_switch)


def _any_beside_gpu(node: Node) -> bool:
    return any(_switch(nic, node) in node.once(_gpus_by_switch) for nic in node.nics)


def need_for(this: NicPort, node: Node, is_well: Callable[[Port], bool], used: bool) -> Need:
    """How much jobs need a port that fails `is_well`. `used` says that it once carried traffic."""
    if _every_port_is_expected(node):
        return Need.RAIL
    beside = is_beside_gpu(this.nic, node)
    if beside is None:
        return _by_numbers(this, node, is_well, used)
    if not beside:
        return Need.UNSURE if used else Need.SPARE
    return _by_wiring(this, node, is_well, used)


def _every_port_is_expected(node: Node) -> bool:
    firm = node.expectations.basis("active_ports")[1] is Severity.FAIL
    return firm and node.is_complete("nics") and len(node.ports) <= (node.expect.active_ports or 0)


def _position(each: NicPort) -> tuple[int, str]:
    """Which socket of its card: sites cable the same one on every card."""
    return each.port.number, value_or(each.nic.pci, "")[-1:]


def _by_wiring(this: NicPort, node: Node, is_well: Callable[[Port], bool], used: bool) -> Need:
    """A rail is of the kind that the GPU switches share, and its switch has too few good ones."""
    gpus, home = node.once(_gpus_by_switch), _switch(this.nic, node)
    unneeded = Need.UNSURE if used else Need.SPARE
    like = [p for p in like_ports(this, node) if _switch(p.nic, node) in gpus]
    switches = {_switch(p.nic, node) for p in like}
    if len(switches) * 2 <= len(gpus) and len(switches) < node.once(_widest_spread):
        return unneeded  # Storage adapters, in servers whose every slot is on a GPU's switch.
    well = [p for p in like if is_well(p.port)]
    if not well:
        return Need.RAIL if used else Need.UNSURE
    cabled = Counter(_position(p) for p in well)
    usual = {position for position, count in cabled.items() if count * 2 >= max(cabled.values())}
    here = [p for p in like if _switch(p.nic, node) == home and not is_well(p.port)]
    good = Counter(_switch(p.nic, node) for p in well)
    ahead = sum(good[switch] > good[home] for switch in switches)
    short = good[home] < gpus[home]
    if _position(this) not in usual and (good[home] or any(_position(p) in usual for p in here)):
        return unneeded
    if is_active(this.port) and any(not is_active(p.port) and _position(p) in usual for p in here):
        return unneeded  # The dead port beside it is the missing rail.
    if ahead and ahead * 3 >= (len(switches) - 1) * 2 and (short or len(switches) > 2):
        return Need.RAIL
    if not short:
        return unneeded
    # Half of the rails may be left uncabled by design, but then they show no sign of a cable.
    in_use = used or is_active(this.port) or this.port.physical_state == _SEEKING_A_PARTNER
    return Need.RAIL if in_use and (ahead or len(switches) == 1) else Need.UNSURE


def _widest_spread(node: Node) -> int:
    """The most GPU switches that any one kind of port is on."""
    gpus = node.once(_gpus_by_switch)
    kinds = set(map(kind_of, node.ports))
    spreads = ({_switch(p.nic, node) for p in node.once(ports_of, kind)} for kind in kinds)
    return max((len(spread & gpus.keys()) for spread in spreads), default=0)


def _by_numbers(this: NicPort, node: Node, is_well: Callable[[Port], bool], used: bool) -> Need:
    """Rails come in sets of 4, 8, 16 or 32, so seven good ports mean that the eighth is one."""
    peers = [p.port for p in like_ports(this, node) if _position(p) == _position(this)]
    rates = Counter(value_or(port.rate_gbps, 0) for port in peers if is_well(port))
    well = max(rates.values(), default=0)
    unwell = sum(not is_well(port) for port in peers)
    full = next((size for size in _FULL_SETS if size >= well), well)
    gpus = max(len(node.gpus_on_bus), len(node.all_gpus))
    per_gpu_already = node.is_complete("gpus") and well >= gpus and (not gpus or well % gpus == 0)
    if unwell < well < full <= well + unwell and not per_gpu_already:
        return Need.RAIL
    anything_active = any(is_active(p.port) for p in node.ports)
    whole_set = well == full and (well >= 8 or per_gpu_already)
    # A few ports are no set of rails, so nothing suggests that those with no cable should have one.
    few = well < _FULL_SETS[0] and unwell >= well and this.port.physical_state == _NO_CABLE
    spare = not well or whole_set or few
    return Need.SPARE if anything_active and not used and spare else Need.UNSURE
