"""Which PCI devices sit above which."""

from collections.abc import Iterable

from nodevet.model.pci import PciDevice, Role


class PciTree:
    def __init__(self, devices: Iterable[PciDevice]) -> None:
        self.devices = {device.address: device for device in devices}
        self._roles: dict[Role, list[PciDevice]] = {}
        self._outermost: dict[str, str | None] = {}
        for device in self.devices.values():
            if not device.virtual_function:
                self._roles.setdefault(device.role, []).append(device)

    def with_role(self, role: Role) -> list[PciDevice]:
        """Physical functions only: a host's virtual ones are the same parts again."""
        return list(self._roles.get(role, ()))

    def ancestors(self, address: str) -> list[str]:
        """The bridges above a device, nearest first and the root port last.

        The last may be one that the evidence names as a parent, but does not list.
        """
        found: dict[str, None] = {}
        device = self.devices.get(address)
        while device and device.parent and device.parent != address and device.parent not in found:
            found[device.parent] = None
            device = self.devices.get(device.parent)
        return list(found)

    def switches(self, address: str) -> list[str]:
        """The upstream ports of the switches above a device, nearest first, listed or not.

        A switch is two levels of bridge, or one where the evidence shows no ports.
        """
        found = []
        above = self.ancestors(address)
        start = self.devices.get(address)
        is_port = start is not None and start.role is Role.BRIDGE and not start.whole_switch
        below_is_port = is_port and len(above) % 2 == 0  # It is a downstream port itself.
        for bridge in above:
            device = self.devices.get(bridge)
            is_root_port = device is not None and bridge == above[-1]
            if (device and device.whole_switch) or (below_is_port and not is_root_port):
                found.append(bridge)
                below_is_port = False
            else:
                below_is_port = True
        return found

    def uplinks(self, address: str) -> list[str]:
        """Those of `switches` that are listed. Only an upstream port has a link of its own."""
        return [port for port in self.switches(address) if port in self.devices]

    def outermost_switch(self, address: str) -> str | None:
        if address not in self._outermost:
            self._outermost[address] = next(reversed(self.switches(address)), None)
        return self._outermost[address]

    def lineage(self, address: str) -> list[PciDevice]:
        """A device and the listed bridges above it, nearest first."""
        chain = (address, *self.ancestors(address))
        return [self.devices[each] for each in chain if each in self.devices]

    def numa_node(self, address: str) -> int | None:
        nodes = (device.numa_node for device in self.lineage(address))
        return next((node for node in nodes if isinstance(node, int) and node >= 0), None)

    def host_bridge(self, address: str) -> str | None:
        """The domain and bus of the root complex above a device, such as 0000:80."""
        lineage = self.lineage(address)
        for device in lineage:
            if isinstance(device.host_bridge, str):
                return device.host_bridge
        return None
