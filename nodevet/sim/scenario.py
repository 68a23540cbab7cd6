"""The scenario format: a healthy node, and changes that happen to it."""

import math
import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.rules.user_toml import convert_table, read_toml, require_known, require_table

SCENARIO_VERSION = 1
_FOLDER = os.path.join(os.path.dirname(__file__), "scenarios")
_Count = Annotated[int, Meta(ge=0, le=64)]
_Seconds = Annotated[float, Meta(ge=-1e7, le=1e7)]


class NodeSpec(Struct, frozen=True, kw_only=True):
    hostname: str = "sim-node"
    vendor: str = "Simulated"
    product: str = "Simulated server"
    virtual: bool = False  # A guest sees a flat PCI bus with no NUMA nodes.
    sockets: Annotated[int, Meta(ge=1, le=8)] = 2
    cpus_per_socket: Annotated[int, Meta(ge=1, le=512)] = 16
    numa_per_socket: Annotated[int, Meta(ge=1, le=8)] = 1
    driver: str = "570.86.15"

    gpus: _Count
    gpu_name: str
    gpu_id: int
    architecture: str
    memory_gib: int
    power_w: int
    ecc: bool = True
    pcie_generation: int
    pcie_width: int = 16
    gpus_per_switch: int = 1  # 0 puts every device on a root port of its own.
    nested_switches: int = 0  # If set, this many switches share an outer one.

    nvlinks: _Count = 0  # On each GPU.
    nvlink_mbps: int = 25000
    wiring: Literal["none", "switch", "mesh", "cube-mesh", "pairs"] = "none"
    nvswitches: _Count = 0  # Those on the PCI bus.
    nvswitch_id: int = 0
    c2c_links: _Count = 0

    nics: _Count = 0  # Spread evenly beside the GPUs.
    far_nics: _Count = 0  # On root ports of their own, and not cabled.
    nic_functions: Annotated[int, Meta(ge=1, le=8)] = 1  # Only the first of each card is cabled.
    nic_model: str = "MT4129"
    nic_vendor: int = 0x15B3
    nic_id: int = 0x1021
    rate_gbps: float = 400
    link_layer: Literal["InfiniBand", "Ethernet", "Unknown"] = "InfiniBand"
    nvme: _Count = 1  # On root ports of their own. The first holds the system.
    data_drives: _Count = 0  # Spread evenly beside the GPUs, and striped into /raid.
    shares: tuple[Literal["nfs", "nfs-rdma", "lustre"], ...] = ()  # /home, /datasets, /scratch
    gds: bool = False  # nvidia-fs is loaded, and jobs have used it.


class Change(Struct, frozen=True, kw_only=True):
    """docs/simulation.md describes the keys."""

    after_s: float = 0
    part: str = ""
    set: dict[str, Any] = {}
    add: dict[str, Any] = {}
    for_s: Annotated[float, Meta(ge=0)] = 0
    remove: bool = False
    unlist: bool = False
    log: str = ""
    logged_s_ago: float = 600
    repeat: Annotated[int, Meta(ge=1, le=10_000)] = 1
    call: str = ""
    answer: str = ""
    delay_ms: int = 0


class Job(Struct, frozen=True, kw_only=True):
    """A training job, which only a live node runs."""

    id: str
    user: str
    program: str = "python3"
    pid: int = 0  # Each process adds its GPU's number. 0 leaves it to the seed.
    gpus: tuple[int, ...] = ()  # Empty for all.
    misplaced: tuple[int, ...] = ()  # The GPUs whose process is bound to the wrong socket.
    start_s: _Seconds = -2 * 86400
    end_s: float = math.inf


class Scenario(Struct, frozen=True, kw_only=True):
    title: str
    node: NodeSpec
    changes: tuple[Change, ...] = ()
    jobs: tuple[Job, ...] = ()


def scenario_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER))


def load_scenario(name: str) -> Scenario:
    path = os.path.join(_FOLDER, f"{name}.toml")
    return parse_scenario(read_toml(path, SCENARIO_VERSION), path)


def parse_scenario(document: dict[str, Any], path: str) -> Scenario:
    require_known(document, ("title", "base", "node", "change", "job"), path)
    if "base" in document and document["base"] not in scenario_names():
        hint = nearest_spelling(str(document["base"]), scenario_names())
        raise InputError(f"{path}: base {document['base']!r} is no built-in scenario", help=hint)
    base = load_scenario(document["base"]) if "base" in document else None
    own = require_table(document.get("node", {}), path, "node")
    node = {**(msgspec.structs.asdict(base.node) if base else {}), **own}
    changes = (convert_table(t, Change, path, "change") for t in tables(document, "change", path))
    jobs = tuple(convert_table(t, Job, path, "job") for t in tables(document, "job", path))
    return Scenario(
        title=document.get("title") or (base.title if base else ""),
        node=convert_table(node, NodeSpec, path, "node"),
        changes=(*(base.changes if base else ()), *changes),
        jobs=jobs or (base.jobs if base else ()),
    )


def tables(document: dict[str, Any], key: str, path: str) -> list[dict[str, Any]]:
    found = document.get(key, [])
    if not isinstance(found, list | tuple) or not all(isinstance(each, dict) for each in found):
        raise InputError(f"{path}: {key} must be a list of tables", help=f"write [[{key}]]")
    return list(found)
