"""What the campaign knows of each platform, from its hardware and never from nodevet's profiles."""

import random
from functools import cache
from typing import Any

from nodevet.model.pci import MELLANOX, Role
from nodevet.model.reading import value_or
from nodevet.sim.parts import STEPS_UP
from nodevet.sim.scenario import NodeSpec, load_scenario, scenario_names
from nodevet.sim.world import World

_GENERATIONS = ("Pascal", "Volta", "Turing", "Ampere", "Ada", "Hopper", "Blackwell")


def platform_names() -> list[str]:
    return [name for name in scenario_names() if not name.startswith("demo")]


@cache
def spec_of(platform: str) -> NodeSpec:
    return load_scenario(platform).node


@cache
def healthy(platform: str) -> World:
    return World(load_scenario(platform))


@cache
def properties(platform: str) -> dict[str, bool]:
    """The words of a fault's `needs`."""
    spec = spec_of(platform)
    return _of_gpus(spec) | _of_links(spec) | _of_network(spec) | _of_machine(spec)


def _since(spec: NodeSpec, generation: str) -> bool:
    return _GENERATIONS.index(spec.architecture) >= _GENERATIONS.index(generation)


def _of_gpus(spec: NodeSpec) -> dict[str, bool]:
    large = _since(spec, "Ampere") and spec.architecture != "Ada"
    return {
        "several-gpus": spec.gpus > 1,
        "four-gpus": spec.gpus >= 4,
        "ecc": spec.ecc,
        "row-remapping": spec.ecc and _since(spec, "Ampere"),
        "page-retirement": spec.ecc and not _since(spec, "Ampere"),
        "error-containment": large,
        "memory-sensor": large,
        "mig": large,
        "gsp": _since(spec, "Turing"),
        "thermal-margin": _since(spec, "Ada"),
        "hopper-or-later": _since(spec, "Hopper"),
    }


def _of_links(spec: NodeSpec) -> dict[str, bool]:
    switched, c2c = spec.wiring == "switch", spec.c2c_links > 0
    return {
        "nvlink": spec.wiring != "none",
        "nvlink-5": spec.wiring != "none" and _since(spec, "Blackwell"),
        "bridges": spec.wiring == "pairs",
        "nvswitch": switched,
        "nvswitch-on-pci": spec.nvswitches > 0,
        "fabric": switched and _since(spec, "Hopper"),
        "fabric-manager": switched and not c2c and (spec.nvswitches > 0 or not spec.virtual),
        "rack-nvlink": switched and c2c,
        "c2c": c2c,
        "pcie-switch": spec.gpus_per_switch > 0 and not spec.virtual,
    }


def _of_network(spec: NodeSpec) -> dict[str, bool]:
    return {
        "nics": spec.nics > 0,
        "several-nics": spec.nics > 1,
        "four-nics": spec.nics >= 4,
        "mellanox": spec.nics > 0 and spec.nic_vendor == MELLANOX,
        "infiniband": spec.nics > 0 and spec.link_layer == "InfiniBand",
    }


def _of_machine(spec: NodeSpec) -> dict[str, bool]:
    named, dgx = spec.vendor != "Simulated", "DGX" in spec.product
    on_a_board = spec.wiring in ("switch", "mesh", "cube-mesh") and not spec.c2c_links
    return {
        "bare-metal": not spec.virtual,
        "two-sockets": spec.sockets > 1 and not spec.virtual,
        "data-storage": spec.gds,
        "named": named,
        "dgx": dgx,
        # A guest of no known size may have been given any share of its host's GPUs.
        "fixed-gpu-count": on_a_board and (named or not spec.virtual),
        # Dell fits other makers' GPUs too, and Azure's sizes share one product name.
        "sold-only-with-gpus": dgx or spec.vendor == "Amazon EC2",
        # The DGX-2's count is not confirmed by a source, so it may only warn.
        "fixed-nic-count": (fixed := (dgx and spec.gpus == 8) or (named and spec.virtual)),
        "known-rails": fixed
        or spec.nics >= spec.gpus
        or (spec.gpus_per_switch > 0 and not spec.virtual),
    }


