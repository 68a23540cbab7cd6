"""Reads NVMe controllers and the system's own filesystems."""

import os
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors.mount_table import Entry, read_mount_table
from nodevet.agent.collectors.nvme_health import with_health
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
    controller = replace(
        controller,
        state=tree.text(f"{folder}/state"),
        transport=tree.text(f"{folder}/transport"),
        model=tree.text(f"{folder}/model"),
        serial=tree.text(f"{folder}/serial"),
        firmware=tree.text(f"{folder}/firmware_rev"),
    )
    yield controller
    yield with_health(tree, folder, controller)


def list_disks(tree: Tree) -> Iterator[object]:
    disks = _system_disks(tree)
    if isinstance(disks, Missing):
        yield disks
        return
    yield [disk.mount for disk in disks]
    for disk in disks:
        yield Task(("disk", disk.mount), partial(_measure, tree, disk))


def _system_disks(tree: Tree) -> Reading[list[Disk]]:
    mounts = read_mount_table(tree)
    if isinstance(mounts, Missing):
        return mounts
    visible = {e.mount: _disk(e) for e in mounts if e.mount in SYSTEM_MOUNTS}  # The last wins.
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


def _disk(entry: Entry) -> Disk:
    read_only = not {"ro", "emergency_ro"}.isdisjoint(entry.options.split(","))
    return Disk(
        mount=entry.mount, device=entry.device, filesystem=entry.filesystem, read_only=read_only
    )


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
