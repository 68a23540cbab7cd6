"""Lays a simulated node's devices out on its PCI bus."""

from typing import NamedTuple

from nodevet.model.pci import MELLANOX, NVIDIA, AerCounts, PciDevice
from nodevet.model.reading import Missing, Why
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


class Bus:
    def __init__(self, spec: NodeSpec) -> None:
        self.devices: list[PciDevice] = []
        self._spec = spec
        self._next_bus = 0x10
        ethernet = spec.link_layer == "Ethernet"
        generation = spec.pcie_generation
        gpu = Card(NVIDIA, spec.gpu_id, 0x0302, "nvidia", generation, width=spec.pcie_width)
        nic = Card(MELLANOX, spec.nic_id, 0x0200 if ethernet else 0x0207, "mlx5_core", generation)
        nic = nic._replace(functions=spec.nic_functions)
        groups = max(spec.gpus // max(spec.gpus_per_switch, 1), 1)
        self.gpus: list[str] = []
        self.nics: list[str] = []
        for group in range(groups):
            gpus, nics = (_share(total, group, groups) for total in (spec.gpus, spec.nics))
            socket = group * spec.sockets // groups
            addresses = self._attach(
                [gpu] * gpus + [nic] * nics, socket, bool(spec.gpus_per_switch)
            )
            self.gpus += addresses[:gpus]
            self.nics += addresses[gpus:]
        self.far_nics = self._attach([nic] * spec.far_nics, 0)
        switch = Card(NVIDIA, spec.nvswitch_id, 0x0680, "nvidia-nvswitch", 3, 2, 2)
        self.nvswitches = self._attach([switch] * spec.nvswitches, spec.sockets - 1)
        self.drives = self._attach([Card(_SAMSUNG, 0xA824, 0x0108, "nvme", 3, 4, 4)] * spec.nvme, 0)

    def _take_bus(self) -> str:
        domain, bus = divmod(self._next_bus, 0x100)
        self._next_bus += 1
        return f"{domain:04x}:{bus:02x}"

    def _attach(self, cards: list[Card], socket: int, switched: bool = False) -> list[str]:
        root_port = Card(_INTEL, 0x352A, _BRIDGE, "pcieport", self._spec.pcie_generation)
        switch = root_port._replace(vendor=_BROADCOM, device=0xC030)
        upstream = inner_bus = None
        if switched and not self._spec.virtual:
            root = self._add(f"{self._take_bus()}:01.0", None, root_port, socket)
            upstream = self._add(f"{self._take_bus()}:00.0", root, switch, socket)
            inner_bus = self._take_bus()
        addresses = []
        for position, card in enumerate(cards):
            slot = None
            if not self._spec.virtual:
                port = (switch if upstream else root_port)._replace(width=card.width)
                address = (
                    f"{inner_bus}:{position:02x}.0" if upstream else f"{self._take_bus()}:01.0"
                )
                slot = self._add(address, upstream, port, socket, card.generation)
            bus = self._take_bus()
            functions = [
                self._add(f"{bus}:00.{n}", slot, card, socket) for n in range(card.functions)
            ]
            addresses.append(functions[0])
        return addresses

    def _add(
        self, address: str, parent: str | None, card: Card, socket: int, generation: int = 0
    ) -> str:
        no_numa = Missing(Why.UNSUPPORTED, "the firmware gives no NUMA node")
        self.devices.append(
            PciDevice(
                source=SOURCE,
                address=address,
                parent=parent,
                vendor=card.vendor,
                device=card.device,
                class_code=card.class_code,
                driver=card.driver,
                numa_node=no_numa if self._spec.virtual else socket,
                responds=True,
                generation=generation or card.generation,
                max_generation=card.generation,
                width=card.width,
                max_width=card.max_width,
                aer_correctable=AerCounts(0),
                aer_nonfatal=AerCounts(0),
                aer_fatal=AerCounts(0),
            )
        )
        return address


def _share(total: int, group: int, groups: int) -> int:
    return -(-total * (group + 1) // groups) - -(-total * group // groups)
