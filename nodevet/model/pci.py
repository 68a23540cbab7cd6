"""PCI functions, as sysfs lists them."""

import re
from enum import Enum

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Reading, Sourced, value_or

NVIDIA = 0x10DE
MELLANOX = 0x15B3
INFINIBAND_CLASS = 0x0207
GENERATION_BY_GTS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6, 128.0: 7}

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", re.I)


def pci_address(text: str) -> str | None:
    """Any tool's spelling of an address in sysfs spelling, or None if it is not an address."""
    if not (match := _ADDRESS.fullmatch(text.strip())):
        return None
    domain, bus, device, function = match.groups()
    return f"{int(domain or '0', 16):04x}:{bus}:{device}.{function or 0}".lower()


def card_of(address: str) -> str:
    """The address without its function number, which all functions of one card share."""
    return address.rpartition(".")[0]


class Role(Enum):
    GPU = "GPU"
    NVSWITCH = "NVSwitch"
    NIC = "NIC"
    NVME = "NVMe"
    BRIDGE = "PCIe bridge"
    OTHER = "PCI device"


class AerCounts(Struct, frozen=True, tag=True):
    """Errors of one severity since boot. One error can set several causes."""

    total: int
    causes: dict[str, int] = {}


class PciDevice(Sourced, frozen=True, kw_only=True):
    address: str
    parent: str | None = None
    host_bridge: Reading[str] = UNTOLD  # The domain and bus of its root complex, such as 0000:80.
    # True for a bridge that stands for a whole switch, where the evidence shows no ports.
    whole_switch: bool = False
    slot: Reading[str] = UNTOLD  # As the firmware labels it.
    vendor: Reading[int] = UNTOLD
    device: Reading[int] = UNTOLD
    class_code: Reading[int] = UNTOLD  # Class and subclass, such as 0x0302.
    name: Reading[str] = UNTOLD
    driver: Reading[str] = UNTOLD
    numa_node: Reading[int] = UNTOLD
    iommu: Reading[str] = UNTOLD  # off, identity (passthrough), DMA or DMA-FQ (translated).
    acs_redirect: Reading[bool] = UNTOLD  # On a bridge: peer traffic is sent up to the CPU.
    interrupt_cpus: Reading[tuple[int, ...]] = UNTOLD  # One CPU for each of a NIC's interrupts.
    virtual_function: bool = False
    manages_nvswitches: bool = False  # Set by evidence that lists no RDMA device to say so.
    responds: Reading[bool] = UNTOLD  # False when config space reads as all ones.
    generation: Reading[int] = UNTOLD
    max_generation: Reading[int] = UNTOLD  # What this end of the link can do.
    width: Reading[int] = UNTOLD
    max_width: Reading[int] = UNTOLD
    aer_correctable: Reading[AerCounts] = UNTOLD
    aer_nonfatal: Reading[AerCounts] = UNTOLD
    aer_fatal: Reading[AerCounts] = UNTOLD

    @property
    def role(self) -> Role:
        code = value_or(self.class_code, None)
        if self.vendor == NVIDIA and code in (0x0300, 0x0302):
            return Role.GPU
        if self.vendor == NVIDIA and code == 0x0680:
            return Role.NVSWITCH
        if self.manages_nvswitches:
            return Role.OTHER
        # A ConnectX-3 calls itself "other network controller", as Wi-Fi cards do.
        if code in (0x0200, 0x0207, 0x0208, 0x0C06) or (self.vendor, code) == (MELLANOX, 0x0280):
            return Role.NIC
        if code == 0x0108:
            return Role.NVME
        return Role.BRIDGE if code == 0x0604 else Role.OTHER
