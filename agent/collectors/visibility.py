"""Tells whether a container or a job's cgroup withholds GPUs from this process."""

import os
import re

from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.reading import value_or

_CONTAINER_FILES = (".dockerenv", "run/.containerenv", "run/systemd/container", ".singularity.d")
_CONTAINER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "container", "ENROOT_PID")
_GVISOR_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # Whatever its version.
_DEV_MOUNT = re.compile(rb"^(?:\S+ ){4}/dev .* - (\S+) ", re.M)
_EARLY_MOUNTS_BYTES = 16384


def in_container(tree: Tree) -> bool:
    live = isinstance(tree, DirectoryTree) and tree.is_this_machine
    if live and any(name in os.environ for name in _CONTAINER_VARIABLES):
        return True
    if any(tree.exists(name) for name in _CONTAINER_FILES):
        return True
    if _GVISOR_BUILD in value_or(tree.text("proc/version"), ""):
        return True
    # containerd leaves no file, and ssh or sudo drops the variables. But only a host's /dev is the
    # kernel's own.
    mounts = tree.data(f"proc/{'self' if live else 1}/mountinfo", _EARLY_MOUNTS_BYTES)
    return _DEV_MOUNT.findall(value_or(mounts, b""))[-1:] == [b"tmpfs"]


def sees_all_gpus(tree: Tree) -> bool:
    """NVML silently leaves out the GPUs whose device files we lack or may not open."""
    files = [name for name in value_or(tree.names("dev"), []) if re.fullmatch(r"nvidia\d+", name)]
    needed = [*files, *(["nvidiactl"] if tree.exists("dev/nvidiactl") else [])]
    paths = [tree.path(f"dev/{name}") for name in needed] if isinstance(tree, DirectoryTree) else []
    # access() applies the device cgroup without waking the GPU, as open() would.
    if not all(os.access(path, os.R_OK) for path in paths):
        return False
    if not in_container(tree):
        return True
    bound = [name for name in value_or(tree.names("sys/bus/pci/drivers/nvidia"), []) if ":" in name]
    return 0 < len(bound) <= len(files)
