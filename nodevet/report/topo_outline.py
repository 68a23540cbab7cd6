"""Arranges a graph as the tree that is drawn, and hangs each finding on its part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from nodevet.model.cpus import format_list
from nodevet.model.findings import Finding
from nodevet.model.host import NumaNode
from nodevet.model.pci import Role, card_of
from nodevet.topology.graph import Graph, Link, Part, PathClass
from nodevet.topology.parts import bus_order, unlisted_nics

_DEEPEST_SWITCH = 8
_WHOLE_NODE = ("host", "node")  # Such a finding may give one device as its example.
_GROUPS = (
    (PathClass.PHB, "one host bridge (PHB)"),
    (PathClass.PXB, "switches (PXB)"),
    (PathClass.PIX, "switch (PIX)"),
)


class Kind(Enum):
    NODE = "node"
    SOCKET = "socket"
    NUMA = "numa"
    ROOT_PORT = "root port"
    SWITCH = "switch"
    PART = "part"


@dataclass(eq=False)
class Branch:
    kind: Kind
    title: str
    detail: str = ""
    address: str | None = None
    link: Link | None = None  # The one above it.
    part: Part | None = None
    children: list["Branch"] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def walk(self) -> Iterator["Branch"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def add(self, child: "Branch") -> "Branch":
        self.children.append(child)
        return child


def outline(graph: Graph, findings: Sequence[Finding]) -> Branch:
    """The root stands for the whole node, and holds the findings that have no other place."""
    builder = _Builder(graph)
    unlisted = unlisted_nics(graph.snapshot, graph.pci)
    parts = [*graph.parts, *(nic for nic in unlisted if graph.part(nic.label) is None)]
    on_bus = [part for part in parts if part.pci in graph.pci.devices]
    for part in sorted(on_bus, key=lambda part: bus_order(part.pci or "")):
        builder.attach(part)
    builder.attach_by_paths([part for part in parts if part.pci not in graph.pci.devices])
    for finding in findings:
        builder.place_of(finding).findings.append(finding)
    return builder.root


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self.root = Branch(Kind.NODE, "")
        self._graph = graph
        self._by_address: dict[str, Branch] = {}
        self._by_name: dict[str, Branch] = {}
        self._homes: dict[int | None, Branch] = {}
        for socket, nodes in graph.sockets.items():
            branch = self.root.add(Branch(Kind.SOCKET, f"socket {socket}"))
            self._by_name[branch.title] = branch
            for node in nodes:
                self._add_numa(branch, node)
        used = {part.numa for part in graph.parts}
        apart = [node for node in graph.numa_nodes if node.number not in self._homes]
        bare = [node for node in apart if node.cpus == () and node.number not in used]
        for node in apart:
            if node not in bare:
                self._add_numa(self.root, node)
        self._add_memory_only(bare)
        if len(graph.cpu_nodes) == 1 and isinstance(graph.cpu_nodes[0].cpus, tuple):
            # Firmware names no node for a device where there is only one.
            self._homes[None] = self._homes[graph.cpu_nodes[0].number]

    def _add_numa(self, above: Branch, node: NumaNode) -> None:
        facts = []
        if isinstance(node.cpus, tuple):
            facts.append(f"CPUs {cpu_list(node.cpus)}" if node.cpus else "no CPUs")
        if isinstance(node.memory_bytes, int):
            facts.append(_size(node.memory_bytes))
        branch = above.add(Branch(Kind.NUMA, f"NUMA {node.number}", ", ".join(facts)))
        self._homes[node.number] = branch
        self._by_name |= dict.fromkeys((branch.title, f"NUMA node {node.number}"), branch)

    def _add_memory_only(self, nodes: list[NumaNode]) -> None:
        """A superchip has eight such nodes, so they share a line."""
        if nodes:
            sizes = [node.memory_bytes for node in nodes if isinstance(node.memory_bytes, int)]
            total = f", {_size(sum(sizes))}" if len(sizes) == len(nodes) else ""
            title = f"NUMA {format_list(node.number for node in nodes)}"
            self.root.add(Branch(Kind.NUMA, title, f"no CPUs{total}"))

    def _home(self, numa: int | None) -> Branch:
        if numa not in self._homes:
            title = "NUMA unknown" if numa is None else f"NUMA {numa}"
            self._homes[numa] = self.root.add(Branch(Kind.NUMA, title))
        return self._homes[numa]

    def attach(self, part: Part) -> Branch:
        address, tree = part.pci or "", self._graph.pci
        bridges, switches = tree.ancestors(address), tree.switches(address)
        shown = [*switches[:_DEEPEST_SWITCH], *(b for b in bridges[-1:] if b not in switches)]
        above = None
        for bridge in reversed(shown):
            # Inputs that disagree can give a device a bridge's address. Nothing hangs from it.
            holder = self._by_address.get(bridge)
            if holder is None or (holder.part and holder.part.role is not Role.BRIDGE):
                branch = self._bridge(bridge, bridge in switches)
                self._by_address[bridge] = (above or self._home(part.numa)).add(branch)
            above = self._by_address[bridge]
        leaf = (above or self._home(part.numa)).add(self._leaf(part))
        # A downstream port is not drawn, so what hangs from it answers for it.
        below = leaf
        for bridge in bridges:
            below = self._by_address.setdefault(bridge, below)
        return leaf

    def _bridge(self, address: str, is_switch: bool) -> Branch:
        if is_switch:
            return Branch(Kind.SWITCH, "switch", "", address, self._graph.link_of(address))
        title = "root port" if address in self._graph.pci.devices else "port"
        return Branch(Kind.ROOT_PORT, title, "", address)

    def _leaf(self, part: Part) -> Branch:
        title = part.label.removesuffix(f" {part.pci}")
        link = self._graph.link_of(part.pci) if part.pci and part.role is not Role.BRIDGE else None
        leaf = Branch(Kind.PART, title, "", part.pci, link, part)
        self._by_name[part.label] = leaf
        if part.pci:
            self._by_address.setdefault(part.pci, leaf)
            if part.role is Role.GPU:  # Its audio function is the same part.
                self._by_address.setdefault(card_of(part.pci), leaf)
        return leaf

    def attach_by_paths(self, parts: list[Part]) -> None:
        """With no bus to go by, parts that a matrix puts close together are drawn together."""
        by_numa: dict[int | None, list[Part]] = {}
        for part in parts:
            if switch := self._switch_beside(part):
                switch.add(self._leaf(part))
            else:
                by_numa.setdefault(part.numa, []).append(part)
        for numa, members in by_numa.items():
            self._home(numa).children += self._grouped(members, 0)

    def _switch_beside(self, part: Part) -> Branch | None:
        """A matrix names a NIC, and a listing of the bus shows the switch of the GPU beside it."""
        for path, position in ((PathClass.PIX, 0), (PathClass.PXB, -1)):
            for gpu in self._graph.gpus:
                switches = self._graph.pci.switches(gpu.pci or "")
                if switches and self._graph.path(gpu, part) is path:
                    return self._by_address[switches[position]]
        return None

    def _grouped(self, parts: list[Part], level: int) -> list[Branch]:
        has_gpu = any(part.role is Role.GPU for part in parts)
        if level == len(_GROUPS) or not has_gpu:
            return [self._leaf(part) for part in parts]
        path, title = _GROUPS[level]
        branches = []
        for group in self._clusters(parts, path):
            inner = self._grouped(group, level + 1)
            if len(inner) > 1 and any(part.role is Role.GPU for part in group):
                kind = Kind.ROOT_PORT if path is PathClass.PHB else Kind.SWITCH
                inner = [Branch(kind, title, children=inner)]
            branches += inner
        return branches

    def _clusters(self, parts: list[Part], limit: PathClass) -> Iterator[list[Part]]:
        left = list(parts)
        while left:
            group = [left.pop(0)]
            for member in group:
                paths = [(other, self._graph.path(member, other)) for other in left]
                group += [other for other, path in paths if path and path.rank <= limit.rank]
                left = [other for other, path in paths if not path or path.rank > limit.rank]
            yield sorted(group, key=parts.index)

    def place_of(self, finding: Finding) -> Branch:
        name, address = finding.subject.device, finding.subject.pci or ""
        if name in _WHOLE_NODE:
            return self.root
        named = self._by_name.get(name) or self._by_name.get(name.rpartition(":")[0])
        if named and (not address or named.address in (None, address)):
            return named
        if found := self._by_address.get(address) or self._by_address.get(card_of(address)):
            return found
        if device := self._graph.pci.devices.get(address):
            numa = self._graph.pci.numa_node(address)
            in_use = any(other.parent == address for other in self._graph.pci.devices.values())
            kind = "empty port" if device.role is Role.BRIDGE and not in_use else device.role.value
            return self.attach(Part(f"{kind} {address}", device.role, None, address, numa))
        return self.root


def cpu_list(cpus: tuple[int, ...]) -> str:
    """Where firmware deals CPUs out to the sockets in turn, the kernel's spelling fills a page."""
    runs = format_list(cpus).split(",")
    return ",".join(runs if len(runs) <= 5 else [*runs[:3], "...", runs[-1]])


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:.0f} GiB" if size_bytes >= 2**30 else f"{size_bytes >> 20} MiB"
