"""Reads what GPUDirect Storage depends on: nvidia-fs, cufile.json and the settings for P2PDMA."""

import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or
from nodevet.model.storage import CuFile, Gds

_NVIDIA_FS = "proc/driver/nvidia-fs"
_LARGEST_CONFIG = 64 << 10  # Several times NVIDIA's own.


def read_gds(tree: Tree) -> Iterator[Reading[Gds]]:
    gds, loaded = Gds(source="procfs"), tree.exists(_NVIDIA_FS)
    if not (loaded or isinstance(tree, DirectoryTree)):  # A copy may just lack the folder.
        yield UNTOLD
        return
    if isinstance(tree, DirectoryTree) and tree.is_this_machine:
        named = os.environ.get("CUFILE_ENV_PATH_JSON")
        gds = replace(gds, config_path=os.path.abspath(named)) if named else gds
    gds = replace(gds, nvidia_fs=loaded, config=_config(tree, gds.config_path))
    if loaded:
        modules = tree.text(f"{_NVIDIA_FS}/modules")
        stats = value_or(tree.text(f"{_NVIDIA_FS}/stats"), "")
        # Unlike the counts of reads and writes, this one needs no switching on.
        mapped = re.search(r"^Mmap\s*: n=([0-9]{1,18})", stats, re.M)
        gds = replace(
            gds,
            hooked=modules
            if isinstance(modules, Missing)
            else tuple(re.findall(r"^(\w+):", modules, re.M)),
            buffers_mapped=int(mapped[1]) if mapped else UNTOLD,
        )
    if isinstance(gds.config, CuFile) and gds.config.p2pdma:
        options = tree.text("proc/driver/nvidia/params")
        gds = replace(
            gds,
            # A kernel that was built without multipath has no such file.
            nvme_multipath=tree.text("sys/module/nvme_core/parameters/multipath") == "Y",
            static_bar1=options
            if isinstance(options, Missing)
            else bool(re.search(r"RMForceStaticBar1=(?:0x)?0*[12]\b", options, re.I)),
        )
    yield gds


def _config(tree: Tree, path: str) -> Reading[CuFile]:
    data = tree.data(path.lstrip("/"), _LARGEST_CONFIG + 1)
    if isinstance(data, Missing):
        return CuFile() if data.why is Why.ABSENT and isinstance(tree, DirectoryTree) else data
    if len(data) > _LARGEST_CONFIG:
        return Missing(Why.UNSUPPORTED, f"{path} is larger than {_LARGEST_CONFIG >> 10} KiB")
    import jsonc  # type: ignore[import-untyped]

    try:
        return _settings(jsonc.loads(data.decode("utf-8-sig", "replace"), strict=False))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        return Missing(Why.FAILED, f"{path} is malformed: {getattr(error, 'msg', error)}")


def _settings(document: object) -> CuFile:
    def setting(name: str, kind: Any, default: Any) -> Any:
        value = document
        for key in name.split("."):
            if not isinstance(value, dict):
                raise ValueError(f"what should hold {key} is not an object")
            if (value := value.get(key)) is None:
                return default
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{name}: {error}") from None

    return CuFile(
        allow_compat_mode=setting("properties.allow_compat_mode", bool, True),
        force_compat_mode=setting("properties.force_compat_mode", bool, False),
        # Newer versions have a switch for each kind of storage as well.
        p2pdma=setting("properties.use_pci_p2pdma", bool, False)
        and setting("block.nvme.use_pci_p2pdma", bool, True),
        p2pdma_raid=setting("block.raid.use_pci_p2pdma", bool, False),
        has_rdma_addresses=tuple(
            table.removeprefix("fs.")
            for table in ("properties", "fs.gpfs", "fs.weka")
            if setting(f"{table}.rdma_dev_addr_list", list, [])
        ),
        denied=tuple(
            (key, entry)
            for key in ("drivers", "devices", "mounts", "filesystems")
            for table in ("denylist", "blacklist")  # Its older name.
            for entry in setting(f"{table}.{key}", list[str], [])
        ),
    )
