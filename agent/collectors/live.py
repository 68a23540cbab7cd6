"""Takes one snapshot of the live node, within a deadline."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors import (
    chassis,
    edac,
    gds,
    host,
    kernel_log,
    mounts,
    numa,
    pci,
    rdma,
    storage,
)
from nodevet.agent.collectors.assemble import Results, assemble
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.agent.collectors.workers import Plan, run_workers
from nodevet.model.snapshot import Snapshot

JOURNAL_SHARE = 0.2  # Of the timeout.
_BMC_SHARE = 0.08
_MOUNT_SHARE, _LONGEST_MOUNT_WAIT_S = 0.4, 10


def take_snapshot(
    tree: DirectoryTree,
    timeout_s: float,
    started: float,
    since: float | None = None,
    meanwhile: Callable[[], object] = tuple,
) -> Snapshot:
    """`started` is the monotonic time from which the timeout counts."""
    now = time.time()
    results = run_workers(
        live_plans(tree, timeout_s, since), started + timeout_s, timeout_s, meanwhile
    )
    return live_snapshot(results, now, timeout_s)


def live_plans(tree: DirectoryTree, timeout_s: float, since: float | None = None) -> list[Plan]:
    log = partial(kernel_log.read_log, tree, since, timeout_s * JOURNAL_SHARE)
    return [
        lambda: [Task(("driver", ""), partial(_read_driver, tree))],
        lambda: [*tree_tasks(tree, timeout_s), Task(("log", ""), log)],
    ]


def live_snapshot(results: Results, now: float, timeout_s: float) -> Snapshot:
    return replace(assemble(results), time=now, timeout_s=timeout_s)


def tree_tasks(tree: Tree, timeout_s: float = 25) -> list[Task]:
    """All that sysfs and procfs tell."""
    patience_s = min(timeout_s * _MOUNT_SHARE, _LONGEST_MOUNT_WAIT_S)
    readers: dict[str, Callable[[Tree], Iterator[object]]] = {
        "chassis": partial(chassis.read_chassis, limit_s=timeout_s * _BMC_SHARE),
        "boot": host.read_boot,
        "pci": pci.list_pci,
        "nic": rdma.list_nics,
        "nvme": storage.list_nvme,
        "disk": storage.list_disks,
        "mounts": partial(mounts.read_mounts, patience_s=patience_s),
        "gds": gds.read_gds,
        "numa": numa.read_numa,
        "edac": edac.read_edac,
        "host": host.read_host,
    }
    return [Task((area, ""), partial(reader, tree)) for area, reader in readers.items()]


def _read_driver(tree: DirectoryTree) -> Iterator[object]:
    from nodevet.agent.collectors.nvml.session import read_driver  # Only the worker loads NVML.

    return read_driver(tree)
