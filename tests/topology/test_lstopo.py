"""hwloc reads the same sysfs trees, and must find the same PCI parents and NUMA nodes."""

import json
import os
import subprocess
import time
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from nodevet.agent.collectors.live import take_snapshot
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.model.cpus import parse_list, parse_mask
from nodevet.model.pci import Role
from nodevet.topology.graph import Graph
from tests.corpus import cases
from tests.rig import command
from tests.rig.sysfs import cpu_mask

pytestmark = pytest.mark.system


def lstopo(root):
    """Each NUMA node's CPUs, and each PCI function's parent and nearby NUMA nodes."""
    settings = {"HWLOC_FSROOT": str(root), "HWLOC_COMPONENTS": "linux,stop"}
    arguments = ["lstopo-no-graphics", "--whole-io", "--disallowed", "--of", "xml", "-"]
    result = subprocess.run(arguments, env=os.environ | settings, capture_output=True, check=True)
    top = ElementTree.fromstring(result.stdout).find("object")
    nodes = {
        int(node.get("os_index")): parse_mask(node.get("cpuset"))
        for node in top.iter("object")
        if node.get("type") == "NUMANode"
    }
    return nodes, dict(devices_below(top, None, None))


def devices_below(element, parent, nodes):
    nodes = parse_mask(element.get("nodeset")) if element.get("nodeset") else nodes
    if address := element.get("pci_busid"):
        yield address, (parent, nodes)
    for child in element.findall("object"):
        yield from devices_below(child, address, nodes)


def assert_near(numa, nearby):
    """hwloc goes by the host bridge, and calls every node near if firmware names none for it."""
    assert numa in (nearby if len(nearby) == 1 else (*nearby, None))


def assert_agrees(root):
    nodes, devices = lstopo(root)
    tree = Graph(take_snapshot(DirectoryTree(str(root)), 60, time.monotonic(), None)).pci
    assert devices
    for address, (parent, nearby) in devices.items():
        assert tree.devices[address].parent == parent, address
        assert_near(tree.numa_node(address), nearby)
    # hwloc leaves out a bridge that was given no bus.
    assert {tree.devices[a].role for a in tree.devices.keys() - devices.keys()} <= {Role.BRIDGE}
    drawn = json.loads(command.run("topo", "--json", "--root", root).stdout)
    assert {n["number"]: parse_list(n["cpus"]) for n in drawn["numa_nodes"] if n["cpus"]} == nodes
    for part in (*drawn["gpus"], *drawn["nics"], *drawn["drives"]):
        parent, nearby = devices[part["pci"]]
        assert part["bridges"][:1] == ([parent] if parent else [])
        assert_near(part["numa"], nearby)


def add_what_only_hwloc_reads(root, snapshot):
    """CPU masks, and the range of buses below each bridge."""
    for cpu in (root / "sys/devices/system/cpu").glob("cpu[0-9]*"):
        (cpu / "topology/thread_siblings").write_text(cpu_mask([int(cpu.name[3:])]))
    buses = defaultdict(list)
    for device in reversed(snapshot.pci):
        folder = root / "sys/bus/pci/devices" / device.address
        (folder / "local_cpus").write_text(cpu_mask(snapshot.numa_nodes[device.numa_node].cpus))
        bus, below = int(device.address[5:7], 16), buses[device.address]
        buses[device.parent] += [bus, *below]
        if below:
            config = bytearray((folder / "config").read_bytes())
            config[0x0E] = 1
            config[0x18:0x1B] = bus, min(below), max(below)
            (folder / "config").write_bytes(config)


@pytest.mark.parametrize("case", cases("topology/sysfs-*"))
def test_real_trees(case, tmp_path):
    subprocess.run(["tar", "-xf", case.input, "-C", tmp_path], check=True)
    assert_agrees(tmp_path)


@pytest.mark.parametrize("shape", [{}, {"nested_switches": 2, "numa_per_socket": 2}], ids=str)
def test_simulated_trees(rig, shape):
    node = rig(**shape)
    add_what_only_hwloc_reads(node.write(), node.world.snapshot)
    assert_agrees(node.root)
