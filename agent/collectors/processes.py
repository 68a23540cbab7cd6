"""Looks processes up under the root's /proc."""

import re
import warnings
from typing import Any

from msgspec.structs import replace

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.agent.collectors.visibility import in_container
from nodevet.model.cpus import parse_list
from nodevet.model.gpu import GpuProcess
from nodevet.model.reading import Missing, Reading, Why, value_or

_NAME_LENGTH = 15  # The kernel keeps no more of a process's name.
_POLICY = re.compile(r"\S+ (?:bind|interleave|prefer(?: \(many\))?)(?:=\w+)?:([0-9,-]+)")
_GONE = Missing(Why.ABSENT, "the process has gone")
HIDDEN = Missing(
    Why.DENIED,
    "the host's processes are hidden from us",
    "run as root on the host, or in a container that shares its process namespace",
)


def psutil_for(tree: DirectoryTree) -> Any:
    """psutil keeps its root in a global, which is safe because each worker has one root."""
    entering("")
    import psutil

    warnings.filterwarnings("ignore", module="psutil")
    psutil.PROCFS_PATH = tree.path("proc")
    return psutil


def _pids(tree: Tree) -> list[str]:
    return [name for name in value_or(tree.names("proc"), []) if name.isdigit()]


def sees_all_processes(tree: Tree) -> bool:
    if tree.text("proc/2/comm") == "kthreadd":  # Only the host's namespace has kernel threads.
        return True
    live = isinstance(tree, DirectoryTree) and tree.is_this_machine
    return not live and not in_container(tree) and "1" in _pids(tree)  # hidepid hides it.


def are_running(tree: Tree, *programs: str) -> list[Reading[bool]]:
    # comm, unlike the command line that psutil also reads, cannot block on a stuck process.
    names = {value_or(tree.text(f"proc/{pid}/comm"), "")[:_NAME_LENGTH] for pid in _pids(tree)}
    otherwise = False if sees_all_processes(tree) else HIDDEN
    return [program[:_NAME_LENGTH] in names or otherwise for program in programs]


def describe(tree: DirectoryTree, process: GpuProcess) -> GpuProcess:
    """Adds its name, user and binding. Command lines stay unread: they may hold secrets."""
    if not sees_all_processes(tree):  # NVML gives the host's ids, which would match strangers.
        return replace(process, name=HIDDEN, user=HIDDEN, cpus=HIDDEN, memory_nodes=HIDDEN)
    psutil = psutil_for(tree)
    name = tree.text(f"proc/{process.pid}/comm")
    status = value_or(tree.text(f"proc/{process.pid}/status"), "")
    cpus = _listed(re.search(r"Cpus_allowed_list:\s*(\S+)", status))
    try:
        found = psutil.Process(process.pid)
        user = found.username() if tree.is_this_machine else _user_name(tree, found.uids().real)
        if tree.is_this_machine:
            cpus = tuple(found.cpu_affinity())
    except (psutil.Error, OSError, LookupError, ValueError, RuntimeError):
        user = _GONE
    # Only the first mapping: the kernel walks the page tables of each one that is read.
    mapping = value_or(tree.data(f"proc/{process.pid}/numa_maps", 128), b"").decode(
        errors="replace"
    )
    nodes = _listed(_POLICY.match(mapping) or re.search(r"Mems_allowed_list:\s*(\S+)", status))
    return replace(process, name=name, user=user, cpus=cpus, memory_nodes=nodes)


def _listed(match: re.Match[str] | None) -> Reading[tuple[int, ...]]:
    return (parse_list(match[1]) if match else None) or _GONE


def _user_name(tree: Tree, uid: int) -> str:
    entries = (line.split(":") for line in value_or(tree.text("etc/passwd"), "").splitlines())
    return next((entry[0] for entry in entries if entry[2:3] == [str(uid)]), str(uid))
