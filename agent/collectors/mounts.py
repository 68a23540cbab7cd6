"""Lists the filesystems that hold data, with the drives or the adapters beneath each."""

import os
import re
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.collectors.mount_table import Entry, own_process, read_mount_table
from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree, natural_order
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.model.storage import DEVICE_MAPPER, NETWORK_FILESYSTEMS, Mount

_NOT_FOR_DATA = ("squashfs", "erofs", "iso9660", "vfat", "udf")
_PATH_OPTIONS = ("data=", "proto=", "vers=")
_DEEPEST_STACK = 8
# The client mounts these by itself, and they go stale whenever the server retires one.
_SERVER_SNAPSHOT = re.compile(r"/\.(?:snapshots?|zfs)(?:/|$)")
_LUSTRE_CLIENTS = {"mdc": "mds_server_uuid", "osc": "ost_server_uuid"}
_LUSTRE_WAKING_S = 0.25  # An idle connection passes through CONNECTING when it is next used.
_UNASKED = Missing(Why.FAILED, "time ran out before its server answered")


def read_mounts(tree: Tree, patience_s: float) -> Iterator[Reading[tuple[Mount, ...]]]:
    """`patience_s` bounds the wait for network filesystems."""
    table = read_mount_table(tree)
    if isinstance(table, Missing):
        yield table
        return
    entries = _distinct(table)
    network = [entry for entry in entries if entry.filesystem in NETWORK_FILESYSTEMS]
    routes = _routes(tree) if network else []
    mounts = {entry: _describe(tree, entry, routes) for entry in entries}
    if network and isinstance(tree, DirectoryTree):
        from nodevet.agent.collectors.mount_answers import ask_servers

        yield tuple(replace(m, answers=_UNASKED) if m.is_network else m for m in mounts.values())
        maps = tuple(f"{e.mount.rstrip('/')}/" for e in table if e.filesystem == "autofs")
        automounts = {entry for entry in network if f"{entry.mount}/".startswith(maps)}
        entering("")
        for entry, answer in ask_servers(tree, network, automounts, patience_s).items():
            mounts[entry] = replace(mounts[entry], **answer._asdict())
    yield tuple(mounts.values())


def _distinct(table: Sequence[Entry]) -> list[Entry]:
    visible = {entry.mount: entry for entry in table}  # The last wins.
    distinct: dict[object, Entry] = {}
    for entry in sorted(visible.values(), key=_plainest_first):
        if _SERVER_SNAPSHOT.search(entry.mount):
            continue
        if entry.filesystem in NETWORK_FILESYSTEMS:
            # Exports of one filesystem share a number, and one can go stale alone.
            distinct.setdefault((entry.number, entry.device), entry)
        elif _is_data_disk(entry):
            distinct.setdefault(entry.device, entry)
    return sorted(distinct.values(), key=lambda entry: entry.mount)


def _plainest_first(entry: Entry) -> tuple[bool, bool, int]:
    """A container has its host's disk under /etc/hosts as well as under its volumes."""
    return entry.root != "/", entry.mount.startswith(("/etc/", "/usr/", "/dev/")), len(entry.mount)


def _is_data_disk(entry: Entry) -> bool:
    on_disk = entry.device.startswith("/dev/") and not entry.device.startswith("/dev/loop")
    boots = f"{entry.mount}/".startswith("/boot/")
    return (on_disk or entry.filesystem == "zfs") and not (
        boots or entry.filesystem in _NOT_FOR_DATA
    )


def _describe(tree: Tree, entry: Entry, routes: list[tuple[int, int, str]]) -> Mount:
    mount = Mount(
        source="mount table",
        mount=entry.mount,
        device=entry.device,
        filesystem=entry.filesystem,
        options=tuple(each for each in entry.options.split(",") if each.startswith(_PATH_OPTIONS)),
    )
    if mount.is_network:
        mount = replace(mount, adapters=_adapters(tree, entry, routes))
        if entry.filesystem == "lustre":
            mount = replace(mount, lost_targets=_lost_targets(tree, entry))
        return mount
    place = tree.link(f"sys/dev/block/{entry.number}") if entry.number else ""
    if isinstance(place, Missing) or not place:  # Btrfs has a number of its own.
        place = tree.link(f"sys/class/block/{os.path.basename(entry.device)}")
    layers: list[str] = []
    drives = _drives_under(tree, place, layers, _DEEPEST_STACK)
    return replace(mount, drives=drives, layers=tuple(dict.fromkeys(layers)))


