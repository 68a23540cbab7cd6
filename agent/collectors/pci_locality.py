"""Reads where a PCI device sits, and what stands between it and its peers."""

import struct

from nodevet.agent.collectors.numa import cpus_in, cpus_of_node, node_numbers
from nodevet.agent.collectors.tree import Tree
from nodevet.model.cpus import parse_list
from nodevet.model.reading import Missing, Reading, Why, value_or

_SLOTS = "sys/bus/pci/slots"
_UNPRIVILEGED_BYTES = 64
_FIRST_EXTENDED_CAPABILITY = 0x100
_ACS_CAPABILITY = 0x000D
_ACS_REDIRECTS = 0x04 | 0x08  # Requests, completions.
_NEEDS_ROOT = Missing(Why.DENIED, "reading PCI config space needs root", "run as root")


def slots_by_card(tree: Tree) -> dict[str, str]:
    names = value_or(tree.names(_SLOTS), [])
    return {value_or(tree.text(f"{_SLOTS}/{name}/address"), ""): name for name in names}


def numa_node(tree: Tree, folder: str) -> Reading[int]:
    node = tree.number(f"{folder}/numa_node")
    if isinstance(node, int) and node >= 0:
        return node
    near = set(value_or(cpus_in(tree, f"{folder}/local_cpulist", f"{folder}/local_cpus"), ()))
    numbers = value_or(node_numbers(tree), []) if near else []
    homes = [n for n in numbers if not near.isdisjoint(value_or(cpus_of_node(tree, n), ()))]
    if len(homes) == 1 < len(numbers):  # A device with no node is near every CPU.
        return homes[0]
    return (
        node
        if isinstance(node, Missing)
        else Missing(Why.UNSUPPORTED, "the firmware gives no NUMA node")
    )


def iommu_mode(tree: Tree, folder: str) -> Reading[str]:
    return (
        tree.text(f"{folder}/iommu_group/type") if tree.exists(f"{folder}/iommu_group") else "off"
    )


def acs_redirect(tree: Tree, folder: str) -> Reading[bool]:
    """Walks the capability list. Reading all of config space is slow, and upsets some devices."""
    path = f"{folder}/config"
    beyond = tree.data_at(path, _UNPRIVILEGED_BYTES, 1)
    if isinstance(beyond, Missing):
        return beyond
    if not beyond:
        return _NEEDS_ROOT
    offset, seen = _FIRST_EXTENDED_CAPABILITY, set()
    while offset >= _FIRST_EXTENDED_CAPABILITY and offset not in seen:
        seen.add(offset)
        entry = tree.data_at(path, offset, 8)
        if isinstance(entry, Missing):
            return entry
        if len(entry) < 8 or entry[:4] == b"\xff" * 4:
            return Missing(Why.UNSUPPORTED, "the port's extended config space cannot be read")
        header, _, control = struct.unpack("<IHH", entry)
        if header & 0xFFFF == _ACS_CAPABILITY:
            return bool(control & _ACS_REDIRECTS)
        offset = header >> 20 & ~3
    return False


def interrupt_cpus(tree: Tree, folder: str) -> Reading[tuple[int, ...]]:
    interrupts = tree.names(f"{folder}/msi_irqs")
    if isinstance(interrupts, Missing):
        return interrupts
    cpus: list[int] = []
    for interrupt in interrupts:
        text = tree.text(f"proc/irq/{interrupt}/effective_affinity_list")
        if isinstance(text, Missing):
            text = tree.text(f"proc/irq/{interrupt}/smp_affinity_list")
        cpus += (parse_list(value_or(text, "")) or ())[:1]
    return tuple(cpus) or Missing(Why.ABSENT, "/proc/irq does not list the adapter's interrupts")
