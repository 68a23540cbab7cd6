"""One graph of a node: its parts, the paths between them, and what each link carries."""

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.model.gpu import C2cLink, Gpu
from nodevet.model.host import NumaNode
from nodevet.model.pci import Role, card_of
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.topology import nvlinks, parts
from nodevet.topology.links import Link, pcie_link
from nodevet.topology.nvlinks import Pairs, Reach
from nodevet.topology.parts import Part
from nodevet.topology.pci_tree import PciTree
from nodevet.topology.surroundings import Seat, Surroundings

__all__ = ["Graph", "Link", "Part", "PathClass", "Reach", "on_one_switch"]


class PathClass(Enum):
    """How far apart two devices are on PCIe, as nvidia-smi names it. Nearest first."""

    PIX = "PIX"  # At most one switch.
    PXB = "PXB"  # Several switches, and no host bridge.
    PHB = "PHB"  # One host bridge.
    NODE = "NODE"  # Between the host bridges of one NUMA node.
    SYS = "SYS"  # Between NUMA nodes, even those of one socket.

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {path: rank for rank, path in enumerate(PathClass)}


def on_one_switch(paths: dict[PathClass | None, set[int]]) -> list[int]:
    """Of what `Surroundings.of` gives, the parts whose traffic need not reach the CPU."""
    return sorted((*paths.get(PathClass.PIX, ()), *paths.get(PathClass.PXB, ())))


class _Place(NamedTuple):
    bridges: list[str]  # Nearest first.
    switches: list[str]
    host_bridge: str | None
    rooted: bool  # The bridges are known all the way up.


