"""Reads the kernel's counts of host memory errors."""

from collections.abc import Iterator

from nodevet.agent.collectors.tree import Tree
from nodevet.model.host import MemoryController
from nodevet.model.reading import Missing, Reading, Why, is_missing, value_or

CONTROLLERS = "sys/devices/system/edac/mc"


def read_edac(tree: Tree) -> Iterator[Reading[tuple[MemoryController, ...]]]:
    names = tree.names(CONTROLLERS)
    controllers = [name for name in value_or(names, []) if name.startswith("mc")]
    if isinstance(names, Missing) and not is_missing(names, Why.ABSENT):
        yield names
    elif not controllers:
        yield Missing(Why.UNSUPPORTED, "no EDAC driver reports on host memory")
    else:
        yield tuple(_controller(tree, name) for name in controllers)


def _controller(tree: Tree, name: str) -> MemoryController:
    folder = f"{CONTROLLERS}/{name}"
    uncorrected = tree.number(f"{folder}/ue_count")
    entries = value_or(tree.names(folder), []) if value_or(uncorrected, 0) else []
    return MemoryController(
        source="sysfs",
        name=name,
        corrected=tree.number(f"{folder}/ce_count"),
        uncorrected=uncorrected,
        failed_dimms=tuple(
            value_or(tree.text(f"{folder}/{dimm}/dimm_label"), "") or dimm
            for dimm in entries
            if dimm.startswith(("dimm", "rank"))
            and value_or(tree.number(f"{folder}/{dimm}/dimm_ue_count"), 0)
        ),
    )
