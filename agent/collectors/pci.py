"""Reads /sys/bus/pci/devices."""

import os
import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors import pci_locality
from nodevet.agent.collectors.device_names import device_name
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import Tree, addresses_in, unexpected
from nodevet.model.pci import (
    GENERATION_BY_GTS,
    NVIDIA,
    AerCounts,
    PciDevice,
    Role,
    card_of,
    pci_address,
)
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

DEVICES = "sys/bus/pci/devices"
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
# Host bridges and CPU-internal functions: a server has hundreds, and none has a link.
_LINKLESS_CLASSES = (0x0600, 0x0880, 0x1101, 0x1300)


def list_pci(tree: Tree) -> Iterator[object]:
    names = tree.names(DEVICES)
    if isinstance(names, Missing):
        yield names
        return
    addresses = sorted(name for name in names if pci_address(name))
    yield addresses
    slots = pci_locality.slots_by_card(tree)
    for address in addresses:
        yield Task(("pci", address), partial(read_pci_device, tree, address, slots))


def read_pci_device(tree: Tree, address: str, slots: dict[str, str]) -> Iterator[PciDevice]:
    folder = f"{DEVICES}/{address}"
    location = value_or(tree.link(folder), "")
    path = addresses_in(location) or [address]
    host_bridge = re.search(r"/pci([0-9a-f]{4,8}:[0-9a-f]{2})/", location)
    class_code = tree.number(f"{folder}/class", 16)
    driver = tree.link(f"{folder}/driver")
    vendor = tree.number(f"{folder}/vendor", 16)
    if isinstance(vendor, Missing) and tree.exists(f"proc/driver/nvidia/gpus/{address}"):
        vendor = NVIDIA
    device = PciDevice(
        source="sysfs",
        address=address,
        parent=path[-2] if len(path) > 1 else None,
        host_bridge=host_bridge[1] if host_bridge else UNTOLD,
        slot=next((slots[card_of(a)] for a in reversed(path) if card_of(a) in slots), UNTOLD),
        vendor=vendor,
        device=tree.number(f"{folder}/device", 16),
        class_code=class_code if isinstance(class_code, Missing) else class_code >> 8,
        driver=driver if isinstance(driver, Missing) else os.path.basename(driver),
        numa_node=pci_locality.numa_node(tree, folder),
        virtual_function=tree.exists(f"{folder}/physfn"),
    )
    yield device
    if device.class_code in _LINKLESS_CLASSES or device.virtual_function:
        return
    # The kernel holds everything above. What follows asks the device, and can block.
    device = replace(
        device,
        responds=_responds(tree, folder),
        generation=_generation(tree, f"{folder}/current_link_speed"),
        max_generation=_generation(tree, f"{folder}/max_link_speed"),
        width=_width(tree, f"{folder}/current_link_width"),
        max_width=_width(tree, f"{folder}/max_link_width"),
        aer_correctable=_aer(tree, f"{folder}/aer_dev_correctable"),
        aer_nonfatal=_aer(tree, f"{folder}/aer_dev_nonfatal"),
        aer_fatal=_aer(tree, f"{folder}/aer_dev_fatal"),
    )
    yield _with_particulars(tree, folder, device)


def _with_particulars(tree: Tree, folder: str, device: PciDevice) -> PciDevice:
    if device.role is Role.BRIDGE:
        return replace(device, acs_redirect=pci_locality.acs_redirect(tree, folder))
    if device.role is Role.OTHER:
        return device
    if tree.exists(f"{folder}/infiniband"):
        device = replace(device, interrupt_cpus=pci_locality.interrupt_cpus(tree, folder))
    iommu = pci_locality.iommu_mode(tree, folder)
    return replace(device, name=device_name(tree, device), iommu=iommu)


def _responds(tree: Tree, folder: str) -> Reading[bool]:
    # The command and status registers too: a guest's virtual function has no ids of its own.
    header = tree.data(f"{folder}/config", 8)
    if isinstance(header, Missing):
        return header
    return header != b"\xff" * 8 if len(header) == 8 else unexpected("config", header.hex())


def _generation(tree: Tree, path: str) -> Reading[int]:
    text = tree.text(path)
    if isinstance(text, Missing):
        return text
    match = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", text)
    return (match and GENERATION_BY_GTS.get(float(match[1]))) or unexpected(path, text)


def _width(tree: Tree, path: str) -> Reading[int]:
    width = tree.number(path)
    if isinstance(width, Missing) or width in _WIDTHS:
        return width
    return Missing(Why.UNSUPPORTED, "the link is virtual or down, so it has no width")


def _aer(tree: Tree, path: str) -> Reading[AerCounts]:
    text = tree.text(path)
    if isinstance(text, Missing):
        return text
    lines = re.findall(r"^(.{0,200}?[^ \n]) +([0-9]{1,20})[ \t\r]*$", text, re.M)
    if not lines:
        return unexpected(path, text)
    causes = {name: int(n) for name, n in lines if int(n) and not name.startswith("TOTAL_ERR")}
    totals = [int(count) for name, count in lines if name.startswith("TOTAL_ERR")]
    return AerCounts(totals[0] if totals else sum(causes.values()), causes)
