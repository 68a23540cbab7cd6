"""The CPUs and memory nearest to some GPUs, within what the process may use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodevet.model.host import NumaNode
from nodevet.model.reading import value_or
from nodevet.topology.placement_gpus import gpu_list


class Cpuset(NamedTuple):
    """None sets no limit."""

    cpus: frozenset[int] | None = None
    memory_nodes: frozenset[int] | None = None


class Binding(NamedTuple):
    """What is empty is left as it was."""

    cpus: tuple[int, ...] = ()
    memory_nodes: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


class Numa:
    def __init__(self, nodes: Sequence[NumaNode], cpuset: Cpuset) -> None:
        # A node with no CPUs is a GPU's or a CXL device's memory, and no place for a heap.
        self._nodes = {node.number: node for node in nodes if value_or(node.cpus, ())}
        self._cpuset = cpuset

    def home(self, number: int | None) -> int | None:
        """The node with CPUs that a device's NUMA number stands for."""
        if number in self._nodes:
            return number
        return next(iter(self._nodes)) if len(self._nodes) == 1 else None

    def socket(self, home: int | None) -> int | None:
        return None if home is None else value_or(self._nodes[home].socket, None)

    def allowed_cpus(self, home: int) -> set[int]:
        cpus = set(value_or(self._nodes[home].cpus, ()))
        return cpus if self._cpuset.cpus is None else cpus & self._cpuset.cpus

    def bind(self, homes: Mapping[str, int | None]) -> Binding:
        """`homes` has each GPU's home node, by the GPU's label."""
        if unknown := [label for label, home in homes.items() if home is None]:
            cause = f"the NUMA node of {gpu_list(unknown)} is not known"
            return Binding(notes=(f"{cause}, so CPUs and memory are not bound",))
        near = sorted({home for home in homes.values() if home is not None})
        notes: list[str] = []
        used: set[int] = set()
        for home in near:
            found = self._itself_or_socket(home, [n for n in self._nodes if self.allowed_cpus(n)])
            cause = f"this process may use no CPU of NUMA node {home}"
            if not found:
                # Memory beside the GPU would be remote for every CPU that we do have.
                return Binding(notes=(f"{cause}, so CPUs and memory are not bound",))
            if home not in found:
                notes.append(f"{cause}, so it gets others on that socket")
            used.update(found)
        cpus = tuple(sorted(cpu for node in used for cpu in self.allowed_cpus(node)))
        memory: set[int] = set()
        for home in sorted(used):
            found = self._itself_or_socket(home, [n for n in self._nodes if self._has_memory(n)])
            cause = f"NUMA node {home} has no memory that this process may use"
            if not found:
                return Binding(cpus, notes=(*notes, f"{cause}, so memory is not bound"))
            if home not in found:
                notes.append(f"{cause}, so it gets other memory on that socket")
            memory.update(found)
        return Binding(cpus, tuple(sorted(memory)), tuple(notes))

    def _has_memory(self, number: int) -> bool:
        allowed = self._cpuset.memory_nodes
        return self._nodes[number].memory_bytes != 0 and (allowed is None or number in allowed)

    def _itself_or_socket(self, home: int, usable: list[int]) -> list[int]:
        if home in usable:
            return [home]
        socket = self.socket(home)
        return [node for node in usable if socket is not None and self.socket(node) == socket]
