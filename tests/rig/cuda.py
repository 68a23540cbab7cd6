"""Gives a simulated node a libcuda, for the real cuda-bindings to load."""

import hashlib
import os
import re
import subprocess
from functools import cache
from importlib import metadata
from itertools import permutations
from pathlib import Path

from nodevet.topology.graph import Graph, PathClass
from tests.rig.library import BUILD, compiler

SOURCE = Path(__file__).with_name("cuda.c")
HOST = -1
MEMORY = 16 << 20  # Of each GPU. The probe's copies shrink with it.
_EFFICIENCY = 0.85


@cache
def header():
    files = metadata.files("nvidia-cuda-runtime")
    return Path(next(file for file in files if file.name == "cuda.h").locate())


@cache
def constant(name):
    return int(re.search(rf"\b{name}\s+= (\d+)", header().read_text())[1])


@cache
def build_library():
    folder = BUILD / hashlib.sha256(SOURCE.read_bytes() + header().read_bytes()).hexdigest()[:16]
    library, numa = folder / "libcuda.so.1", folder / "libnuma.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        scratch = folder / f"{os.getpid()}.so"  # Test workers build side by side.
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", f"-I{header().parent}"]
        subprocess.run([*compiler(), *flags, SOURCE, "-o", scratch], check=True)
        link = scratch.with_suffix(".link")
        link.symlink_to(library.name)
        link.rename(numa)
        scratch.rename(library)
    return folder


class Cuda:
    """After `Cuda(node)`, every command on that node finds CUDA, at the speeds of its links.

    An end of a copy is a GPU's index or HOST.
    """

    def __init__(self, node):
        self.node, self.table = node, {}
        self.hung = node.folder / "cuda.hung"  # Holds the id of a process once it hangs.
        plain = node.environment
        node.environment = lambda: self._environment(plain())

    def set(self, key, value, a=HOST, b=HOST):
        self.table[key, a, b] = value
        return self

    def speed(self, sender, receiver, gbs):
        """One way. Between GPUs, 0 is no peer access."""
        return self.set("gbs", gbs, sender, receiver)

    def corrupt(self, sender, receiver):
        return self.set("corrupt", 1, sender, receiver)

    def stuck_bit(self, gpu, byte):
        return self.set("stuck", byte, gpu)

    def fail(self, call, gpu, answer, peer=HOST):
        """`answer` is hang, crash, or an error such as ECC_UNCORRECTABLE."""
        code = answer if answer in ("hang", "crash") else constant(f"CUDA_ERROR_{answer}")
        return self.set(call, code, gpu, peer)

    def _environment(self, plain):
        path = self.node.folder / "cuda.table"
        entries = {**_healthy(self.node.world.snapshot), **self.table}
        path.write_text("".join(f"{k} {a} {b} {v}\n" for (k, a, b), v in entries.items()))
        return {
            **plain,
            "LD_LIBRARY_PATH": f"{plain['LD_LIBRARY_PATH']}:{build_library()}",
            "CUDA_RIG_TABLE": str(path),
            "CUDA_RIG_HUNG": str(self.hung),
        }


def _answering(graph):
    return [g for g in graph.gpus if graph.readings(g) and graph.readings(g).trouble is None]


def _healthy(snapshot):
    graph = Graph(snapshot)
    table = {("gbs", *ends): gbs for ends, gbs in healthy_speeds(snapshot).items()}
    for gpu in _answering(graph):
        table["uuid", gpu.index, HOST] = graph.readings(gpu).uuid
        if gpu.numa is not None:
            table["numa", gpu.index, HOST] = gpu.numa
    return table | {("memory", HOST, HOST): MEMORY}


def healthy_speeds(snapshot):
    """GB/s by sender and receiver, from the links. Pairs across NUMA nodes have no peer access."""
    graph, speeds = Graph(snapshot), {}
    for gpu in _answering(graph):
        links = filter(None, map(graph.link_of, (gpu.pci, *graph.pci.switches(gpu.pci))))
        c2c = sum(link.speed_mbps for link in graph.c2c_links(gpu) if link.up) / 1000
        gbs = (c2c or min(link.gbs for link in links)) * _EFFICIENCY
        speeds[gpu.index, HOST] = speeds[HOST, gpu.index] = gbs
    for one, two in permutations(_answering(graph), 2):
        if count := (graph.nvlinks or {}).get(tuple(sorted((one.index, two.index)))):
            reach = graph.reaches[one]
            speeds[one.index, two.index] = count * reach.gbs / reach.up * 0.8
        elif graph.path(one, two) is not PathClass.SYS and (link := graph.narrowest(one, two)):
            speeds[one.index, two.index] = link.gbs * 0.8
    return speeds