class Graph:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.pci = PciTree(value_or(snapshot.pci, ()))
        self._places: dict[str | None, _Place] = {}
        self._links: dict[str, Link | None] = {}
        self._nearest: dict[Part, list[Part]] = {}
        self._nodes = {node.number: node for node in value_or(snapshot.numa_nodes, ())}
        self._stated = self._stated_paths()
        found = [(self._seat(part), gpu) for part, gpu in parts.gpus_of(snapshot, self.pci)]
        self._readings = {part: gpu for part, gpu in found if gpu}
        self.gpus = [part for part, _ in found]
        self.nics = [self._seat(self._near_gpus(n)) for n in parts.nics_of(snapshot, self.pci)]
        self.drives = [self._seat(part) for part in parts.drives_of(snapshot, self.pci)]
        self.nvswitches = [self._seat(part) for part in parts.nvswitches_of(self.pci)]
        self.parts = [*self.gpus, *self.nics, *self.drives, *self.nvswitches]
        self._by_label = {part.label: part for part in self.parts}
        self._by_address = {part.pci: part for part in reversed(self.parts) if part.pci}

    def _stated_paths(self) -> dict[tuple[str, str], PathClass]:
        wiring, classes = self.snapshot.wiring, PathClass.__members__
        cells = () if isinstance(wiring, Missing) else wiring.paths
        stated = {(a, b): classes[path] for a, b, path in cells if path in classes}
        return {(b, a): path for (a, b), path in stated.items()} | stated

    def _seat(self, part: Part) -> Part:
        node = self._nodes.get(part.numa) if part.numa is not None else None
        return replace(part, socket=value_or(node.socket, None)) if node else part

    def _near_gpus(self, nic: Part) -> Part:
        """A matrix gives no NIC's NUMA node, so it takes that of its nearest GPUs, short of SYS."""
        if nic.numa is not None or not self._stated:
            return nic
        far = PathClass.SYS
        ranks = {gpu: self._stated.get((gpu.label, nic.label), far).rank for gpu in self.gpus}
        best = min(ranks.values(), default=far.rank)
        nodes = {gpu.numa for gpu, rank in ranks.items() if rank == best < far.rank}
        return replace(nic, numa=nodes.pop()) if len(nodes) == 1 else nic

    def part(self, label: str) -> Part | None:
        return self._by_label.get(label)

    def part_at(self, address: str) -> Part | None:
        return self._by_address.get(address)

    def readings(self, gpu: Part) -> Gpu | None:
        """None for a GPU that is only seen on the bus."""
        return self._readings.get(gpu)

    @cached_property
    def numa_nodes(self) -> list[NumaNode]:
        """All that are listed, with or without CPUs, and all that a part names."""
        named = {p.numa: NumaNode(number=p.numa) for p in self.parts if p.numa is not None}
        return [node for _, node in sorted((named | self._nodes).items())]

    @cached_property
    def cpu_nodes(self) -> list[NumaNode]:
        """The NUMA nodes, less those known to hold only memory."""
        return [node for node in self.numa_nodes if node.cpus != ()]

    @cached_property
    def sockets(self) -> dict[int, list[NumaNode]]:
        found: dict[int, list[NumaNode]] = {}
        for node in self.numa_nodes:
            if isinstance(node.socket, int):
                found.setdefault(node.socket, []).append(node)
        return dict(sorted(found.items()))

    def _place(self, address: str | None) -> _Place:
        if address not in self._places:
            at = address or ""
            bridges = self.pci.ancestors(at)
            rooted = (bridges[-1] if bridges else at) in self.pci.devices
            place = _Place(bridges, self.pci.switches(at), self.pci.host_bridge(at), rooted)
            self._places[address] = place
        return self._places[address]

    def path(self, a: Part, b: Part) -> PathClass | None:
        """Over PCIe, whatever NVLinks there are. None where the evidence does not tell."""
        if stated := self._stated.get((a.label, b.label)):
            return stated
        if a == b or (a.pci and b.pci and card_of(a.pci) == card_of(b.pci)):
            return PathClass.PIX
        here, there = self._place(a.pci), self._place(b.pci)
        if here.bridges and there.bridges and here.bridges[-1] == there.bridges[-1]:
            unshared = set(here.switches) ^ set(there.switches)
            return PathClass.PXB if unshared else PathClass.PIX
        numa_known = a.numa is not None and b.numa is not None
        if numa_known and a.numa != b.numa:
            return PathClass.SYS
        if here.host_bridge is None or there.host_bridge is None:
            return None
        # A hypervisor puts devices side by side wherever they really are.
        if not numa_known and not (here.bridges and there.bridges):
            return None
        if here.host_bridge == there.host_bridge:
            return PathClass.PHB if here.rooted and there.rooted else None
        one_node = len(self._nodes) > 0 and len(self.cpu_nodes) == 1
        return PathClass.NODE if numa_known or one_node else None

    def surroundings(self, parts: Sequence[Part]) -> Surroundings[PathClass | None]:
        return Surroundings(parts, self._ties_of, self.path)

    def _ties_of(self, part: Part) -> Seat:
        """All that `path` looks at. A matrix may state any pair's path, and so ties them all."""
        place = self._place(part.pci)
        ties = [part, part.pci and card_of(part.pci), *place.bridges[-1:], place.host_bridge]
        quarter = (part.numa, place.host_bridge is None, bool(place.bridges))
        return Seat(list(filter(None, [*ties, bool(self._stated)])), quarter)

    @cached_property
    def _around_nics(self) -> Surroundings[PathClass | None]:
        return self.surroundings(self.nics)

    def nearest_nics(self, gpu: Part) -> list[Part]:
        """All ties. Empty if there is no NIC, or the evidence does not tell."""
        if gpu not in self._nearest:
            paths, nics = self._around_nics.of(gpu), self.nics
            best = min(filter(None, paths), key=_RANKS.__getitem__, default=None)
            in_doubt = best is PathClass.SYS and any(nics[n].pci for n in paths.get(None, ()))
            ties = paths[best] if best and not in_doubt else ()
            self._nearest[gpu] = [nics[n] for n in sorted(ties)]
        return list(self._nearest[gpu])

    def nic_path(self, gpu: Part) -> PathClass | None:
        nearest = self.nearest_nics(gpu)
        return self.path(gpu, nearest[0]) if nearest else None

    def bridges_between(self, a: Part, b: Part) -> list[str]:
        """The ports that peer traffic crosses, from `a` to `b`.

        It turns round inside the nearest switch that they share, and so misses its upstream port.
        """
        up, down = self._place(a.pci).bridges, self._place(b.pci).bridges
        shared = set(up) & set(down)
        return [bridge for bridge in (*up, *reversed(down)) if bridge not in shared]

    def link_of(self, address: str) -> Link | None:
        """The link above a device or a switch's upstream port. None if it is not known."""
        if address not in self._links:
            device, part = self.pci.devices.get(address), self.part_at(address)
            port = self.pci.devices.get(device.parent or "") if device else None
            invented = self.snapshot.host.virtual is True  # A guest's bridges are made up.
            if port and (invented or port.whole_switch):
                port = None
            gpu = (self.readings(part) or Gpu()) if part and part.role is Role.GPU else None
            unreal = invented and device is not None and device.role is Role.BRIDGE
            link = None if unreal else pcie_link(address, device, port, gpu)
            if link and part and self.is_superchip(part):  # It is wired narrow by design.
                link = replace(link, possible_width=link.width, possible_generation=link.generation)
            self._links[address] = link
        return self._links[address]

    def links_between(self, a: Part, b: Part) -> list[Link]:
        """The known PCIe links that peer traffic crosses, from `a` to `b`."""
        if a.pci and b.pci and card_of(a.pci) == card_of(b.pci):
            return []
        addresses = [*self._climb(a, b), *reversed(self._climb(b, a))]
        return [link for address in addresses if (link := self.link_of(address))]

    def _climb(self, start: Part, other: Part) -> list[str]:
        if start.pci is None or self.is_superchip(start):
            return []  # A superchip's data goes over C2C, not over its token PCIe link.
        shared = self._place(other.pci).switches
        return [start.pci, *(s for s in self._place(start.pci).switches if s not in shared)]

    def narrowest(self, a: Part, b: Part) -> Link | None:
        """The slowest known link on the path; of equals, the one furthest below its best."""
        links = self.links_between(a, b)
        return min(links, key=lambda link: (link.gbs, -link.possible_gbs), default=None)

    def c2c_links(self, gpu: Part) -> tuple[C2cLink, ...]:
        readings = self.readings(gpu)
        return value_or(readings.c2c_links, ()) if readings else ()

    def is_superchip(self, gpu: Part) -> bool:
        return any(link.up is True for link in self.c2c_links(gpu))

    @cached_property
    def reaches(self) -> dict[Part, Reach]:
        """Where the NVLinks lead, for each GPU whose links were read."""
        cards = {card_of(gpu.pci): gpu for gpu in self.gpus if gpu.pci}
        managed = any(nic.manages_nvswitches for nic in value_or(self.snapshot.nics, ()))
        switched = managed or bool(self.nvswitches)
        found = (
            (p, nvlinks.reach_of(p, gpu, cards, switched)) for p, gpu in self._readings.items()
        )
        return {part: reach for part, reach in found if reach}

    @cached_property
    def nvlinks(self) -> Pairs | None:
        """Links between each linked pair of GPU indices, the lower first. None if untold."""
        wiring = self.snapshot.wiring
        if not isinstance(wiring, Missing):
            indices = {gpu.label: gpu.index for gpu in self.gpus if gpu.index is not None}
            if (stated := nvlinks.pairs_as_stated(wiring, indices)) is not None:
                return stated
        return nvlinks.pairs_from_links(self._reaches_by_index)

    @cached_property
    def nvlinks_down(self) -> Pairs:
        """Dead links between pairs of GPUs, as far as the evidence shows where they led."""
        all_read = len(self.reaches) == len(self.gpus)
        return nvlinks.pairs_down(self._reaches_by_index) if all_read else {}

    @cached_property
    def _reaches_by_index(self) -> dict[int, Reach]:
        return {gpu.index: reach for gpu, reach in self.reaches.items() if gpu.index is not None}
