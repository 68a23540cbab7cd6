"""The phrases that the tree, the matrix and the diagram share."""

import os
from collections import Counter
from itertools import combinations

from nodevet.model.findings import Finding, Report
from nodevet.model.pci import Role
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, value_or
from nodevet.report.page import name_range
from nodevet.report.topo_outline import Branch
from nodevet.topology.graph import Graph, Link, Part

_LARGEST_MESH = 4  # More GPUs than this can all reach each other only through switches.


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def heading(report: Report) -> str:
    names = list(dict.fromkeys(os.path.basename(each.name) for each in report.inputs))
    name = report.host or (names[0] if len(names) == 1 else "") or "this evidence"
    return name + (" (simulated)" if report.simulated else "")


def census(graph: Graph, report: Report) -> str:
    models = {_plain(name): count for name, count in report.inventory.gpu_models.items()}
    named = ", ".join(m if len(models) == 1 else f"{n} x {m}" for m, n in models.items())
    others = ((graph.nics, "NIC"), (graph.drives, "drive"), (graph.nvswitches, "NVSwitch"))
    gpus = counted(len(graph.gpus), "GPU") + (f" ({named})" if named else "")
    looked = graph.gpus or {"gpus", "pci"} & graph.snapshot.complete
    counts = [counted(len(parts), noun) for parts, noun in others if parts]
    return ", ".join([gpus, *counts] if looked else counts) or "no devices in the evidence"


def model_of(graph: Graph, gpu: Part) -> str:
    sources = (graph.readings(gpu), graph.pci.devices.get(gpu.pci or ""))
    name = next((each.name for each in sources if each and isinstance(each.name, str)), "")
    return _plain(name)


def _plain(model: str) -> str:
    return model.removeprefix("NVIDIA ").removeprefix("Corporation ")


def state_of(graph: Graph, part: Part) -> str:
    """A NIC's port rates, or why a GPU gives no readings."""
    if part.role is Role.GPU:
        gpu = graph.readings(part)
        if gpu is None:
            return "" if isinstance(graph.snapshot.gpus, Missing) else "bus only"
        return "" if gpu.trouble is None else gpu.trouble.why.value
    nics = (nic for nic in value_or(graph.snapshot.nics, ()) if nic.name == part.label)
    states = []
    for port in (port for nic in nics for port in nic.ports):
        if isinstance(port.state, PortState) and port.state is not PortState.ACTIVE:
            states.append(port.state.value.lower())
        elif rate := value_or(port.rate_gbps, 0):
            states.append(f"{rate:g} Gb/s")
    return ", ".join(states)


def gbs(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def bandwidth(link: Link) -> str:
    short = f" of {gbs(link.possible_gbs)}" if link.gbs < link.possible_gbs else ""
    return f"{gbs(link.gbs)}{short} GB/s"


def lanes(link: Link) -> str:
    return f"Gen{link.generation}{'*' if link.idle else ''} x{link.width}"


def mark(finding: Finding, branch: Branch) -> str:
    """Names the finding's subject unless it is the very thing that it is drawn on."""
    name, address = finding.subject.device, branch.address
    itself = name == branch.title or (address and name.endswith(address))
    return finding.summary if itself else f"{name}: {finding.summary}"


def fabric_links(graph: Graph) -> dict[Part, int]:
    """Each GPU's links into a switched fabric. Empty where GPUs are linked directly."""
    if any(reach.switches for reach in graph.reaches.values()):
        return {gpu: reach.switches for gpu, reach in graph.reaches.items()}
    pairs, most = graph.nvlinks or {}, Counter[int]()
    for pair, count in pairs.items():
        for index in pair:
            most[index] = max(most[index], count)
    everyone = all(
        pairs.get((a, b)) == min(most[a], most[b]) for a, b in combinations(sorted(most), 2)
    )
    if len(most) <= _LARGEST_MESH or not everyone:
        return {}
    return {gpu: most[gpu.index] for gpu in graph.gpus if gpu.index is not None}


def nvlink_lines(graph: Graph) -> list[str]:
    fabric = fabric_links(graph)
    return _by_phrase({gpu: _nvlinks(graph, gpu, fabric) for gpu in graph.gpus})


def _nvlinks(graph: Graph, gpu: Part, fabric: dict[Part, int]) -> str:
    reach, ends = graph.reaches.get(gpu), []
    placed = 0
    if gpu in fabric:
        ends.append(f"{counted(fabric[gpu], 'link')} to NVSwitches")
    elif not fabric:
        pairs = (graph.nvlinks or {}).items()
        peers = {
            a + b - gpu.index: n
            for (a, b), n in pairs
            if gpu.index in (a, b) and gpu.index is not None
        }
        for count in sorted(set(peers.values()), reverse=True):
            names = (f"GPU {peer}" for peer in peers if peers[peer] == count)
            ends.append(f"NV{count} to {name_range(names, 16)}")
        for (a, b), lost in graph.nvlinks_down.items():
            if gpu.index is not None and gpu.index in (a, b):
                ends.append(f"{counted(lost, 'link')} DOWN to GPU {a + b - gpu.index}")
                placed += lost
    if reach:
        others = {
            "to the CPU": reach.cpu,
            "to devices not shown": reach.elsewhere,
            "up, far end not known": reach.untold,
            "DOWN": max(reach.down - placed, 0) if reach.up or graph.nvlinks else 0,
        }
        ends += [f"{counted(count, 'link')} {where}" for where, count in others.items() if count]
        if reach.gbs:
            ends.append(f"{gbs(reach.gbs)} GB/s")
    return "; ".join(ends)


def c2c_of(graph: Graph, gpu: Part) -> str:
    links = graph.c2c_links(gpu)
    up = [link for link in links if link.up is True]
    if not up:
        return ""
    speeds = [value_or(link.speed_mbps, 0) for link in up]
    count = counted(len(links), "link")
    total = f", {gbs(sum(speeds) / 1000)} GB/s" if all(speeds) else ""
    return (count if len(up) == len(links) else f"{len(up)} of {count}") + total


def c2c_lines(graph: Graph) -> list[str]:
    return _by_phrase({gpu: c2c_of(graph, gpu) for gpu in graph.gpus})


def _by_phrase(phrases: dict[Part, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for gpu, phrase in phrases.items():
        if phrase:
            groups.setdefault(phrase, []).append(gpu.label)
    return [f"{name_range(labels, 16)}: {phrase}" for phrase, labels in groups.items()]
