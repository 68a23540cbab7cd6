import os
import re
import subprocess

import pytest

from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.placing.cores import read_cores
from nodevet.model.cpus import format_list
from nodevet.model.reading import Missing
from tests.corpus import cases

# By layout: each CPU's socket, NUMA node and core; and the CPUs of each core, in logical order.
LAYOUTS = {
    "threads last": (
        lambda cpu: (cpu % 4 // 2, cpu % 4 // 2, cpu % 4),
        [[0, 4], [1, 5], [2, 6], [3, 7]],
    ),
    "threads adjacent": (
        lambda cpu: (cpu // 4, cpu // 4, cpu // 2),
        [[0, 1], [2, 3], [4, 5], [6, 7]],
    ),
    "sockets by turns": (lambda cpu: (cpu % 2, cpu % 2, cpu % 4), [[0, 4], [2, 6], [1, 5], [3, 7]]),
    "sub-NUMA by turns": (
        lambda cpu: (cpu % 2, cpu % 4, cpu),
        [[0], [4], [2], [6], [1], [5], [3], [7]],
    ),
    "CPU 0 on the last socket": (
        lambda cpu: (1 - cpu // 4, 1 - cpu // 4, cpu // 2),
        [[0, 1], [2, 3], [4, 5], [6, 7]],
    ),
}


def lay_out(root, where):
    places = [where(cpu) for cpu in range(8)]

    def write(path, text):
        file = root / "sys/devices/system" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")

    def write_peers(as_list, as_mask, cpu, level):
        peers = [n for n, place in enumerate(places) if place[level] == places[cpu][level]]
        write(as_list, format_list(peers))
        write(as_mask, f"{sum(1 << n for n in peers):02x}")

    for cpu, (socket, numa, core) in enumerate(places):
        at = f"cpu/cpu{cpu}/topology"
        write(f"{at}/physical_package_id", socket)
        write(f"{at}/core_id", core)
        write_peers(f"{at}/core_siblings_list", f"{at}/core_siblings", cpu, 0)
        write_peers(f"node/node{numa}/cpulist", f"node/node{numa}/cpumap", cpu, 1)
        write_peers(f"{at}/thread_siblings_list", f"{at}/thread_siblings", cpu, 2)
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n\n" for n in range(8)))
    return root


def ours(root):
    return [sorted(core.cpus) for core in read_cores(DirectoryTree(str(root)))]


def hwlocs(root):
    variables = {**os.environ, "HWLOC_FSROOT": str(root), "HWLOC_COMPONENTS": "linux,stop"}
    line = ["lstopo-no-graphics", "--no-io", "--disallowed", "--of", "console"]
    text = subprocess.check_output(line, env=variables, text=True)
    cores = re.split(r"Core L#", text)[1:]
    assert [int(re.match(r"\d+", core)[0]) for core in cores] == list(range(len(cores)))
    return [[int(cpu) for cpu in re.findall(r"PU L#\d+ \(P#(\d+)", core)] for core in cores]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cores_are_numbered_socket_by_socket(tmp_path, layout):
    where, expected = LAYOUTS[layout]
    assert ours(lay_out(tmp_path, where)) == expected


def test_an_offline_cpu_is_no_part_of_a_core(tmp_path):
    lay_out(tmp_path, LAYOUTS["threads last"][0])
    for cpu in (1, 5, 6):
        (tmp_path / f"sys/devices/system/cpu/cpu{cpu}/online").write_text("0\n")
    assert ours(tmp_path) == [[0, 4], [2], [3, 7]]


def test_one_undescribed_cpu_makes_every_number_unknown(tmp_path):
    lay_out(tmp_path, LAYOUTS["threads last"][0])
    for file in tmp_path.glob("sys/devices/system/cpu/cpu2/topology/thread_siblings*"):
        file.unlink()
    assert isinstance(read_cores(DirectoryTree(str(tmp_path))), Missing)


@pytest.mark.system
@pytest.mark.parametrize("layout", LAYOUTS)
def test_hwloc_numbers_each_layout_alike(tmp_path, layout):
    where, expected = LAYOUTS[layout]
    assert hwlocs(lay_out(tmp_path, where)) == expected


@pytest.mark.system
@pytest.mark.parametrize("case", cases("topology/sysfs-*"))
def test_hwloc_numbers_real_machines_alike(tmp_path, case):
    subprocess.run(["tar", "-xf", case.input, "-C", tmp_path], check=True)
    assert ours(tmp_path) == hwlocs(tmp_path) != []


@pytest.mark.system
def test_hwloc_numbers_this_machine_alike():
    assert ours("/") == hwlocs("/") != []
