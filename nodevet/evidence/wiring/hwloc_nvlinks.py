"""hwloc's NVLinkBandwidth matrix, which sums the links between each pair in MB/s."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodevet.evidence.wiring.counted_links import LINKS_BY_ARCHITECTURE, Bundle, links_from
from nodevet.evidence.wiring.xml_blocks import Element
from nodevet.model.gpu import FarEnd, Gpu, NvLink
from nodevet.model.pci import PciDevice, Role
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

_ARCHITECTURES = {
    r"P100\b": "Pascal",
    r"V100": "Volta",
    r"\bA[18]00\b|\bA30\b": "Ampere",
    r"H[128]00\b|\bH20\b": "Hopper",
    r"B[23]00\b": "Blackwell",
}
# Releases of hwloc differ: some count an Ampere link one way, and some both ways.
_LINK_MBPS = {"Pascal": (20000,), "Blackwell": (50000, 53125, 100000)}
_USUAL_MBPS = (25000, 25781, 26562, 50000)
_MAYBE_MIG = Missing(
    Why.ABSENT,
    "hwloc shows no NVLink on this GPU, but not whether MIG has turned them off",
    "check the output of: nvidia-smi nvlink -s",
)
_FAR_ENDS = {Role.GPU: FarEnd.GPU, Role.NVSWITCH: FarEnd.SWITCH}


def with_nvlinks(
    gpus: Sequence[Gpu], root: Element, owners: Mapping[str, PciDevice]
) -> tuple[Gpu, ...]:
    """The GPUs in the driver's order. `owners` has the PCI device for each object's index."""
    gpus = sorted(gpus, key=lambda gpu: (gpu.index is None, gpu.index))
    matrix = next((c for c in root.children if c.get("name") == "NVLinkBandwidth"), None)
    rows = _rows(matrix, owners) if matrix and matrix.closed else {}
    linked = [gpu for gpu in gpus if gpu.pci in rows]
    if not linked or matrix is None:
        return tuple(gpus)
    architecture = _architecture(value_or(linked[0].name, ""))
    unit = _link_mbps(list(rows.values()), architecture)
    if unit is None:
        return tuple(gpus)
    bundles = {
        gpu.pci: [b._replace(links=b.links // unit) for b in rows[value_or(gpu.pci, "")]]
        for gpu in linked
    }
    return tuple(
        replace(
            gpu,
            architecture=_architecture(value_or(gpu.name, "")),
            nvlinks=_links(bundles[gpu.pci], list(bundles.values()), architecture),
            cites={**gpu.cites, "nvlinks": matrix.source},
        )
        if gpu.pci in bundles
        else gpu
        for gpu in gpus
    )


def _links(
    own: list[Bundle], everyones: list[list[Bundle]], architecture: Reading[str]
) -> Reading[tuple[NvLink, ...]]:
    if not own and architecture not in ("Pascal", "Volta"):
        return _MAYBE_MIG
    return links_from(own, everyones, architecture)


def _architecture(name: str) -> Reading[str]:
    return next(
        (found for model, found in _ARCHITECTURES.items() if re.search(model, name)), UNTOLD
    )


def _words(matrix: Element, tag: str) -> list[str]:
    return [word for each in matrix.all(tag) for word in "".join(each.text).split()]


def _rows(matrix: Element, owners: Mapping[str, PciDevice]) -> dict[str, list[Bundle]]:
    """By each GPU's address. The bundles hold bandwidths as yet, and not counts."""
    objects, values = _words(matrix, "indexes"), _words(matrix, "u64values")
    if len(values) != len(objects) ** 2 or not all(re.fullmatch("[0-9]{1,20}", v) for v in values):
        return {}
    devices = [owners.get(each.rpartition(":")[2]) for each in objects]
    rows = {}
    for row, gpu in enumerate(devices):
        if gpu is None or gpu.role is not Role.GPU:
            continue
        cells = map(int, values[row * len(objects) : (row + 1) * len(objects)])
        bundles = [
            Bundle(mbps, _far_end(name, far), far.address if far else UNTOLD, matrix.source)
            for name, far, mbps in zip(objects, devices, cells, strict=True)
            if mbps and far is not gpu
        ]
        # Beside links to switches, a figure between two GPUs is one that hwloc has derived.
        switched = any(bundle.far_end is FarEnd.SWITCH for bundle in bundles)
        rows[gpu.address] = [b for b in bundles if not (switched and b.far_end is FarEnd.GPU)]
    return rows


def _far_end(name: str, device: PciDevice | None) -> Reading[FarEnd]:
    if device:
        return _FAR_ENDS.get(device.role, UNTOLD)
    return FarEnd.CPU if name.startswith(("Package", "NUMANode", "Group")) else UNTOLD


def _link_mbps(rows: list[list[Bundle]], architecture: Reading[str]) -> int | None:
    """The least figure that divides every cell and gives no GPU more links than it can have."""
    name = value_or(architecture, "")
    most = LINKS_BY_ARCHITECTURE.get(name, max(LINKS_BY_ARCHITECTURE.values()))
    for unit in _LINK_MBPS.get(name, _USUAL_MBPS):
        divides = all(bundle.links % unit == 0 for row in rows for bundle in row)
        if divides and all(sum(bundle.links for bundle in row) <= most * unit for row in rows):
            return unit
    return None
