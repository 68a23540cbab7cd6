"""The scenario format: a healthy node, and changes that happen to it."""

import os
from typing import Any, Literal

import msgspec
from msgspec import Struct

from nodevet.rules.user_toml import convert_table, read_toml, require_known

SCENARIO_VERSION = 1
_FOLDER = os.path.join(os.path.dirname(__file__), "scenarios")


class NodeSpec(Struct, frozen=True, kw_only=True):
    hostname: str = "sim-node"
    vendor: str = "Simulated"
    product: str = "Simulated server"
    virtual: bool = False  # A guest sees a flat PCI bus with no NUMA nodes.
    sockets: int = 2
    cpus_per_socket: int = 16
    numa_per_socket: int = 1
    driver: str = "570.86.15"

    gpus: int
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

    nvlinks: int = 0  # On each GPU.
    nvlink_mbps: int = 25000
    wiring: Literal["none", "switch", "mesh", "cube-mesh", "pairs"] = "none"
    nvswitches: int = 0  # Those on the PCI bus.
    nvswitch_id: int = 0
    c2c_links: int = 0

    nics: int = 0  # Spread evenly beside the GPUs.
    far_nics: int = 0  # On root ports of their own, and not cabled.
    nic_functions: int = 1  # Only the first of each card is cabled.
    nic_model: str = "MT4129"
    nic_vendor: int = 0x15B3
    nic_id: int = 0x1021
    rate_gbps: float = 400
    link_layer: Literal["InfiniBand", "Ethernet", "Unknown"] = "InfiniBand"
    nvme: int = 1


class Change(Struct, frozen=True, kw_only=True):
    """docs/simulation.md describes the keys."""

    after_s: float = 0
    part: str = ""
    set: dict[str, Any] = {}
    remove: bool = False
    unlist: bool = False
    log: str = ""
    logged_s_ago: float = 600
    repeat: int = 1
    call: str = ""
    answer: str = ""
    delay_ms: int = 0


class Scenario(Struct, frozen=True, kw_only=True):
    title: str
    node: NodeSpec
    changes: tuple[Change, ...] = ()


def scenario_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER))


def load_scenario(name: str) -> Scenario:
    path = os.path.join(_FOLDER, f"{name}.toml")
    return parse_scenario(read_toml(path, SCENARIO_VERSION), path)


def parse_scenario(document: dict[str, Any], path: str) -> Scenario:
    require_known(document, ("title", "base", "node", "change"), path)
    base = load_scenario(document["base"]) if "base" in document else None
    node = {**(msgspec.structs.asdict(base.node) if base else {}), **document.get("node", {})}
    changes = (convert_table(each, Change, path, "change") for each in document.get("change", ()))
    return Scenario(
        title=document.get("title") or (base.title if base else ""),
        node=convert_table(node, NodeSpec, path, "node"),
        changes=(*(base.changes if base else ()), *changes),
    )
