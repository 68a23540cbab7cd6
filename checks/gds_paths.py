"""The answer for each GPU and filesystem: direct or bounced, why, and over how much of PCIe."""

from collections.abc import Iterator

from nodevet.checks.gds_obstacles import Way, unfit_gpu
from nodevet.checks.node import Node
from nodevet.checks.outcome import Fault, Outcome, Unread
from nodevet.model.findings import Evidence
from nodevet.model.gpu import Gpu
from nodevet.model.pci import PciDevice
from nodevet.model.reading import UNTOLD, Reading, value_or
from nodevet.model.storage import CuFile, Gds, Mount
from nodevet.topology.graph import Part, PathClass

TRANSLATING = ("DMA", "DMA-FQ")
_DISTANCES = {
    PathClass.PIX: "on one PCIe switch",
    PathClass.PXB: "across PCIe switches",
    PathClass.PHB: "through the CPU's root complex",
    PathClass.NODE: "through the CPU's root complex",
    PathClass.SYS: "across NUMA nodes",
}


def sources_of(mount: Mount, node: Node) -> list[Part]:
    """The drives or the adapters that would do the transfers."""
    drives = (node.graph.part(name) for name in value_or(mount.drives, ()))
    return [part for part in (*drives, *map(node.graph.part_at, mount.adapters)) if part]


def switch_ports(gpu: Part, source: Part, node: Node) -> list[PciDevice]:
    """Those at which ACS would cost something: any other path meets the root complex anyway."""
    near = node.graph.path(gpu, source) in (PathClass.PIX, PathClass.PXB)
    if not near or node.host.virtual is True:
        return []
    bridges = node.graph.bridges_between(gpu, source)
    return [node.pci.devices[bridge] for bridge in bridges if bridge in node.pci.devices]


def iommu_of(part: Part, node: Node) -> Reading[str]:
    device = node.pci.devices.get(part.pci or "")
    return device.iommu if device else UNTOLD


def minds_the_iommu(node: Node) -> bool:
    return node.host.virtual is not True and not any(map(node.graph.is_superchip, node.graph.gpus))


def describe_paths(ways: list[Way], gds: Gds, node: Node) -> Iterator[Outcome]:
    for way in ways:
        for part in node.graph.gpus:
            gpu = node.graph.readings(part) or Gpu()
            reasons = [each.words for each in way.obstacles]
            if unfit := unfit_gpu(gpu, way.means):
                reasons.insert(0, unfit)
            if way.doubt is not None and not reasons:
                yield Unread(way.doubt, way.mount.mount)
                continue
            sources = sources_of(way.mount, node)
            evidence = [Evidence(each.label, _distance(part, each, node)) for each in sources]
            words = _bounced(reasons, gds) if reasons else _direct(part, sources, way, node)
            yield Fault(node.part_subject(part), f"{way.mount.mount} {words}", evidence)


def _bounced(reasons: list[str], gds: Gds) -> str:
    config = gds.config
    strict = isinstance(config, CuFile) and not (
        config.allow_compat_mode or config.force_compat_mode
    )
    fate = "fails, as allow_compat_mode is off" if strict else "goes through a bounce buffer"
    return f"{fate}: {'; '.join(reasons)}"


def _distance(gpu: Part, source: Part, node: Node) -> str:
    if (path := node.graph.path(gpu, source)) is None:
        return "at an unknown distance"
    link = node.graph.narrowest(gpu, source)
    return f"{path.value}, {_DISTANCES[path]}" + (f", up to {link.gbs:.0f} GB/s" if link else "")


def _direct(gpu: Part, sources: list[Part], way: Way, node: Node) -> str:
    words = f"goes direct by {way.means}"
    paths = {source: path for source in sources if (path := node.graph.path(gpu, source))}
    if paths:
        best, worst = (pick(paths.values(), key=lambda path: path.rank) for pick in (min, max))
        if best is worst:
            words += f", {_DISTANCES[best]} ({best.value})"
        else:
            words += f", over paths from {best.value} to {worst.value}"
    if any(port.acs_redirect is True for s in sources for port in switch_ports(gpu, s, node)):
        words += ", but ACS detours it through the CPU"
    if minds_the_iommu(node) and any(iommu_of(source, node) in TRANSLATING for source in sources):
        words += ", if the IOMMU's translation lets it"
    return words
