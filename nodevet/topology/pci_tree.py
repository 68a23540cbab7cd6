"""Which PCI devices sit above which."""

from collections.abc import Iterable

from nodevet.model.pci import PciDevice, Role


class PciTree:
    def __init__(self, devices: Iterable[PciDevice]) -> None:
        self.devices = {device.address: device for device in devices}

    def with_role(self, role: Role) -> list[PciDevice]:
        """Physical functions only: a host's virtual ones are the same parts again."""
        return [d for d in self.devices.values() if d.role is role and not d.virtual_function]

    def ancestors(self, address: str) -> list[str]:
        """The bridges above a device, nearest first and the root port last."""
        found: list[str] = []
        device = self.devices.get(address)
        while device and device.parent and device.parent not in found:
            found.append(device.parent)
            device = self.devices.get(device.parent)
        return found

    def uplinks(self, address: str) -> list[str]:
        """The upstream ports of the switches above a device, nearest first.

        A switch is two levels of bridge, and only its upstream port has a link of its own.
        """
        return self.ancestors(address)[1:-1:2]

    def outermost_switch(self, address: str) -> str | None:
        uplinks = self.uplinks(address)
        return uplinks[-1] if uplinks else None
