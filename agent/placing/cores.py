"""Numbers a node's cores as hwloc does, which is how Slurm counts them."""

import re
from collections.abc import Iterable

from nodevet.agent.collectors.numa import cpus_in, cpus_of_node, node_numbers
from nodevet.agent.collectors.tree import Tree
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.topology.gres import Core

_CPUS = "sys/devices/system/cpu"
_Cpus = frozenset[int]


def read_cores(tree: Tree) -> Reading[tuple[Core, ...]]:
    """In logical order: a core's position is its `Core L#` in `lstopo -l`."""
    online = _Cpus(
        cpu
        for cpu in _numbered(tree, _CPUS, "cpu")
        if tree.text(f"{_CPUS}/cpu{cpu}/online") != "0" and tree.exists(_topology(cpu))
    )
    if not online:
        return Missing(Why.ABSENT, f"/{_CPUS} does not describe the cores")
    sockets = {cpu: tree.number(f"{_topology(cpu)}/physical_package_id") for cpu in online}
    nodes = [
        online.intersection(value_or(cpus_of_node(tree, node), ()))
        for node in value_or(node_numbers(tree), [])
    ]
    placed: dict[int, tuple[list[int], Core]] = {}
    for cpu in sorted(online):
        if cpu in placed:
            continue
        threads = _siblings(tree, cpu, "thread_siblings") & online
        if cpu not in threads or isinstance(sockets[cpu], Missing):
            return Missing(Why.ABSENT, f"sysfs does not give the core and socket of CPU {cpu}")
        # Some firmware numbers no sockets, and reads -1 on all of them.
        socket = _siblings(tree, cpu, "core_siblings") & online or _Cpus(
            other for other in online if sockets[other] == sockets[cpu]
        )
        caches = {level: cpus & online for level, cpus in _caches(tree, cpu).items()}
        between = (_siblings(tree, cpu, name) & online for name in ("die_cpus", "cluster_cpus"))
        groups = [socket, *nodes, *caches.values(), *between]
        core = Core(threads, socket=min(socket), l3=min(caches.get(3) or socket))
        placed.update(dict.fromkeys(threads, (_position(threads, groups), core)))
    return tuple(dict.fromkeys(core for _, core in sorted(placed.values(), key=lambda p: p[0])))


def _position(threads: _Cpus, groups: Iterable[_Cpus]) -> list[int]:
    """hwloc nests the groups that hold a core, and orders each level by its lowest CPU."""
    nested = sorted({threads, *(group for group in groups if threads <= group)}, key=len)
    return [min(group) for group in reversed(nested)]


def _topology(cpu: int) -> str:
    return f"{_CPUS}/cpu{cpu}/topology"


def _siblings(tree: Tree, cpu: int, name: str) -> _Cpus:
    return _cpus(tree, f"{_topology(cpu)}/{name}_list", f"{_topology(cpu)}/{name}")


def _caches(tree: Tree, cpu: int) -> dict[int, _Cpus]:
    folder = f"{_CPUS}/cpu{cpu}/cache"
    entries = (f"{folder}/index{number}" for number in _numbered(tree, folder, "index"))
    return {
        level: _cpus(tree, f"{entry}/shared_cpu_list", f"{entry}/shared_cpu_map")
        for entry in entries
        if (level := value_or(tree.number(f"{entry}/level"), 0)) > 1
    }


def _cpus(tree: Tree, as_list: str, as_mask: str) -> _Cpus:
    return _Cpus(value_or(cpus_in(tree, as_list, as_mask), ()))


def _numbered(tree: Tree, folder: str, prefix: str) -> list[int]:
    matches = (
        re.fullmatch(rf"{prefix}([0-9]+)", name) for name in value_or(tree.names(folder), [])
    )
    return [int(match[1]) for match in matches if match]
