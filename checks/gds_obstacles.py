"""What stands between a filesystem and GPU memory, as NVIDIA documents GPUDirect Storage."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.checks.node import Node
from nodevet.checks.phrases import listed
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Why, value_or
from nodevet.model.storage import DEVICE_MAPPER, CuFile, Gds, Mount

DRIVER, CONFIG, FILESYSTEM = "gds.driver", "gds.config", "gds.filesystem"
# The module through which each reaches nvidia-fs. The others do RDMA from within cuFile.
_HOOKS = {"nfs": "rpcrdma", "nfs4": "rpcrdma", "lustre": "lnet", "beegfs": "beegfs"}
_USER_SPACE_RDMA = {"gpfs": "gpfs", "wekafs": "weka"}
_BEFORE_AMPERE = ("Kepler", "Maxwell", "Pascal", "Volta", "Turing")
_FIRST_P2PDMA_KERNEL, _FIRST_P2PDMA_DRIVER = (6, 2), (565,)


class Obstacle(NamedTuple):
    rule: str
    words: str
    advice: str | None = None


class Way(NamedTuple):
    """It is direct when nothing is in the way and nothing is in doubt."""

    mount: Mount
    obstacles: list[Obstacle]
    doubt: Missing | None
    means: str  # nvidia-fs or P2PDMA


def way_from(mount: Mount, gds: Gds, node: Node) -> Way:
    found = list(_in_filesystem(mount, node))
    means = "nvidia-fs"
    if not any(isinstance(each, Obstacle) for each in found):  # Or no driver could help.
        means, in_driver = _in_driver(mount, gds, node)
        found += [*_in_config(mount, gds), *in_driver]
    obstacles = [each for each in found if isinstance(each, Obstacle)]
    return Way(mount, obstacles, next((e for e in found if isinstance(e, Missing)), None), means)


def unfit_gpu(gpu: Gpu, means: str) -> str:
    """Why it cannot take direct transfers, or nothing."""
    if re.search("GeForce|TITAN", value_or(gpu.name, "")):
        return "a desktop GPU has no GPUDirect Storage"
    if means == "P2PDMA" and gpu.architecture in _BEFORE_AMPERE:
        return "P2PDMA needs an Ampere GPU or a later one"
    return ""


def _transports(mount: Mount, node: Node) -> set[str]:
    drives = (d for d in value_or(node.snapshot.nvme, ()) if d.name in value_or(mount.drives, ()))
    return {value_or(drive.transport, "pcie") for drive in drives}


def _in_filesystem(mount: Mount, node: Node) -> Iterator[Obstacle | Missing]:
    kind = mount.filesystem
    if kind not in ("xfs", "ext4", *_HOOKS, *_USER_SPACE_RDMA):
        yield Obstacle(FILESYSTEM, f"cuFile has no direct path for {kind}")
    elif kind.startswith("nfs"):
        if not any(option.startswith("proto=rdma") for option in mount.options):
            advice = "mount <device> with proto=rdma,port=20049"
            yield Obstacle(FILESYSTEM, "NFS is not mounted over RDMA", advice)
    elif kind == "lustre":
        if all(net == "tcp" for net in re.findall("@([a-z]+)", mount.device) or [""]):
            advice = "mount <device> through an o2ib network"
            yield Obstacle(FILESYSTEM, "Lustre is mounted over TCP", advice)
    elif not mount.is_network:
        yield from _in_local_filesystem(mount, node)


def _in_local_filesystem(mount: Mount, node: Node) -> Iterator[Obstacle | Missing]:
    if isinstance(mount.drives, Missing):
        yield mount.drives
    elif not mount.drives:
        yield Obstacle(FILESYSTEM, "it is not on NVMe")
    elif other := _transports(mount, node) - {"pcie", "rdma"}:
        yield Obstacle(FILESYSTEM, f"its drives are reached over {listed(sorted(other))}, not RDMA")
    if levels := [layer for layer in mount.layers if layer not in ("raid0", DEVICE_MAPPER)]:
        yield Obstacle(FILESYSTEM, f"it is on {levels[0]}, and cuFile takes only RAID 0")
    if DEVICE_MAPPER in mount.layers:
        yield Missing(Why.ABSENT, "whether cuFile takes a device-mapper volume depends on its kind")
    # Ordered is ext4's default, but cuFile looks for the word in the mount table.
    if mount.filesystem == "ext4" and "data=ordered" not in mount.options:
        advice = "mount <device> with data=ordered"
        yield Obstacle(FILESYSTEM, "ext4 is not mounted with data=ordered", advice)


def _in_config(mount: Mount, gds: Gds) -> Iterator[Obstacle | Missing]:
    config = gds.config
    if isinstance(config, Missing):
        yield config
        return
    if config.force_compat_mode:
        advice = f"set force_compat_mode to false in {gds.config_path}, and start the jobs again"
        yield Obstacle(CONFIG, "force_compat_mode is on", advice)
    names = {
        "mounts": mount.mount,
        "devices": mount.device,
        "filesystems": mount.filesystem,
        "drivers": _HOOKS.get(mount.filesystem, "" if mount.is_network else "nvme"),
    }
    for key, entry in config.denied:
        if entry and (entry.rstrip("/") or "/") == names.get(key):
            yield Obstacle(CONFIG, f"{entry} is on the denylist of {key}")
    table = _USER_SPACE_RDMA.get(mount.filesystem)
    if table and not {table, "properties"}.intersection(config.has_rdma_addresses):
        yield Obstacle(CONFIG, f"rdma_dev_addr_list is empty, and {mount.filesystem} needs it")


def _in_driver(mount: Mount, gds: Gds, node: Node) -> tuple[str, list[Obstacle | Missing]]:
    remote = mount.is_network or "rdma" in _transports(mount, node)
    lack = _nvidia_fs_lacks(mount, remote, gds)
    if remote or not (isinstance(gds.config, CuFile) and gds.config.p2pdma):
        return "nvidia-fs", [Obstacle(DRIVER, lack)] if isinstance(lack, str) else _any(lack)
    needs = _p2pdma_needs(mount, gds.config, gds, node)
    if needs is None:  # cuFile prefers it.
        return "P2PDMA", []
    if isinstance(lack, str) and isinstance(needs, str):
        advice = f"give P2PDMA {needs}, or load nvidia_fs with a patched NVMe driver"
        return "nvidia-fs", [Obstacle(DRIVER, f"{lack}, and P2PDMA needs {needs}", advice)]
    return "nvidia-fs", [] if lack is None else _any(lack, needs)


def _any(*readings: object) -> list[Obstacle | Missing]:
    return [reading for reading in readings if isinstance(reading, Missing)]


def _nvidia_fs_lacks(mount: Mount, remote: bool, gds: Gds) -> str | Missing | None:
    if isinstance(gds.nvidia_fs, Missing):
        return gds.nvidia_fs
    if not gds.nvidia_fs:
        return "nvidia_fs is not loaded"
    if mount.filesystem in _USER_SPACE_RDMA:
        return None
    if isinstance(gds.hooked, Missing):
        return gds.hooked
    hook = _HOOKS.get(mount.filesystem, "nvme_rdma" if remote else "nvme")
    return None if hook in gds.hooked else f"the {hook} driver has not registered with nvidia_fs"


def _version(text: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,6}", str(text))[:2]))


def _p2pdma_needs(mount: Mount, config: CuFile, gds: Gds, node: Node) -> str | Missing | None:
    host, version = node.host, node.snapshot.driver.version
    grace = any(map(node.graph.is_superchip, node.graph.gpus))
    kernel = value_or(host.kernel, "")
    # Red Hat has carried it back to its 5.14.
    old_kernel = kernel and _version(kernel) < _FIRST_P2PDMA_KERNEL and ".el9" not in kernel
    old_driver = isinstance(version, str) and _version(version) < _FIRST_P2PDMA_DRIVER
    needs = {
        "Linux 6.2 or later": old_kernel,
        "the open driver, 565 or later": old_driver or host.open_kernel_module is False,
        "nvme_core.multipath=N": gds.nvme_multipath is True,
        "the driver option RMForceStaticBar1=1": gds.static_bar1 is False and not grace,
        "a drive outside RAID": "raid0" in mount.layers and not config.p2pdma_raid,
    }
    if lacking := [words for words, lacks in needs.items() if lacks]:
        return " and ".join(lacking)
    readings = (host.kernel, version, host.open_kernel_module, gds.nvme_multipath, gds.static_bar1)
    return next((each for each in readings if isinstance(each, Missing)), None)
