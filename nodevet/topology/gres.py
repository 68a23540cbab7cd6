"""A node's GPUs as Slurm's gres.conf describes them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodevet.model.reading import Missing, Reading, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.topology.graph import Graph, Part
from nodevet.topology.parts import bus_order
from nodevet.topology.placement import UnfitError, listed_gpus
from nodevet.topology.placement_gpus import gpu_list


class Core(NamedTuple):
    """Its socket and its L3 cache are each known by their lowest CPU."""

    cpus: frozenset[int]
    socket: int
    l3: int


class GresGpu(NamedTuple):
    label: str
    file: str
    type: str
    cores: frozenset[int]  # Logical indexes of its socket's or its NUMA node's. Empty if unknown.
    socket_cores: frozenset[int]
    links: tuple[int, ...] | None  # To each GPU in bus order.
    direct_links: tuple[int, ...] | None  # As AutoDetect=nvml counts: none through an NVSwitch.


class GresNode(NamedTuple):
    gpus: tuple[GresGpu, ...]  # In bus order.
    cores: tuple[Core, ...]
    numa_cores: tuple[frozenset[int], ...]
    numa_as_socket: bool
    notes: tuple[str, ...]


def describe_node(
    snapshot: Snapshot, read_cores: Reading[tuple[Core, ...]], numa_as_socket: bool
) -> GresNode:
    graph = Graph(snapshot)
    parts = _whole_list(graph)
    cores = value_or(read_cores, ())
    numa_cores = {
        node.number: frozenset(n for n, core in enumerate(cores) if core.cpus & cpus)
        for node in value_or(snapshot.numa_nodes, ())
        if (cpus := set(value_or(node.cpus, ())))
    }
    everywhere = frozenset(range(len(cores)) if len(numa_cores) == 1 else ())
    gpus = []
    for part in parts:
        gpu = graph.readings(part)
        if gpu is None or isinstance(gpu.minor, Missing):
            message = f"{part.label} does not tell its device file"
            raise UnfitError(message, ["nodevet check says what is wrong with it"], unread=True)
        near = numa_cores.get(-1 if part.numa is None else part.numa, everywhere)
        sockets = {cores[n].socket for n in near}
        socket_cores = frozenset(n for n, core in enumerate(cores) if core.socket in sockets)
        gpus.append(
            GresGpu(
                part.label,
                f"/dev/nvidia{gpu.minor}",
                _type_of(value_or(gpu.name, "gpu")),
                near if numa_as_socket else socket_cores,
                socket_cores,
                *_links(graph, part, parts),
            )
        )
    notes = (*_unknowns(gpus, read_cores), *_cautions(graph, parts))
    return GresNode(tuple(gpus), cores, tuple(numa_cores.values()), numa_as_socket, notes)


def _unknowns(gpus: Sequence[GresGpu], cores: Reading[tuple[Core, ...]]) -> Iterator[str]:
    if isinstance(cores, Missing):
        yield f"Cores is not known: {cores.detail}"
    elif adrift := [gpu.label for gpu in gpus if not gpu.cores]:
        yield f"Cores is not known: the firmware gives no NUMA node for {gpu_list(adrift)}"
    if any(gpu.links is None for gpu in gpus):
        yield "Links is not known: the driver does not say where the NVLinks lead"


def _cautions(graph: Graph, parts: Sequence[Part]) -> Iterator[str]:
    """Where the hardware, rather than the file, may be what is wrong."""
    if unlisted := [part.label for part in graph.gpus if part not in parts]:
        yield f"the driver does not list {', '.join(unlisted)}; see nodevet check"
    if down := [part.label for part, reach in graph.reaches.items() if reach.down and reach.up]:
        yield f"Links leaves out the NVLinks of {gpu_list(down)} that are down; see nodevet check"
    if split := [gpu.label for gpu in listed_gpus(graph.snapshot) if gpu.mig_enabled is True]:
        yield f"MIG is on for {gpu_list(split)}; only AutoDetect=nvml lists the instances"


def _whole_list(graph: Graph) -> list[Part]:
    listed_gpus(graph.snapshot)
    if "gpus" not in graph.snapshot.complete:
        advice = ["run this on the host, outside any container or job"]
        raise UnfitError("only some of the node's GPUs may be in view", advice, unread=True)
    parts = (part for part in graph.gpus if graph.readings(part))
    return sorted(parts, key=lambda part: bus_order(part.pci or ""))


def _type_of(name: str) -> str:
    """As AutoDetect spells it, less whatever would end a value in Slurm's files."""
    return "".join(c if c.isascii() and (c.isalnum() or c in "-.") else "_" for c in name.lower())


def _links(
    graph: Graph, gpu: Part, parts: Sequence[Part]
) -> tuple[tuple[int, ...], tuple[int, ...]] | tuple[None, None]:
    pairs = graph.nvlinks
    if pairs is None or any(part not in graph.reaches for part in parts):
        return None, None
    own, others = gpu.index or 0, [part.index or 0 for part in parts]
    direct = graph.reaches[gpu].gpus
    return (
        tuple(-1 if n == own else pairs.get((min(n, own), max(n, own)), 0) for n in others),
        tuple(-1 if n == own else direct.get(n, 0) for n in others),
    )
