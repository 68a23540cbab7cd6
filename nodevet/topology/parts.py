"""The parts of a node, from the drivers' lists, the PCI bus, or both."""

from collections.abc import Iterator

from msgspec import Struct

from nodevet.model.gpu import Gpu
from nodevet.model.pci import MELLANOX, PciDevice, Role, card_of
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.topology.pci_tree import PciTree

_ETHERNET = 0x0200
_AMAZON, _BROADCOM = 0x1D0F, 0x14E4
_EFA_DEVICES = range(0xEFA0, 0xEFB0)
_THOR_DEVICES = (0x1750, 0x1751, 0x1752, 0x1760)
_RDMA_NAMES = ("mellanox", "connectx", "bluefield", "elastic fabric", "bcm575", "bcm576")


class Part(Struct, frozen=True):
    label: str  # GPU 3, mlx5_7 or nvme0; the role and the address where no name is known.
    role: Role
    index: int | None = None  # A GPU's.
    pci: str | None = None
    numa: int | None = None
    socket: int | None = None


def gpus_of(snapshot: Snapshot, tree: PciTree) -> list[tuple[Part, Gpu | None]]:
    """By index. Beside GPUs that have one, a GPU that the driver does not list gets none."""
    listed = sorted(value_or(snapshot.gpus, ()), key=lambda gpu: (gpu.index is None, gpu.index))
    on_bus = sorted((device.address for device in tree.with_role(Role.GPU)), key=bus_order)
    claimed = {card_of(gpu.pci) for gpu in listed if isinstance(gpu.pci, str)}
    unclaimed = [address for address in on_bus if card_of(address) not in claimed]
    unplaced = sum(isinstance(gpu.pci, Missing) for gpu in listed)
    # The driver counts in bus order, so equally long lists pair up. Unequal ones cannot.
    spare = iter(unclaimed if unplaced in (0, len(unclaimed)) else ())
    found: list[tuple[str | None, Gpu | None]] = [
        (gpu.pci if isinstance(gpu.pci, str) else next(spare, None), gpu) for gpu in listed
    ]
    found += [(address, None) for address in spare]
    numbered = any(gpu.index is not None for gpu in listed)
    if not numbered:
        found.sort(key=lambda each: (each[0] is None, bus_order(each[0] or "")))
    parts = []
    for position, (address, gpu) in enumerate(found):
        index = (gpu.index if gpu else None) if numbered else position
        numa = tree.numa_node(address or "")
        if numa is None and gpu:
            numa = value_or(gpu.numa_node, None)
        label = f"GPU {address or '?' if index is None else index}"
        parts.append((Part(label, Role.GPU, index, address, numa), gpu))
    return parts


def nics_of(snapshot: Snapshot, tree: PciTree) -> list[Part]:
    """The RDMA devices; or, where none is listed, the adapters on the bus that could be."""
    listed = [nic for nic in value_or(snapshot.nics, ()) if not nic.manages_nvswitches]
    if not listed:
        return unlisted_nics(snapshot, tree)
    return [_part(nic.name, Role.NIC, value_or(nic.pci, None), tree) for nic in listed]


def unlisted_nics(snapshot: Snapshot, tree: PciTree) -> list[Part]:
    """Adapters able to do RDMA that have no RDMA device, as when their driver is not loaded."""
    nics = value_or(snapshot.nics, ())
    if any(isinstance(nic.pci, Missing) for nic in nics):
        return []
    listed = {card_of(nic.pci) for nic in nics if isinstance(nic.pci, str)}
    adapters = [d for d in tree.with_role(Role.NIC) if card_of(d.address) not in listed]
    return list(_unnamed([device for device in adapters if _does_rdma(device)], tree))


def drives_of(snapshot: Snapshot, tree: PciTree) -> list[Part]:
    named = {d.pci: d.name for d in value_or(snapshot.nvme, ()) if isinstance(d.pci, str)}
    others = [device for device in tree.with_role(Role.NVME) if device.address not in named]
    drives = [_part(name, Role.NVME, address, tree) for address, name in named.items()]
    return [*drives, *_unnamed(others, tree)]


def nvswitches_of(tree: PciTree) -> list[Part]:
    return list(_unnamed(tree.with_role(Role.NVSWITCH), tree))


def bus_order(address: str) -> tuple[int, str]:
    """A sort key that puts five-digit domains last."""
    return len(address), address


def _does_rdma(device: PciDevice) -> bool:
    if device.class_code != _ETHERNET or device.vendor == MELLANOX:
        return True
    if isinstance(device.name, str) and any(name in device.name.lower() for name in _RDMA_NAMES):
        return True
    if isinstance(device.vendor, Missing):
        return isinstance(device.name, Missing)  # A hint file lists only what jobs use.
    models = {_AMAZON: _EFA_DEVICES, _BROADCOM: _THOR_DEVICES}.get(device.vendor, ())
    return value_or(device.device, 0) in models


def _part(label: str, role: Role, address: str | None, tree: PciTree) -> Part:
    return Part(label, role, None, address, tree.numa_node(address or ""))


def _unnamed(devices: list[PciDevice], tree: PciTree) -> Iterator[Part]:
    for device in sorted(devices, key=lambda device: bus_order(device.address)):
        yield _part(f"{device.role.value} {device.address}", device.role, device.address, tree)