def _drives_under(
    tree: Tree, place: Reading[str], layers: list[str], depth: int
) -> Reading[tuple[str, ...]]:
    """`place` is where a block device lies in sysfs. Empty unless all that is beneath is NVMe."""
    if isinstance(place, Missing) or not depth:
        return Missing(Why.ABSENT, "sysfs does not show the disk beneath it")
    if match := re.search(r"/(nvme[0-9]+)/nvme[0-9]+[cn]", place):
        return (match[1],)
    if match := re.search(r"/(nvme-subsys[0-9]+)/", place):  # The kernel's own multipath.
        names = tree.names(f"sys/class/nvme-subsystem/{match[1]}")
        if isinstance(names, Missing):
            return names
        return tuple(name for name in names if re.fullmatch("nvme[0-9]+", name))
    if not (match := re.search(r"/virtual/block/((md|dm-)[^/]+)", place)):
        return ()
    folder = f"sys/class/block/{match[1]}"
    is_raid = match[2] == "md"
    layers.append(value_or(tree.text(f"{folder}/md/level"), "RAID") if is_raid else DEVICE_MAPPER)
    members = tree.names(f"{folder}/slaves")
    if isinstance(members, Missing):
        return members
    drives: set[str] = set()
    for member in members:
        below = _drives_under(tree, tree.link(f"sys/class/block/{member}"), layers, depth - 1)
        if isinstance(below, Missing) or not below:
            return below
        drives.update(below)
    return tuple(sorted(drives, key=natural_order))


def _routes(tree: Tree) -> list[tuple[int, int, str]]:
    """Mask, destination and interface, the narrowest first. Addresses are little-endian."""
    tables = (value_or(tree.text(f"proc/{each}/net/route"), "") for each in own_process(tree))
    pattern = r"^(\S+)\s+([0-9A-F]{8})(?:\s+\S+){5}\s+([0-9A-F]{8})\b"
    rows = re.findall(pattern, next(filter(None, tables), ""), re.M)
    routes = ((int(mask, 16), int(to, 16), name) for name, to, mask in rows)
    return sorted(routes, key=lambda route: -route[0].bit_count())


def _adapters(tree: Tree, entry: Entry, routes: list[tuple[int, int, str]]) -> tuple[str, ...]:
    """A route does not show the other rails that a client may spread its traffic over."""
    pattern = r"(?:^|,addr=)([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})\b"
    if not (match := re.search(pattern, f"{entry.device},{entry.options}")):
        return ()
    server = sum(int(byte) << 8 * place for place, byte in enumerate(match.groups()))
    interfaces = [name for mask, to, name in routes if server & mask == to][:1]
    found = set()
    for _ in range(_DEEPEST_STACK):  # Down through VLANs and bonds.
        folders, interfaces = [f"sys/class/net/{name}" for name in interfaces], []
        for folder in folders:
            if isinstance(address := tree.pci_function_of(folder), str):
                found.add(address)
            else:
                names = value_or(tree.names(folder), [])
                interfaces += [n.removeprefix("lower_") for n in names if n.startswith("lower_")]
    return tuple(sorted(found))


def _lost_targets(tree: Tree, entry: Entry) -> Reading[tuple[str, ...]]:
    """statfs skips a storage target that is away, while every file on it hangs."""
    filesystem = entry.device.rpartition(":/")[2].partition("/")[0]
    files = {
        f"{top}/{kind}/{client}/{file}": client.removeprefix(f"{filesystem}-").partition("-")[0]
        for top in ("proc/fs/lustre", "sys/fs/lustre")
        for kind, file in _LUSTRE_CLIENTS.items()
        for client in value_or(tree.names(f"{top}/{kind}"), [])
        if re.match(rf"{re.escape(filesystem)}-(OST|MDT)[0-9a-f]+-{kind}-", client)
    }
    states = {path: state for path in files if (state := _connection(tree, path))}
    if not states:
        return Missing(Why.ABSENT, "Lustre does not show the state of its connections")
    doubtful = [path for path, state in states.items() if state != "FULL"]
    if doubtful and isinstance(tree, DirectoryTree):
        entering("")
        time.sleep(_LUSTRE_WAKING_S)
    again = {files[path]: _connection(tree, path) for path in doubtful}
    return tuple(f"{name} {state}" for name, state in again.items() if state not in ("", "FULL"))


def _connection(tree: Tree, path: str) -> str:
    """One that is idle, or that an administrator has switched off, counts as FULL."""
    words = value_or(tree.text(path), "").split()[1:]
    return "FULL" if {"IDLE", "DEACTIVATED"}.intersection(words) else "".join(words[:1])[:16]
