"""Finds the NVMe drives under a filesystem, through partitions, RAID and device mapper."""

import os
import re

from nodevet.agent.collectors.tree import Tree, addresses_in
from nodevet.model.reading import Missing, value_or

_DEEPEST = 8
_CONTROLLER = re.compile(r"nvme\d+")


def drives_under(tree: Tree, device: tuple[int, int]) -> list[str]:
    """Their PCI addresses. Empty unless all that is under it is NVMe on PCIe."""
    found = _below(tree, "sys/dev/block/{}:{}".format(*device), _DEEPEST)
    return [] if None in found else sorted({address for address in found if address})


def _below(tree: Tree, entry: str, depth: int) -> list[str | None]:
    target = tree.link(entry)
    if isinstance(target, Missing) or depth == 0:
        return [None]
    disk = os.path.normpath(os.path.join(os.path.dirname(entry), target))
    if tree.exists(f"{disk}/partition"):
        disk = os.path.dirname(disk)
    if members := value_or(tree.names(f"{disk}/slaves"), ()):
        return [a for name in members for a in _below(tree, f"sys/class/block/{name}", depth - 1)]
    if (
        "/nvme-subsystem/" in disk
    ):  # With native multipath, a namespace lies beside its controllers.
        names = filter(_CONTROLLER.fullmatch, value_or(tree.names(os.path.dirname(disk)), ()))
        found = [value_or(tree.pci_function_of(f"sys/class/nvme/{n}"), None) for n in names]
        return found or [None]
    addresses = addresses_in(disk)
    return [addresses[-1] if addresses and "/nvme/" in disk else None]
