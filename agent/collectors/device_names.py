"""Product names for PCI devices, from udev's hardware database."""

from functools import cache
from typing import Any

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.pci import PciDevice, Role
from nodevet.model.reading import Missing, Reading, value_or
from nodevet.rules.gpu_models import gpu_model

_MODEL = "ID_MODEL_FROM_DATABASE"


def device_name(tree: Tree, device: PciDevice) -> Reading[str]:
    live = isinstance(tree, DirectoryTree) and tree.is_this_machine
    name = _from_libudev(device.address) if live else None
    return name or _from_udev_files(tree, device.address) or _from_ids(device)


@cache
def _udev_context() -> Any:
    try:
        import pyudev

        return pyudev.Context()
    except (ImportError, OSError):  # pyudev raises ImportError where libudev is absent.
        return None


def _from_libudev(address: str) -> str | None:
    entering("")
    if (context := _udev_context()) is None:
        return None
    import pyudev

    try:
        name: str | None = pyudev.Devices.from_name(context, "pci", address).properties.get(_MODEL)
    except (pyudev.DeviceNotFoundError, UnicodeError):
        return None
    return name


def _from_udev_files(tree: Tree, address: str) -> str | None:
    """libudev cannot be pointed at another root, but the records that it reads are plain files."""
    for line in value_or(tree.text(f"run/udev/data/+pci:{address}"), "").splitlines():
        if line.startswith(f"E:{_MODEL}="):
            return line.partition("=")[2]
    return None


def _from_ids(device: PciDevice) -> Reading[str]:
    if isinstance(device.vendor, Missing):
        return device.vendor
    if isinstance(device.device, Missing):
        return device.device
    model = gpu_model(device.device) if device.role is Role.GPU else None
    return f"{model.name if model else device.role.value} [{device.vendor:04x}:{device.device:04x}]"
