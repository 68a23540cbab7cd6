"""A node's wiring as the JSON of the command-line contract."""

from typing import Any

import msgspec

from nodevet.model.cpus import format_list
from nodevet.model.findings import Report
from nodevet.model.host import NumaNode
from nodevet.model.reading import value_or
from nodevet.report.as_json import SCHEMA, report_document
from nodevet.report.topo_matrix import path_name
from nodevet.topology.graph import Graph, Link, Part

Document = dict[str, Any]


def topology_document(graph: Graph, report: Report) -> Document:
    pairs = graph.nvlinks
    addresses = [part.pci for part in graph.parts if part.pci]
    switches = dict.fromkeys(port for each in addresses for port in graph.pci.switches(each))
    links = (graph.link_of(address) for address in dict.fromkeys((*addresses, *switches)))
    return {
        "schema": SCHEMA,
        "host": report.host,
        "simulated": report.simulated,
        "gpus": [_gpu(graph, gpu) for gpu in graph.gpus],
        "nics": [_named(graph, nic) for nic in graph.nics],
        "nvlinks": None if pairs is None else {f"{a}-{b}": n for (a, b), n in pairs.items()},
        "drives": [_named(graph, drive) for drive in graph.drives],
        "nvswitches": [_part(graph, switch) for switch in graph.nvswitches],
        "numa_nodes": [_numa(node) for node in graph.numa_nodes] or None,
        "links": [_link(link) for link in links if link],
        "paths": [
            _path(graph, gpu, other)
            for position, gpu in enumerate(graph.gpus)
            for other in (*graph.gpus[position + 1 :], *graph.nics, *graph.drives)
        ],
        "verdict": report.verdict.value,
        "findings": report_document(report)["findings"],
    }


def _name(part: Part) -> str | None:
    return None if part.label == f"{part.role.value} {part.pci}" else part.label


def _part(graph: Graph, part: Part) -> Document:
    on_bus = part.pci in graph.pci.devices
    return {
        "pci": part.pci,
        "numa": part.numa,
        "socket": part.socket,
        "label": part.label,
        "bridges": graph.pci.ancestors(part.pci) if part.pci and on_bus else None,
    }


def _named(graph: Graph, part: Part) -> Document:
    return {"name": _name(part), **_part(graph, part)}


def _gpu(graph: Graph, gpu: Part) -> Document:
    nearest, path = graph.nearest_nics(gpu), graph.nic_path(gpu)
    told = bool(nearest) or (not graph.nics and "nics" in graph.snapshot.complete)
    names, addresses = [_name(nic) for nic in nearest], [nic.pci for nic in nearest]
    c2c = graph.c2c_links(gpu)
    return {
        "index": gpu.index,
        **_part(graph, gpu),
        "nearest_nics": names if told and all(names) else None,
        "nearest_nics_pci": addresses if told and all(addresses) else None,
        "nic_path": path.value if path else None,
        "nvlink": msgspec.to_builtins(graph.reaches.get(gpu), str_keys=True),
        "c2c_links_up": sum(link.up is True for link in c2c) if c2c else None,
    }


def _numa(node: NumaNode) -> Document:
    return {
        "number": node.number,
        "socket": value_or(node.socket, None),
        "cpus": format_list(node.cpus) if isinstance(node.cpus, tuple) else None,
        "memory_bytes": value_or(node.memory_bytes, None),
    }


def _link(link: Link) -> Document:
    return {**msgspec.structs.asdict(link), "gbs": link.gbs, "possible_gbs": link.possible_gbs}


def _path(graph: Graph, a: Part, b: Part) -> Document:
    pcie, hop = graph.path(a, b), graph.narrowest(a, b)
    return {
        "from": a.label,
        "to": b.label,
        "path": path_name(graph, a, b),
        "pcie": pcie.value if pcie else None,
        "narrowest": hop.address if hop else None,
        "gbs": hop.gbs if hop else None,
    }
