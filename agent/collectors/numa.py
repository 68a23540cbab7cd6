"""Reads /sys/devices/system/node."""

import re
from collections.abc import Iterator

from nodevet.agent.collectors.tree import Tree, unexpected
from nodevet.model.cpus import parse_list, parse_mask
from nodevet.model.host import NumaNode
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

NODES = "sys/devices/system/node"


def read_numa(tree: Tree) -> Iterator[Reading[tuple[NumaNode, ...]]]:
    numbers = node_numbers(tree)
    yield numbers if isinstance(numbers, Missing) else tuple(_node(tree, n) for n in numbers)


def node_numbers(tree: Tree) -> Reading[list[int]]:
    names = tree.names(NODES)
    if isinstance(names, Missing):
        return names
    return [int(name[4:]) for name in names if re.fullmatch("node[0-9]{1,5}", name)]


def cpus_in(tree: Tree, list_path: str, mask_path: str) -> Reading[tuple[int, ...]]:
    """Older kernels and trimmed copies have only the mask."""
    for path, parse in ((list_path, parse_list), (mask_path, parse_mask)):
        text = tree.text(path)
        if isinstance(text, str):
            cpus = parse(text)
            return unexpected(path, text) if cpus is None else cpus
        reason = text
    return reason


def cpus_of_node(tree: Tree, number: int) -> Reading[tuple[int, ...]]:
    """Those online: some kernels list the others too."""
    cpus = cpus_in(tree, f"{NODES}/node{number}/cpulist", f"{NODES}/node{number}/cpumap")
    online = set(parse_list(value_or(tree.text("sys/devices/system/cpu/online"), "")) or ())
    return (
        tuple(cpu for cpu in cpus if cpu in online) if online and isinstance(cpus, tuple) else cpus
    )


def _node(tree: Tree, number: int) -> NumaNode:
    cpus = cpus_of_node(tree, number)
    memory = tree.text(f"{NODES}/node{number}/meminfo")
    total = re.search(r"MemTotal: +([0-9]{1,15}) kB", value_or(memory, ""))
    return NumaNode(
        source="sysfs",
        number=number,
        cpus=cpus,
        memory_bytes=int(total[1]) << 10 if total else UNTOLD,
        socket=_socket(tree, value_or(cpus, ())),
    )


def _socket(tree: Tree, cpus: tuple[int, ...]) -> Reading[int]:
    """Interleaved memory makes one node of all sockets, whose CPUs come in blocks or in turn."""
    package = "sys/devices/system/cpu/cpu{}/topology/physical_package_id"
    ids = [tree.number(package.format(cpu)) for cpu in dict.fromkeys((*cpus[:2], *cpus[-1:]))]
    if len({each for each in ids if isinstance(each, int)}) > 1:
        return Missing(Why.UNSUPPORTED, "the NUMA node spans several sockets")
    return UNTOLD if not ids or ids[0] == -1 else ids[0]
