"""Reads NVMe controllers and the system's own filesystems."""

import os
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors.tasks import Task, entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree, why_unreadable
from nodevet.model.host import Disk, NvmeController
from nodevet.model.reading import Missing, Reading, Why

CONTROLLERS = "sys/class/nvme"
SYSTEM_MOUNTS = ("/", "/var", "/var/log", "/var/tmp", "/var/spool", "/tmp")
_IMAGE_FILESYSTEMS = ("squashfs", "erofs", "iso9660", "cramfs", "rootfs", "ramfs")


def list_nvme(tree: Tree) -> Iterator[object]:
    names = tree.names(CONTROLLERS)
    if isinstance(names, Missing):
        yield [] if names.why is Why.ABSENT and tree.exists("sys/class") else names
        return
    yield names
    for name in names:
        yield Task(("nvme", name), partial(_read_controller, tree, name))


def _read_controller(tree: Tree, name: str) -> Iterator[NvmeController]:
    folder = f"{CONTROLLERS}/{name}"
    controller = NvmeController(source="sysfs", name=name, pci=tree.pci_function_of(folder))
    yield controller
    yield replace(
        controller,
        state=tree.text(f"{folder}/state"),
        transport=tree.text(f"{folder}/transport"),
        model=tree.text(f"{folder}/model"),
        serial=tree.text(f"{folder}/serial"),
        firmware=tree.text(f"{folder}/firmware_rev"),
    )


def list_disks(tree: Tree) -> Iterator[object]:
    disks = _system_disks(tree)
    if isinstance(disks, Missing):
        yield disks
        return
    yield [disk.mount for disk in disks]
    for disk in disks:
        yield Task(("disk", disk.mount), partial(_measure, tree, disk))


def _system_disks(tree: Tree) -> Reading[list[Disk]]:
    mounts = _mounts(tree)
    if isinstance(mounts, Missing):
        return mounts
    visible = {disk.mount: disk for disk in mounts if disk.mount in SYSTEM_MOUNTS}  # The last wins.
    root, var = visible.get("/"), visible.get("/var")
    if root and root.read_only and var and not var.read_only and var.device != root.device:
        fstab = tree.text("etc/fstab")
        if isinstance(fstab, Missing) or not _lists_writable_root(fstab):
            del visible["/"]  # An immutable system, which writes only under /var.
    return [disk for disk in visible.values() if _is_meant_to_be_writable(disk)]


def _is_meant_to_be_writable(disk: Disk) -> bool:
    # Only a disk goes read-only by itself. A read-only overlay or NFS root is by design.
    by_design = disk.read_only and not disk.device.startswith("/dev/")
    return not by_design and disk.filesystem not in _IMAGE_FILESYSTEMS


def _lists_writable_root(fstab: str) -> bool:
    entries = (line.split() for line in fstab.splitlines() if not line.lstrip().startswith("#"))
    return any(len(e) > 3 and e[1] == "/" and "ro" not in e[3].split(",") for e in entries)


def _mounts(tree: Tree) -> Reading[list[Disk]]:
    """psutil merges a mount's flags with its filesystem's, and only the latter show a fault."""
    live = isinstance(tree, DirectoryTree) and tree.is_this_machine
    # Under a host's /proc, `self` would be this container, and process 1 is the host.
    for process in ("self",) if live else ("1", "self"):
        if isinstance(table := tree.text(f"proc/{process}/mountinfo"), str):
            halves = (line.partition(" - ") for line in table.splitlines())
            rows = ((left.split(), right.split()) for left, _, right in halves)
            return [_disk(a[4], b[1], b[0], b[2]) for a, b in rows if len(a) > 4 and len(b) > 2]
    for path in ("proc/mounts", "proc/self/mounts"):
        if isinstance(table := tree.text(path), str):
            fields = (line.split() for line in table.splitlines())
            return [_disk(row[1], row[0], row[2], row[3]) for row in fields if len(row) > 3]
    return Missing(Why.ABSENT, "there is no mount table in /proc")


def _disk(mount: str, device: str, filesystem: str, options: str) -> Disk:
    read_only = not {"ro", "emergency_ro"}.isdisjoint(options.split(","))
    return Disk(mount=mount, device=device, filesystem=filesystem, read_only=read_only)


def _measure(tree: Tree, disk: Disk) -> Iterator[Disk]:
    import psutil

    yield disk
    path = tree.path(disk.mount.lstrip("/")) if isinstance(tree, DirectoryTree) else None
    entering(f"statvfs of {disk.mount}")
    if path is None or not _is_mounted(path):
        reason = Missing(Why.ABSENT, "the node's own disks are not mounted under this root")
        yield replace(disk, total_bytes=reason, free_bytes=reason, free_inodes=reason)
        return
    try:
        usage, inodes = psutil.disk_usage(path), os.statvfs(path)
    except OSError as error:
        reason = why_unreadable(disk.mount.lstrip("/"), error)
        yield replace(disk, total_bytes=reason, free_bytes=reason, free_inodes=reason)
        return
    no_inodes = Missing(Why.UNSUPPORTED, "the filesystem has no fixed number of inodes")
    yield replace(
        disk,
        total_bytes=usage.total,
        free_bytes=usage.free,
        free_inodes=inodes.f_favail if inodes.f_files else no_inodes,
    )


def _is_mounted(path: str) -> bool:
    """A plain folder would give the figures of the machine that reads it."""
    return os.path.ismount(path.rstrip("/") or "/")
