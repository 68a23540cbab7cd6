"""Looks processes up under the root's /proc."""

import warnings
from typing import Any

from msgspec.structs import replace

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.agent.collectors.visibility import in_container
from nodevet.model.gpu import GpuProcess
from nodevet.model.reading import Missing, Reading, Why, value_or

_FABRIC_MANAGER = "nv-fabricmanage"  # The kernel keeps 15 characters of a name.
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
    return not live and not in_container(tree) and bool(_pids(tree))


def fabric_manager_running(tree: Tree) -> Reading[bool]:
    # comm, unlike the command line that psutil also reads, cannot block on a stuck process.
    for pid in _pids(tree):
        if value_or(tree.text(f"proc/{pid}/comm"), "").startswith(_FABRIC_MANAGER):
            return True
    return False if sees_all_processes(tree) else HIDDEN


def describe(tree: DirectoryTree, process: GpuProcess) -> GpuProcess:
    """Adds the name and the user. Command lines stay unread: they may hold secrets."""
    if not sees_all_processes(tree):  # NVML gives the host's ids, which would match strangers.
        return replace(process, name=HIDDEN, user=HIDDEN)
    psutil = psutil_for(tree)
    name = tree.text(f"proc/{process.pid}/comm")
    try:
        found = psutil.Process(process.pid)
        user = found.username() if tree.is_this_machine else _user_name(tree, found.uids().real)
    except (psutil.Error, OSError, LookupError, ValueError, RuntimeError):
        user = Missing(Why.ABSENT, "the process has gone")
    return replace(process, name=name, user=user)


def _user_name(tree: Tree, uid: int) -> str:
    entries = (line.split(":") for line in value_or(tree.text("etc/passwd"), "").splitlines())
    return next((entry[0] for entry in entries if entry[2:3] == [str(uid)]), str(uid))
