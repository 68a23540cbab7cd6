"""Judges a node that uses GPUDirect Storage. Each cause is one finding, however many it hinders."""

from collections.abc import Callable, Iterator

from nodevet.checks.gds_obstacles import CONFIG, DRIVER, FILESYSTEM, Obstacle, Way, way_from
from nodevet.checks.gds_paths import (
    TRANSLATING,
    describe_paths,
    iommu_of,
    minds_the_iommu,
    sources_of,
    switch_ports,
)
from nodevet.checks.gpudirect import acs_fault
from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, listed
from nodevet.checks.storage import mount_subject
from nodevet.model.findings import Evidence, Subject
from nodevet.model.pci import Role
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.model.storage import CuFile, Gds
from nodevet.topology.graph import Part, on_one_switch

_SYSTEM_FOLDERS = ("/var/", "/tmp/", "/usr/", "/etc/")
_NO_MOUNTS = Missing(Why.ABSENT, "no filesystem on a disk or a server is mounted")


def _ways(node: Node) -> list[Way]:
    """The system's own filesystems count only if they suit, or if there is no other."""
    gds = value_or(node.snapshot.gds, Gds())
    mounts = (m for m in value_or(node.snapshot.mounts, ()) if not node.ignores(m.mount))
    ways = [way_from(mount, gds, node) for mount in mounts]
    return [way for way in ways if _is_for_data(way) or _suits(way)] or ways


def _is_for_data(way: Way) -> bool:
    return way.mount.mount != "/" and not f"{way.mount.mount}/".startswith(_SYSTEM_FOLDERS)


def _suits(way: Way) -> bool:
    return not any(obstacle.rule == FILESYSTEM for obstacle in way.obstacles)


def _candidates(node: Node) -> list[Way]:
    ways = node.once(_ways)
    return [way for way in ways if _is_for_data(way)] or ways


def _cost(gds: Gds) -> str:
    config = value_or(gds.config, CuFile())
    if config.allow_compat_mode or config.force_compat_mode:
        return "data goes through a bounce buffer"
    return "cuFile's transfers fail"


def _by_cause(rule: str, subject: Subject, gds: Gds, node: Node) -> Iterator[Outcome]:
    hindered: dict[Obstacle, list[str]] = {}
    for way in filter(_suits, _candidates(node)):
        own = [obstacle for obstacle in way.obstacles if obstacle.rule == rule]
        for obstacle in own:
            hindered.setdefault(obstacle, []).append(way.mount.mount)
        if not own:
            yield PASS if way.doubt is None else Unread(way.doubt, way.mount.mount)
    if hindered:
        evidence = [Evidence(listed(mounts, 4), each.words) for each, mounts in hindered.items()]
        first = next(iter(hindered))
        yield Fault(subject, f"{_cost(gds)}: {first.words}", evidence, advice=first.advice)


def _driver(gds: Gds, node: Node) -> Iterator[Outcome]:
    return _by_cause(DRIVER, Subject("nvidia-fs"), gds, node)


def _config(gds: Gds, node: Node) -> Iterator[Outcome]:
    subject = Subject("cufile.json", None, gds.config_path)
    if isinstance(gds.config, Missing) and is_missing(gds.config, Why.FAILED):
        yield Fault(
            subject, "the file cannot be understood", [Evidence("error", gds.config.detail)]
        )
    else:
        yield from _by_cause(CONFIG, subject, gds, node)


def _filesystem(gds: Gds, node: Node) -> Iterator[Outcome]:
    ways = _candidates(node)
    suitable = [way for way in ways if _suits(way)]
    if not ways:
        yield _NO_MOUNTS
    elif any(way.doubt is None for way in suitable):
        yield PASS
    elif suitable:
        yield from (Unread(way.doubt, way.mount.mount) for way in suitable if way.doubt is not None)
    else:
        # Beside data drives, a share that was never set up for RDMA is not what went wrong.
        local = [way for way in ways if _is_for_data(way) and not way.mount.is_network]
        for mount, obstacles, *_ in local or ways:
            options = ",".join((mount.filesystem, *mount.options))
            evidence = [Evidence("mounted as", options, source=mount.source)]
            summary = f"{_cost(gds)}: {'; '.join(each.words for each in obstacles)}"
            yield Fault(mount_subject(mount), summary, evidence, advice=obstacles[0].advice)


def _drives(node: Node) -> list[Part]:
    """pcie.acs and gdr.iommu already judge the adapters."""
    parts = (p for way in _candidates(node) if _suits(way) for p in sources_of(way.mount, node))
    return list(dict.fromkeys(part for part in parts if part.role is Role.NVME))


def _acs(gds: Gds, node: Node) -> Iterator[Outcome]:
    redirecting: dict[str, str] = {}
    affected = []
    gpus = node.graph.gpus
    around = node.graph.surroundings(gpus)
    pairs = ((gpus[n], drive) for drive in _drives(node) for n in on_one_switch(around.of(drive)))
    for gpu, drive in pairs:
        ports = switch_ports(gpu, drive, node)
        if found := {p.address: p.cite("acs_redirect") for p in ports if p.acs_redirect is True}:
            redirecting |= found
            affected.append(f"{drive.label} to {gpu.label}")
        elif ports:  # Upstream ports, which lie between these two, may not tell.
            ends = (ports[0].acs_redirect, ports[-1].acs_redirect)
            yield next((reading for reading in ends if isinstance(reading, Missing)), PASS)
    if redirecting:
        summary = f"ACS sends {counted(len(affected), 'storage path')} through the CPU"
        yield acs_fault(redirecting, affected, summary)


def _iommu(gds: Gds, node: Node) -> Iterator[Outcome]:
    modes = {drive: iommu_of(drive, node) for drive in _drives(node) if minds_the_iommu(node)}
    wrong = [drive for drive, mode in modes.items() if mode in TRANSLATING]
    for drive, mode in modes.items():
        if drive not in wrong:
            yield Unread(mode, drive.label) if isinstance(mode, Missing) else PASS
    if wrong:
        evidence = [
            Evidence("IOMMU mode", str(modes[wrong[0]]), "off or identity"),
            Evidence("for", listed(drive.label for drive in wrong)),
        ]
        summary = "the IOMMU's mode does not suit GPUDirect Storage"
        yield Fault(Subject("host", wrong[0].pci), summary, evidence)


def _path(gds: Gds, node: Node) -> Iterator[Outcome]:
    if not (ways := node.once(_ways)):
        yield _NO_MOUNTS
    # A node may have a hundred home folders mounted, and those that suit matter most.
    yield from describe_paths(sorted(ways, key=lambda way: not _suits(way)), gds, node)


JUDGES: dict[str, Callable[[Gds, Node], Iterator[Outcome]]] = {
    "driver": _driver,
    "config": _config,
    "filesystem": _filesystem,
    "acs": _acs,
    "iommu": _iommu,
    "path": _path,
}
