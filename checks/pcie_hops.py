"""Lists the PCIe links that jobs depend on, with what each of their ends can do."""

from typing import NamedTuple

from nodevet.checks.node import Node
from nodevet.model.findings import Subject
from nodevet.model.gpu import Gpu
from nodevet.model.pci import MELLANOX, PciDevice, Role, card_of
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, Reading, first_known, value_or
from nodevet.rules.gpu_models import GpuModel


class Measure(NamedTuple):
    """A link's width in lanes, or its generation."""

    now: Reading[int]
    device_max: Reading[int]
    slot_max: int | None  # None where the slot is hidden, as in a VM.
    source: str


class Hop(NamedTuple):
    subject: Subject
    role: Role
    likeness: tuple[object, ...]  # Hops that agree in this should run alike.
    width: Measure
    generation: Measure
    vital: bool  # GPU jobs run over it, so a fault here can fail the node.
    gpu: Gpu | None = None
    model: GpuModel | None = None
    serves: tuple[str, ...] = ()


def endpoints(node: Node) -> list[PciDevice]:
    """GPUs, RDMA adapters and drives: one function of each card, since they share a link."""
    nics = value_or(node.snapshot.nics, ())
    rdma = {nic.pci for nic in nics if isinstance(nic.pci, str)}
    managers = {card_of(n.pci) for n in nics if n.manages_nvswitches and isinstance(n.pci, str)}
    adapters = [
        d for d in node.pci.with_role(Role.NIC) if d.address in rdma or d.vendor == MELLANOX
    ]
    cards: dict[str, PciDevice] = {}
    for device in (*node.gpus_on_bus, *adapters, *node.pci.with_role(Role.NVME)):
        subject = node.subject_at(device.address, device.role.value)
        if card_of(device.address) not in managers and not node.ignores(
            subject.device, subject.pci
        ):
            cards.setdefault(card_of(device.address), device)
    return list(cards.values())


def list_hops(node: Node) -> list[Hop]:
    hops = [_gpu_hop(node, gpu, node.pci.devices.get(value_or(gpu.pci, ""))) for gpu in node.gpus]
    below: dict[str, list[Hop]] = {}
    by_gpu = {hop.subject.pci: hop for hop in hops}
    for device in node.once(endpoints):
        hop = by_gpu.get(device.address)
        if hop is None:
            hops.append(hop := _device_hop(node, device))
        # A guest's switches are invented, and a superchip's PCIe link carries no job data.
        if node.host.virtual is not True and not (hop.model and hop.model.form == "superchip"):
            for uplink in node.pci.uplinks(device.address):
                below.setdefault(uplink, []).append(hop)
    uplinks = (_uplink_hop(node, node.pci.devices[a], served) for a, served in below.items())
    return [*hops, *uplinks]


def _measures(node: Node, device: PciDevice) -> tuple[Measure, Measure]:
    slot = node.pci.devices.get(device.parent or "") if node.host.virtual is not True else None
    return (
        Measure(
            device.width,
            device.max_width,
            value_or(slot.max_width, None) if slot else None,
            device.cite("width"),
        ),
        Measure(
            device.generation,
            device.max_generation,
            value_or(slot.max_generation, None) if slot else None,
            device.cite("generation"),
        ),
    )


def _likeness(device: PciDevice) -> tuple[object, ...]:
    kind = value_or(device.device, None) or value_or(device.name, None)
    return device.vendor, kind, device.max_width, device.max_generation


def _unused_cards(node: Node) -> set[str]:
    """The adapters whose every port is down."""
    ports = [(card_of(nic.pci), port) for nic, port in node.ports if isinstance(nic.pci, str)]
    in_use = {card for card, port in ports if port.state is not PortState.DOWN}
    return {card for card, _ in ports} - in_use


def _device_hop(node: Node, device: PciDevice) -> Hop:
    unused = card_of(device.address) in node.once(_unused_cards)
    return Hop(
        node.subject_at(device.address, device.role.value),
        device.role,
        _likeness(device),
        *_measures(node, device),
        vital=device.role is not Role.NVME and not unused,
        model=node.model_on_bus(device) if device.role is Role.GPU else None,
    )


def _uplink_hop(node: Node, port: PciDevice, served: list[Hop]) -> Hop:
    vital_roles = frozenset(hop.role for hop in served if hop.vital)
    return Hop(
        Subject(f"PCIe switch {port.address}", port.address, value_or(port.name, "")),
        Role.BRIDGE,
        (*_likeness(port), Role.GPU in vital_roles, len(node.pci.ancestors(port.address))),
        *_measures(node, port),
        vital=bool(vital_roles),
        serves=tuple(hop.subject.device for hop in served),
    )


def _gpu_hop(node: Node, gpu: Gpu, device: PciDevice | None) -> Hop:
    width = Measure(gpu.pcie_width, gpu.pcie_max_width, None, gpu.cite("pcie_width"))
    # NVML's maximum generation is already the lower of the GPU's and the slot's.
    capped = value_or(gpu.pcie_max_generation, None)
    own = first_known(gpu.pcie_own_generation, gpu.pcie_max_generation)
    speed = Measure(gpu.pcie_generation, own, capped, gpu.cite("pcie_generation"))
    if capped is None and isinstance(own, int):  # Then nothing says what the slot allows.
        speed = speed._replace(device_max=gpu.pcie_max_generation)
    if device is not None:
        bus_width, bus_speed = _measures(node, device)
        narrower = value_or(bus_width.now, 99) < value_or(width.now, 99)
        trusted = isinstance(width.now, Missing) or (narrower and node.host.virtual is not True)
        width = (bus_width if trusted else width)._replace(
            device_max=first_known(bus_width.device_max, width.device_max),
            slot_max=bus_width.slot_max,
        )
        speed = (bus_speed if isinstance(speed.now, Missing) else speed)._replace(
            device_max=first_known(bus_speed.device_max, speed.device_max),
            slot_max=bus_speed.slot_max or capped,
        )
    if gpu.trouble is not None:  # What a lost GPU's link reads is noise.
        width, speed = width._replace(now=gpu.trouble), speed._replace(now=gpu.trouble)
    likeness = (value_or(gpu.device_id, None) or value_or(gpu.name, None),)
    return Hop(node.gpu_subject(gpu), Role.GPU, likeness, width, speed, True, gpu, node.model(gpu))
