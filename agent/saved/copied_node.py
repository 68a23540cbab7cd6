"""Reads a copy of /sys and /proc with the live collectors, and claims no more than it shows."""

from collections import deque
from typing import Any

from msgspec.structs import replace

from nodevet.agent.collectors.assemble import assemble
from nodevet.agent.collectors.live import tree_tasks
from nodevet.agent.collectors.rdma import ADAPTERS
from nodevet.agent.collectors.tasks import Key, Task
from nodevet.agent.collectors.workers import Result
from nodevet.agent.saved.copied_tree import CopiedTree
from nodevet.model.host import Host
from nodevet.model.pci import PciDevice
from nodevet.model.reading import UNTOLD, Missing, Sourced, Why, is_missing, value_or
from nodevet.model.snapshot import Snapshot

_BRIDGE_CLASSES = (0x0600, 0x0604)


def read_copied_node(tree: CopiedTree, place: str, *, is_cut: bool) -> Snapshot | None:
    """`place` stands before a path to cite it. None if the copy holds nothing that we read."""
    snapshot = assemble(_run(tree, place))
    # That a copy lacks a folder does not show that the node lacks the parts.
    untold: dict[str, Any] = {
        section: UNTOLD
        for section in snapshot.__struct_fields__
        if getattr(Snapshot(), section) == UNTOLD and _is_empty(getattr(snapshot, section))
    }
    snapshot = replace(snapshot, **untold, host=_host(tree, snapshot.host, is_cut))
    if not (_has_readings(snapshot) or _has_readings(snapshot.host) or snapshot.hostname):
        return None
    complete = frozenset() if is_cut else _listed_whole(tree, snapshot)
    if not isinstance(snapshot.pci, Missing):
        snapshot = replace(snapshot, pci=tuple(_device(tree, each) for each in snapshot.pci))
    return replace(snapshot, complete=complete)


def _run(tree: CopiedTree, place: str) -> dict[Key, Result]:
    """Nothing in a copy can block, so there is no need for workers."""
    results: dict[Key, Result] = {}
    waiting = deque(tree_tasks(tree))
    while waiting:
        task = waiting.popleft()
        result = results[task.key] = Result(state="done")
        tree.asked_for.clear()
        try:
            for item in task.read():
                if isinstance(item, Task):
                    waiting.append(item)
                else:
                    result.value = item
        except Exception as error:  # A bug in one reader must not hide the other devices.
            result.state, result.crash = "crashed", f"{type(error).__name__}: {error}"
        result.value = _cited(result.value, tree.asked_for, place)
    return results


def _cited(value: object, paths: list[str], place: str, folder: str = "") -> object:
    """Each part cites the folder that bears its name, or else the one that its owner cites."""
    if type(value) is tuple:
        return tuple(_cited(each, paths, place, folder) for each in value)
    if not isinstance(value, Sourced):
        return value
    names = (getattr(value, field, None) for field in ("address", "name", "number"))
    name = next((f"/{name}/" for name in names if isinstance(name, str | int)), None)
    for path in paths if name else ():
        above, found, _ = f"{path}/".removeprefix(folder).partition(str(name))
        if found and path.startswith(folder):
            folder = f"{folder}{above}{found}".rstrip("/")
            break
    inner: dict[str, Any] = {
        field: _cited(getattr(value, field), paths, place, folder)
        for field in value.__struct_fields__
    }
    inner["source"] = place + (folder or value.source.removesuffix("fs"))
    return replace(value, **inner)


def _is_empty(section: object) -> bool:
    return section == () or is_missing(section, Why.UNSUPPORTED)


def _has_readings(group: Snapshot | Host) -> bool:
    blank = type(group)()
    return any(
        getattr(blank, field) == UNTOLD and not isinstance(getattr(group, field), Missing)
        for field in group.__struct_fields__
    )


def _host(tree: CopiedTree, host: Host, is_cut: bool) -> Host:
    pids = [name for name in value_or(tree.names("proc"), []) if name.isdigit()]
    has_every_process = (
        not is_cut
        and tree.text("proc/2/comm") == "kthreadd"
        and all(tree.exists(f"proc/{pid}/comm") for pid in pids)
    )
    unproven: dict[str, Any] = {
        field: UNTOLD
        for field in host.__struct_fields__
        if field.endswith("_running") and getattr(host, field) is not True and not has_every_process
    }
    return replace(
        host,
        **unproven,
        # These describe whoever read the GPUs, and the copy holds no such readings.
        sees_all_gpus=UNTOLD,
        sees_all_processes=UNTOLD,
        # The fallback is a listing of sys/module, of which copies hold only a few entries.
        modules=host.modules if isinstance(tree.text("proc/modules"), str) else UNTOLD,
    )


def _listed_whole(tree: CopiedTree, snapshot: Snapshot) -> frozenset[str]:
    """Whoever picks out some devices leaves their bridges behind."""
    devices = value_or(snapshot.pci, ())
    addresses = {None, *(device.address for device in devices)}
    if not (
        "pci" in snapshot.complete
        and any(device.class_code in _BRIDGE_CLASSES for device in devices)
        and all(device.parent in addresses for device in devices)
    ):
        return frozenset()
    return snapshot.complete & {"pci", "nics"} if tree.exists(ADAPTERS) else frozenset({"pci"})


def _device(tree: CopiedTree, device: PciDevice) -> PciDevice:
    """A missing link to an IOMMU group means "off" only where the groups were copied too."""
    if device.iommu == "off" and not tree.exists("sys/kernel/iommu_groups"):
        return replace(device, iommu=UNTOLD)
    return device
