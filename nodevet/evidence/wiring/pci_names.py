"""Works back from the names that lspci prints to the numbers that they stand for."""

import re
from typing import NamedTuple

from nodevet.model.pci import MELLANOX, NVIDIA
from nodevet.model.reading import UNTOLD, Reading, value_or

INTEL, AMD = 0x8086, 0x1022
BRIDGE, NVSWITCH, ETHERNET, NVME, GPU = 0x0604, 0x0680, 0x0200, 0x0108, 0x0302

CLASSES = {
    "scsi storage controller": 0x0100,
    "ide interface": 0x0101,
    "raid bus controller": 0x0104,
    "sata controller": 0x0106,
    "serial attached scsi controller": 0x0107,
    "non-volatile memory controller": NVME,
    "ethernet controller": ETHERNET,
    "infiniband controller": 0x0207,
    "fabric controller": 0x0208,
    "network controller": 0x0280,
    "vga compatible controller": 0x0300,
    "3d controller": GPU,
    "display controller": 0x0380,
    "audio device": 0x0403,
    "ram memory": 0x0500,
    "memory controller": 0x0580,
    "host bridge": 0x0600,
    "isa bridge": 0x0601,
    "pci bridge": BRIDGE,
    "bridge": NVSWITCH,
    "communication controller": 0x0780,
    "pic": 0x0800,
    "dma controller": 0x0801,
    "iommu": 0x0806,
    "system peripheral": 0x0880,
    "usb controller": 0x0C03,
    "smbus": 0x0C05,
    "infiniband": 0x0C06,
    "serial bus controller": 0x0C80,
    "encryption controller": 0x1080,
    "performance counters": 0x1101,
    "signal processing controller": 0x1180,
    "processing accelerators": 0x1200,
    "non-essential instrumentation": 0x1300,
}
_VENDORS = {
    "nvidia corporation": NVIDIA,
    "mellanox technologies": MELLANOX,
    "intel corporation": INTEL,
    "advanced micro devices, inc. [amd]": AMD,
    "advanced micro devices, inc. [amd/ati]": 0x1002,
    "amazon.com, inc.": 0x1D0F,
    "aspeed technology, inc.": 0x1A03,
    "broadcom / lsi": 0x1000,
    "broadcom inc. and subsidiaries": 0x14E4,
    "google, inc.": 0x1AE0,
    "ibm": 0x1014,
    "kioxia corporation": 0x1E0F,
    "matrox electronics systems ltd.": 0x102B,
    "micron technology inc": 0x1344,
    "microsoft corporation": 0x1414,
    "plx technology, inc.": 0x10B5,
    "pmc-sierra inc.": 0x11F8,
    "samsung electronics co ltd": 0x144D,
    "vmware": 0x15AD,
    "xensource, inc.": 0x5853,
}
# The number of switches on a board goes by their id, which a name stands in for.
_NVSWITCH_IDS = {"V100": 0x1AC2, "A100": 0x1AF1, "H100": 0x22A3}
_CONNECTX_IDS = range(0x1003, 0x1030)
_COMPANIONS = (1, 2, 3)  # The functions of a card's audio, USB and USB-C controllers.
_FIRST_CUDA_ID = 0x1000  # Chipset parts have lower ones.

_TRAILER = re.compile(r" \((?:rev|prog-if) ")
_IDS = re.compile(r"(?:^(?:Device )?|\[)([0-9a-f]{4}):([0-9a-f]{4})\b\]?")
_UNNAMED = re.compile(r"(?:^| )(?:Unknown device|Device)(?: ([0-9a-f]{4}))?$")
_GPU_NAME = re.compile(r"(?:G[A-Z]|TU|AD|G)[0-9]{2,3}|.*\[(?:Tesla|GeForce|Quadro|RTX)")
_NOT_A_GPU = re.compile(r"Audio|USB|UCSI|Switch")
_NIC_NAME = re.compile(r"ConnectX|Ethernet|Network Connection|Elastic \w+ Adapter|gVNIC")
_FABRIC_NAME = re.compile(r"Omni-Path|InfiniBand|Connect-IB", re.I)


class Product(NamedTuple):
    vendor: Reading[int] = UNTOLD
    device: Reading[int] = UNTOLD
    name: Reading[str] = UNTOLD  # Without its vendor's, where that is one we know.


def product(description: str) -> Product:
    """From "NVIDIA Corporation GA100 [A100 SXM4 80GB] [10de:20b2] (rev a1)" and its kin."""
    name = _TRAILER.split(" ".join(description[:400].split()))[0]
    vendor: Reading[int] = UNTOLD
    device: Reading[int] = UNTOLD
    for spelling, number in _VENDORS.items():
        if name.lower().startswith(spelling + " "):
            vendor, name = number, name[len(spelling) + 1 :]
            break
    if ids := _IDS.search(name):
        vendor, device, name = int(ids[1], 16), int(ids[2], 16), name[: ids.start()].strip()
    if unnamed := _UNNAMED.search(name):
        device = int(unnamed[1], 16) if unnamed[1] else device
        name = name if unnamed.start() else ""
    if vendor == NVIDIA and (switch := re.search(r"\b([VAH]100) NVSwitch", name)):
        device = _NVSWITCH_IDS[switch[1]]
    return Product(vendor, device, name or UNTOLD)


def class_by_product(found: Product, function: int) -> Reading[int]:
    """For the tree, which prints no class. Only the parts that jobs use are told apart."""
    name, device = value_or(found.name, ""), value_or(found.device, 0)
    if found.vendor == NVIDIA:
        if device in _NVSWITCH_IDS.values() or "NVSwitch" in name:
            return NVSWITCH
        named_as_gpu = _GPU_NAME.match(name) and not _NOT_A_GPU.search(name)
        if function not in _COMPANIONS and (
            named_as_gpu or (not name and device >= _FIRST_CUDA_ID)
        ):
            return GPU
    if _FABRIC_NAME.search(name):
        return CLASSES["infiniband controller"]
    if _NIC_NAME.search(name) or (found.vendor == MELLANOX and device in _CONNECTX_IDS):
        return ETHERNET
    return NVME if re.search("NVMe|NVM Express", name) and "RAID" not in name else UNTOLD
