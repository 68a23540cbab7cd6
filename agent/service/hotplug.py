"""Hears from the kernel when a device comes or goes."""

from collections.abc import Iterator
from typing import NamedTuple

import pyudev

_AREAS = {"pci": "pci", "infiniband": "nic", "nvme": "nvme"}
_MOST_AT_ONCE = 256


class Plugged(NamedTuple):
    action: str  # add, remove, bind or unbind
    area: str
    name: str
    path: str  # Under sys.


class Hotplug:
    """Raises ImportError without libudev, and OSError where netlink is closed to us."""

    def __init__(self) -> None:
        # The kernel's own events need no udevd, which a container lacks.
        self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), "kernel")
        for subsystem in _AREAS:
            self._monitor.filter_by(subsystem)
        self._monitor.start()

    def fileno(self) -> int:
        return int(self._monitor.fileno())

    def events(self) -> Iterator[Plugged]:
        for _ in range(_MOST_AT_ONCE):
            try:
                device = self._monitor.poll(timeout=0)
            except OSError:  # Events were dropped. The periodic reads find what they told of.
                return
            if device is None:
                return
            if device.subsystem in _AREAS and device.action in ("add", "remove", "bind", "unbind"):
                area = _AREAS[device.subsystem]
                yield Plugged(device.action, area, device.sys_name, device.device_path)
