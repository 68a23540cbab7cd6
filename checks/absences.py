"""Names a part that is not there, from the gap that it leaves."""

import re
from bisect import bisect_right
from collections import Counter

from nodevet.checks.node import Node
from nodevet.checks.phrases import listed
from nodevet.model.findings import Subject
from nodevet.model.pci import PciDevice, Role, card_of
from nodevet.model.reading import value_or

_NODE = Subject("node")


def cards_by_switch(node: Node, devices: list[PciDevice]) -> Counter[str | None]:
    cards = {card_of(device.address): device.address for device in devices}
    return Counter(node.pci.outermost_switch(address) for address in cards.values())


def rdma_adapters(node: Node) -> list[PciDevice]:
    addresses = {part.pci for part in node.graph.nics}
    known = {(d.vendor, d.device) for a, d in node.pci.devices.items() if a in addresses}
    managers = {nic.pci for nic in value_or(node.snapshot.nics, ()) if nic.manages_nvswitches}
    # One whose driver failed has no RDMA device, but is not missing from the bus.
    found = (d for d in node.pci.with_role(Role.NIC) if (d.vendor, d.device) in known)
    return [device for device in found if device.address not in managers]


def _empty_port(node: Node, switch: str | None) -> str | None:
    """The switch's one port with nothing on it. Real switches often have several."""
    parents = {device.parent for device in node.pci.devices.values()}
    bridges = (d.address for d in node.pci.with_role(Role.BRIDGE) if d.address not in parents)
    empty = [address for address in bridges if switch in node.pci.ancestors(address)]
    return empty[0] if len(empty) == 1 else None


def _on_switch(node: Node, switch: str | None, role: Role) -> list[str]:
    parts = (p for p in node.graph.parts if p.role is role and p.pci)
    return [p.label for p in parts if node.pci.outermost_switch(p.pci or "") == switch]


def missing_gpu(node: Node, expected: int, found: int) -> Subject:
    gpus = cards_by_switch(node, node.pci.with_role(Role.GPU))
    switches = {*gpus, *cards_by_switch(node, rdma_adapters(node))} - {None}
    short = [switch for switch in switches if gpus[switch] < max(gpus.values(), default=0)]
    switch = short[0] if len(short) == 1 else None
    port = _empty_port(node, switch) if switch else None
    place = f"on PCIe switch {switch}" if switch else ""
    if beside := _on_switch(node, switch, Role.NIC) if switch else []:
        place += f", beside {listed(beside)}"
    modules = {value_or(gpu.module_id, 0) for gpu in node.all_gpus}
    if found and len(modules) == found and modules <= set(range(1, expected + 1)):
        absent = sorted(set(range(1, expected + 1)) - modules)
        # Numbers that simply count the cards fitted say nothing about one that is not.
        if len(absent) <= 2 and (model := node.model(node.all_gpus[0])) and model.form != "card":
            return Subject(f"GPU module {listed(absent)}", port, place)
    if place:
        return Subject(f"GPU {place}", port)
    cards = node.pci.with_role(Role.GPU)
    numa = _short_numa_node(node, cards) if expected - found == 1 else None
    return _NODE if numa is None else Subject(f"GPU on NUMA node {numa}")


def _short_numa_node(node: Node, devices: list[PciDevice]) -> int | None:
    """The one that has one card fewer than all the others that have any."""
    homes = {card_of(device.address): node.pci.numa_node(device.address) for device in devices}
    counts = Counter(homes.values())
    if None in counts or len(counts) < 2:
        return None
    (short, fewest), *others = reversed(counts.most_common())
    return short if all(count == fewest + 1 for _, count in others) else None


def _gap_in_names(node: Node) -> str | None:
    """In a guest, where no virtual function takes a number and goes unlisted."""
    series: dict[str, set[int]] = {}
    for nic in value_or(node.snapshot.nics, ()) if node.host.virtual is True else ():
        if match := re.fullmatch(r"(mlx5_[a-z]*)([0-9]{1,3})", nic.name):
            series.setdefault(match[1], set()).add(int(match[2]))
    gaps = [
        f"{prefix}{number}"
        for prefix, numbers in series.items()
        for number in range(max(numbers))
        if number not in numbers
    ]
    return gaps[0] if len(gaps) == 1 else None


def rail_adapters(node: Node) -> list[PciDevice]:
    """Those of the kind that is on the most GPU switches, wherever they sit."""
    gpus = cards_by_switch(node, node.pci.with_role(Role.GPU)).keys() - {None}
    kinds: dict[object, list[PciDevice]] = {}
    for device in rdma_adapters(node):
        kind = (device.vendor, value_or(device.device, device.name), device.class_code)
        kinds.setdefault(kind, []).append(device)

    def reach(devices: list[PciDevice]) -> tuple[int, int]:
        cards = cards_by_switch(node, devices)
        return len(cards.keys() & gpus), cards.total()

    return max(kinds.values(), key=reach, default=[])


def switches_short_of_adapters(node: Node) -> list[str]:
    """GPU switches with fewer rail adapters than most of the switches have."""
    adapters = cards_by_switch(node, rail_adapters(node))
    switches = sorted(filter(None, cards_by_switch(node, node.pci.with_role(Role.GPU))))
    counts = sorted(adapters[switch] for switch in switches)
    ahead = {s: len(counts) - bisect_right(counts, adapters[s]) for s in switches}
    return [switch for switch in switches if ahead[switch] * 2 > len(switches)]


def adapter_on(node: Node, switch: str) -> Subject:
    gpus = _on_switch(node, switch, Role.GPU)
    graph = node.graph
    # Behind nested switches, the GPUs that lost their adapter are those now furthest from one.
    ranks = {
        g.label: path.rank for g in graph.gpus if g.label in gpus and (path := graph.nic_path(g))
    }
    furthest = [label for label, rank in ranks.items() if rank == max(ranks.values())]
    name = f"adapter beside {listed(furthest or gpus)}"
    return Subject(name, _empty_port(node, switch), f"on PCIe switch {switch}")


def missing_adapter(node: Node) -> Subject:
    short = switches_short_of_adapters(node)
    if len(short) == 1:
        return adapter_on(node, short[0])
    if name := _gap_in_names(node):
        return Subject(name, None, "the name that its siblings' numbers skip")
    adapters = rail_adapters(node)
    too_few = cards_by_switch(node, adapters).total() < len(node.gpus_on_bus)
    numa = _short_numa_node(node, adapters) if too_few else None
    return _NODE if numa is None else Subject(f"adapter on NUMA node {numa}")


def missing_nvswitch(node: Node) -> Subject:
    """A link that is down gives no far end, so the switch is named by the links that it took."""
    down = [
        {link.index for link in value_or(gpu.nvlinks, ()) if not link.is_up}
        for gpu in node.all_gpus
    ]
    links = sorted(set.intersection(*filter(None, down))) if any(down) else []
    return Subject(
        "NVSwitch", None, f"the one at the end of NVLinks {listed(links)}" if links else ""
    )
