"""What a list of PCI devices implies, whichever tool wrote it."""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from nodevet.model.host import Host
from nodevet.model.pci import INFINIBAND_CLASS, MELLANOX, PciDevice, Role, card_of
from nodevet.model.reading import Missing, value_or

_CONNECTX_VF_IDS = (0x1004, 0x1014, 0x1016, 0x1018, 0x101A, 0x101C, 0x101E)
_FIRST_VGPU_FUNCTION = "00.4"
_CONNECTX7_ID = 0x1021
_SWITCHED_BLACKWELL_IDS = (0x2901, 0x2909, 0x3182)
_HYPERVISOR_VENDORS = (0x1414, 0x15AD, 0x1AF4, 0x1B36, 0x5853, 0x80EE)
_EMULATED = re.compile("QEMU|Virtio|VirtualBox|440FX|440BX")
_BMC_VENDORS = (0x1A03, 0x102B)  # ASPEED and Matrox, whose display no hypervisor imitates.


def bus_of(address: str) -> str:
    """The domain and bus, such as 0000:3b."""
    return address.rpartition(":")[0]


def numbers_of(address: str) -> tuple[int, ...]:
    """Domain, bus, device and function: the order in which lspci lists."""
    return tuple(int(part, 16) for part in re.split("[:.]", address))


def finish(
    devices: Sequence[PciDevice], known_vfs: Collection[str] = (), *, classes_guessed: bool = False
) -> tuple[PciDevice, ...]:
    """Marks virtual functions and switch managers, and gives each device its bridge's slot."""
    by_address = {device.address: device for device in devices}
    managers = _switch_managers(by_address, classes_guessed)
    finished = []
    for device in by_address.values():
        if device.address in known_vfs or _is_hosts_vf(device, by_address):
            device = replace(device, virtual_function=True)
        if card_of(device.address) in managers:
            device = replace(device, manages_nvswitches=True)
        if isinstance(device.slot, Missing) and (holder := _slot_holder(device, by_address)):
            cites = {**device.cites, "slot": holder.cite("slot")}
            device = replace(device, slot=holder.slot, cites=cites)
        finished.append(_with_a_name(device))
    return tuple(finished)


def _switch_managers(devices: dict[str, PciDevice], classes_guessed: bool) -> set[str]:
    """A B200 or B300 board reaches its NVSwitches through a ConnectX-7 with four functions.

    One for the network has at most two InfiniBand ports. A tree prints no class, so there it takes
    the board's GPUs to rule out a four-port Ethernet card, and a second such card leaves it open.
    """
    marked = {card_of(address) for address, device in devices.items() if device.manages_nvswitches}
    cards: dict[str, list[PciDevice]] = {}
    for address, device in devices.items():
        named = "[ConnectX-7]" in value_or(device.name, "")
        if named or (device.vendor, device.device) == (MELLANOX, _CONNECTX7_ID):
            cards.setdefault(card_of(address), []).append(device)
    fourfold = {card for card, functions in cards.items() if len(functions) == 4}
    infiniband = {c for c in fourfold if all(f.class_code == INFINIBAND_CLASS for f in cards[c])}
    if marked or infiniband:
        return marked | infiniband
    blackwell = any(map(_is_on_hgx_blackwell, devices.values()))
    return fourfold if classes_guessed and blackwell and len(fourfold) == 1 else set()


def _is_on_hgx_blackwell(device: PciDevice) -> bool:
    named = re.search(r"\bB[23]00\b", value_or(device.name, ""))
    return device.role is Role.GPU and (device.device in _SWITCHED_BLACKWELL_IDS or bool(named))


def _with_a_name(device: PciDevice) -> PciDevice:
    """The ids serve where the tool's own list of names was too old."""
    has_ids = isinstance(device.vendor, int) and isinstance(device.device, int)
    if isinstance(device.name, str) or not has_ids or device.role in (Role.BRIDGE, Role.OTHER):
        return device
    return replace(device, name=f"{device.role.value} [{device.vendor:04x}:{device.device:04x}]")


def _slot_holder(device: PciDevice, devices: dict[str, PciDevice]) -> PciDevice | None:
    seen = set()
    while device.parent in devices and device.parent not in seen:
        seen.add(device.parent)
        device = devices[device.parent]
        if isinstance(device.slot, str):
            return device
    return None


def _is_hosts_vf(device: PciDevice, devices: dict[str, PciDevice]) -> bool:
    """In a guest, which sees no physical function beside it, a virtual one is the real part."""
    bus = bus_of(device.address)
    first = devices.get(f"{bus}:00.0")
    if first is None or first is device or first.vendor != device.vendor:
        return False
    if device.role is Role.GPU:  # A GPU's virtual functions carry its own id and name.
        vgpu = devices.get(f"{bus}:{_FIRST_VGPU_FUNCTION}")
        return first.role is Role.GPU and vgpu is not None and vgpu.role is Role.GPU
    return _looks_virtual(device) and first.role is Role.NIC and not _looks_virtual(first)


def _looks_virtual(device: PciDevice) -> bool:
    by_id = device.vendor == MELLANOX and device.device in _CONNECTX_VF_IDS
    return by_id or "Virtual Function" in value_or(device.name, "")


def host_of(devices: Sequence[PciDevice]) -> Host:
    """Says whether the machine is virtual, if one of its devices gives that away."""
    if sign := next(filter(_is_a_guests, devices), None):
        return Host(source=sign.source, virtual=True)
    if sign := next((device for device in devices if device.vendor in _BMC_VENDORS), None):
        return Host(source=sign.source, virtual=False)
    return Host()


def _is_a_guests(device: PciDevice) -> bool:
    if device.vendor in _HYPERVISOR_VENDORS or _EMULATED.search(value_or(device.name, "")):
        return True
    if device.role is not Role.GPU or device.virtual_function:
        return False
    # A real GPU is device 0 on a bus below a port. Hyper-V gives each a domain with no port.
    _, bus, number, _ = numbers_of(device.address)
    return bus == 0 or (number != 0 and device.class_code == 0x0302)