def lacking(platform: str, needs: tuple[str, ...]) -> list[str]:
    """Those of the needs that the platform does not meet."""
    has = properties(platform)
    return [need for need in needs if has[need.lstrip("!")] == need.startswith("!")]


def pick_parts(platform: str, seed: str, count: int = 1) -> list[dict[str, Any]]:
    """Values for the `$` names of `count` faults, which share no GPU, adapter or direct link."""
    spec, node, dice = spec_of(platform), healthy(platform).snapshot, random.Random(seed)
    gpus = dice.sample(range(spec.gpus), spec.gpus)
    cabled = [nic for nic in node.nics if nic.ports[0].physical_state == "LinkUp"]
    nics = dice.sample(cabled, len(cabled))
    picked: list[dict[str, Any]] = []
    for n in range(count):
        taken = {each[key] for each in picked for key in ("gpu", "far_gpu")}
        gpu = node.gpus[next(index for index in gpus if index not in taken)]
        far = {each.pci: each.index for each in node.gpus}
        links = [link for link in gpu.nvlinks if far.get(link.far_pci) not in taken]
        link = dice.choice(links) if links else None
        nic = nics[n % len(nics)] if nics else None
        picked.append(
            _figures(platform)
            | {
                "gpu": gpu.index,
                "gpu_card": gpu.pci[:-2],
                "far_gpu": far.get(link.far_pci, gpu.index) if link else gpu.index,
                "link": link.index if link else 0,
                "switch": dice.randrange(spec.nvswitches or 1),
                "nic": nic.name if nic else "",
                "nic_pci": nic.pci if nic else "",
                "pid": 4000 + gpu.index,
                "above_uplink": _above(platform, gpu.pci, steps=3),
                "cpus_far_from_gpu": _far_cpus(platform, gpu.pci),
                "cpus_far_from_nic": _far_cpus(platform, nic.pci) if nic else [],
            }
        )
    return picked


@cache
def _figures(platform: str) -> dict[str, Any]:
    spec = spec_of(platform)
    return {
        "gpus": spec.gpus,
        "fewer_gpus": spec.gpus - 1,
        "nics": spec.nics,
        "cpus": list(range(spec.sockets * spec.cpus_per_socket)),
        "power_w": spec.power_w,
        "low_power_w": spec.power_w * 7 // 10,
        "half_width": spec.pcie_width // 2,
        "half_rate_gbps": spec.rate_gbps / 2,
        "half_nvlink_mbps": spec.nvlink_mbps // 2,
        "half_numa_bytes": healthy(platform).snapshot.numa_nodes[0].memory_bytes // 2,
    }


def _far_cpus(platform: str, address: str) -> list[int]:
    node = healthy(platform).snapshot
    numa = next(value_or(each.numa_node, 0) for each in node.pci if each.address == address)
    others = (each for each in node.numa_nodes if each.socket != node.numa_nodes[numa].socket)
    return [cpu for each in others for cpu in each.cpus]


def address_of(platform: str, part: str) -> str:
    """Where a part such as "gpu 3" or "gpu 3 uplink" is on the healthy node."""
    node, (kind, name, *step) = healthy(platform).snapshot, part.split()
    switches = (each for each in node.pci if each.role is Role.NVSWITCH)
    addresses = {
        "gpu": {str(each.index): each.pci for each in node.gpus},
        "nic": {each.name: each.pci for each in node.nics},
        "nvme": {each.name: each.pci for each in node.nvme},
        "nvswitch": {str(n): each.address for n, each in enumerate(switches)},
    }
    return _above(platform, addresses[kind][name], STEPS_UP[step[0]] if step else 0)


def _above(platform: str, address: str, steps: int) -> str:
    parents = {each.address: each.parent for each in healthy(platform).snapshot.pci}
    for _ in range(steps):
        address = parents[address] or address
    return address
