"""Lays a simulated node's devices out on its PCI bus."""

from typing import NamedTuple

from nodevet.model.pci import MELLANOX, NVIDIA, AerCounts, PciDevice
from nodevet.model.reading import UNTOLD, Missing, Why
from nodevet.sim.scenario import NodeSpec

SOURCE = "simulated"
_INTEL, _BROADCOM, _SAMSUNG = 0x8086, 0x1000, 0x144D
_BRIDGE = 0x0604


class Card(NamedTuple):
    vendor: int
    device: int
    class_code: int
    driver: str
    generation: int
    max_width: int = 16
    width: int = 16
    functions: int = 1


class _Switch(NamedTuple):
    upstream: str
    bus: str  # The one that its downstream ports are on.


class Bus:
    def __init__(self, spec: NodeSpec) -> None:
        self.devices: dict[str, PciDevice] = {}
        self.gpus: list[str] = []
        self.nics: list[str] = []
        self.data_drives: list[str] = []
        self._spec = spec
        self._next_bus = 0x10
        self._slots = 0
        generation = spec.pcie_generation
        self._root_port = Card(_INTEL, 0x352A, _BRIDGE, "pcieport", generation)
        self._switch_port = Card(_BROADCOM, 0xC030, _BRIDGE, "pcieport", generation)
        gpu = Card(NVIDIA, spec.gpu_id, 0x0302, "nvidia", generation, width=spec.pcie_width)
        network = 0x0207 if spec.link_layer == "InfiniBand" else 0x0200
        driver = "mlx5_core" if spec.nic_vendor == MELLANOX else "efa"
        nic = Card(spec.nic_vendor, spec.nic_id, network, driver, generation)
        nic = nic._replace(functions=spec.nic_functions)
        drive = Card(_SAMSUNG, 0xA824, 0x0108, "nvme", 3, 4, 4)
        self._add_groups(gpu, nic, drive._replace(device=0xA825, generation=min(generation, 4)))
        last_node = spec.sockets * spec.numa_per_socket - 1
        nvswitch = Card(NVIDIA, spec.nvswitch_id, 0x0680, "nvidia-nvswitch", 3, 2, 2)
        self.far_nics = [self._add_card(nic, None, 0) for _ in range(spec.far_nics)]
        self.nvswitches = [
            self._add_card(nvswitch, None, last_node) for _ in range(spec.nvswitches)
        ]
        self.drives = [self._add_card(drive, None, 0) for _ in range(spec.nvme)]

    def _add_groups(self, gpu: Card, nic: Card, drive: Card) -> None:
        spec = self._spec
        groups = max(spec.gpus // max(spec.gpus_per_switch, 1), 1)
        switched = spec.gpus_per_switch and not spec.virtual
        outer = None
        for group in range(groups):
            numa = group * spec.sockets * spec.numa_per_socket // groups
            if switched and spec.nested_switches and group % spec.nested_switches == 0:
                outer = self._add_switch(None, numa)
            switch = self._add_switch(outer, numa) if switched else None
            gpus, nics = (_share(total, group, groups) for total in (spec.gpus, spec.nics))
            self.gpus += [self._add_card(gpu, switch, numa) for _ in range(gpus)]
            self.nics += [self._add_card(nic, switch, numa) for _ in range(nics)]
            drives = _share(spec.data_drives, group, groups)
            self.data_drives += [self._add_card(drive, switch, numa) for _ in range(drives)]

    def _take_bus(self) -> str:
        domain, bus = divmod(self._next_bus, 0x100)
        self._next_bus += 1
        return f"{domain:04x}:{bus:02x}"

    def _add_switch(self, above: _Switch | None, numa: int) -> _Switch:
        port = self._add_port(above, self._switch_port, numa)
        upstream = self._add(f"{self._take_bus()}:00.0", port, self._switch_port, numa)
        return _Switch(upstream, self._take_bus())

    def _add_port(self, switch: _Switch | None, card: Card, numa: int) -> str:
        """The port that a card plugs into: on the switch, or else on a root complex of its own."""
        port = (self._switch_port if switch else self._root_port)._replace(width=card.width)
        if switch is None:
            return self._add(f"{self._take_bus()}:01.0", None, port, numa, card.generation)
        taken = sum(device.parent == switch.upstream for device in self.devices.values())
        return self._add(
            f"{switch.bus}:{taken:02x}.0", switch.upstream, port, numa, card.generation
        )

    def _add_card(self, card: Card, switch: _Switch | None, numa: int) -> str:
        port = None if self._spec.virtual else self._add_port(switch, card, numa)
        bus = self._take_bus()
        self._slots += 1
        for function in range(card.functions):
            self._add(f"{bus}:00.{function}", port, card, numa)
        return f"{bus}:00.0"

    def _add(
        self, address: str, parent: str | None, card: Card, numa: int, generation: int = 0
    ) -> str:
        spec, bridge = self._spec, card.class_code == _BRIDGE
        no_numa = Missing(Why.UNSUPPORTED, "the firmware gives no NUMA node")
        local = cpus_of_node(spec, numa)
        self.devices[address] = PciDevice(
            source=SOURCE,
            address=address,
            parent=parent,
            host_bridge=self.devices[parent].host_bridge if parent else address[:7],
            slot=UNTOLD if bridge or spec.virtual else str(self._slots),
            vendor=card.vendor,
            device=card.device,
            class_code=card.class_code,
            driver=card.driver,
            numa_node=no_numa if spec.virtual else numa,
            iommu=UNTOLD if bridge else "DMA-FQ" if spec.c2c_links else "off",
            acs_redirect=False if bridge else UNTOLD,
            interrupt_cpus=local if card.vendor == spec.nic_vendor else UNTOLD,
            responds=True,
            generation=generation or card.generation,
            max_generation=card.generation,
            width=card.width,
            max_width=card.max_width,
            aer_correctable=AerCounts(0),
            aer_nonfatal=AerCounts(0),
            aer_fatal=AerCounts(0),
        )
        return address


def cpus_of_node(spec: NodeSpec, numa: int) -> tuple[int, ...]:
    size = spec.cpus_per_socket // spec.numa_per_socket
    return tuple(range(numa * size, (numa + 1) * size))


def _share(total: int, group: int, groups: int) -> int:
    return -(-total * (group + 1) // groups) - -(-total * group // groups)
