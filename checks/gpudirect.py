"""What GPUDirect needs besides a short path: ACS, the IOMMU, a kernel module, BAR1 and memlock."""

import re
from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import gpu_rule, rule
from nodevet.model.findings import Evidence, Severity, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.rdma import PortState
from nodevet.model.reading import UNTOLD, Missing, value_or
from nodevet.topology.graph import Part, on_one_switch

_MIB = 1 << 20
_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_FIRST_KERNEL_WITH_DMA_BUF = (5, 12)
_TRANSLATING = ("DMA", "DMA-FQ")
_HOST = Subject("host")


def _live_nics(node: Node) -> list[Part]:
    """Those that jobs could use: all but the ones whose every port is known to be down."""
    dead = {
        n.name for n in node.all_nics if n.ports and all(p.state is PortState.DOWN for p in n.ports)
    }
    return [
        nic
        for nic in node.graph.nics
        if nic.label not in dead and not node.ignores(nic.label, nic.pci)
    ]


def _uses_rdma(node: Node) -> bool:
    return bool(node.graph.gpus and node.once(_live_nics))


def _switched_peers(node: Node) -> Iterator[tuple[Part, Part]]:
    graph = node.graph
    nics, gpus = node.once(_live_nics), graph.gpus
    yield from ((gpus[a], nics[b]) for a, b in _neighbours(node, nics))
    if not graph.nvswitches:  # Where NVLinks are untold, a board with NVSwitches still has them.
        pairs = ((gpus[a], gpus[b]) for a, b in _neighbours(node, gpus) if a < b)
        yield from ((a, b) for a, b in pairs if (a.index, b.index) not in (graph.nvlinks or {}))


def _neighbours(node: Node, others: list[Part]) -> Iterator[tuple[int, int]]:
    """The position of a GPU, and of one of the others that is on its switch."""
    around = node.graph.surroundings(others)
    for position, paths in enumerate(map(around.of, node.graph.gpus)):
        yield from ((position, other) for other in on_one_switch(paths))


@rule("pcie.acs")
def acs(node: Node) -> Iterator[Outcome]:
    if isinstance(node.snapshot.pci, Missing):
        yield node.snapshot.pci
    redirecting: dict[str, str] = {}
    affected = []
    for a, b in () if node.host.virtual is True else _switched_peers(node):
        ports = [
            node.pci.devices[p] for p in node.graph.bridges_between(a, b) if p in node.pci.devices
        ]
        if found := {p.address: p.cite("acs_redirect") for p in ports if p.acs_redirect is True}:
            redirecting |= found
            affected.append(f"{a.label} to {b.label}")
            continue
        # Only downstream ports redirect, and upstream ones may not even say so.
        ends = [node.pci.ancestors(part.pci or "")[:1] for part in (a, b)]
        readings = [p.acs_redirect for p in ports if [p.address] in ends] or [UNTOLD]
        yield next((reading for reading in readings if isinstance(reading, Missing)), PASS)
    if redirecting:
        summary = f"ACS sends the traffic of {counted(len(affected), 'peer path')} through the CPU"
        yield acs_fault(redirecting, affected, summary)


def acs_fault(redirecting: dict[str, str], affected: list[str], summary: str) -> Fault:
    """`redirecting` has each port's address, and where its setting was read."""
    first = min(redirecting)
    evidence = [
        Evidence("redirect is on at", listed(sorted(redirecting)), source=redirecting[first]),
        Evidence("paths through the CPU", listed(affected, 4)),
    ]
    name = f"PCIe port {first}" if len(redirecting) == 1 else f"{len(redirecting)} PCIe ports"
    return Fault(Subject(name, first), summary, evidence)


@rule("gdr.iommu")
def iommu(node: Node) -> Iterator[Outcome]:
    if not _uses_rdma(node) or node.host.virtual is True:
        yield NOT_APPLICABLE
        return
    models = filter(None, map(node.model_on_bus, node.gpus_on_bus))  # These need no driver.
    grace = any(map(node.graph.is_superchip, node.graph.gpus)) or any(
        model.form == "superchip" for model in models
    )
    wrong = []
    # On Grace a GPU's own group passes through by design; the setting shows on the NICs.
    for part in (*(() if grace else node.graph.gpus), *node.once(_live_nics)):
        device = node.pci.devices.get(part.pci or "")
        if device is None or isinstance(device.iommu, Missing):
            yield Unread(
                UNTOLD if device is None or isinstance(device.iommu, str) else device.iommu,
                part.label,
            )
        elif (device.iommu in _TRANSLATING) == grace:
            yield PASS
        else:
            wrong.append((part, device))
    if wrong:
        device = wrong[0][1]
        wanted = "translating, on Grace" if grace else "off or identity"
        evidence = [
            Evidence("IOMMU mode", str(device.iommu), wanted, device.cite("iommu")),
            Evidence("for", listed(part.label for part, _ in wrong)),
        ]
        advice = "boot with the IOMMU on, and without iommu.passthrough=1" if grace else None
        summary = "the IOMMU's mode does not suit GPUDirect RDMA"
        yield Fault(Subject("host", device.address), summary, evidence, advice=advice)


@rule("gdr.module")
def module(node: Node) -> Iterator[Outcome]:
    host = node.host
    release = re.match(r"([0-9]{1,3})\.([0-9]{1,3})", value_or(host.kernel, ""))
    new_kernel = release and (int(release[1]), int(release[2])) >= _FIRST_KERNEL_WITH_DMA_BUF
    has_peermem = not set(_PEER_MEMORY_MODULES).isdisjoint(value_or(host.modules, ()))
    readings = (host.modules, host.open_kernel_module, host.kernel)
    if not _uses_rdma(node):
        yield NOT_APPLICABLE
    elif has_peermem or (host.open_kernel_module is True and new_kernel):
        yield PASS
    elif unread := [reading for reading in readings if isinstance(reading, Missing)]:
        yield unread[0]
    else:
        flavour = "open" if host.open_kernel_module is True else "closed"
        evidence = [
            Evidence("nvidia_peermem", "not loaded", source=host.cite("modules")),
            Evidence(
                "for dma-buf",
                f"{flavour} module on Linux {host.kernel}",
                "the open one on 5.12 or later",
            ),
        ]
        yield Fault(
            _HOST, "with neither nvidia_peermem nor dma-buf, NICs cannot reach GPU memory", evidence
        )


@gpu_rule("gdr.bar1")
def bar1(gpu: Gpu, node: Node) -> Outcome:
    model, least = node.model(gpu), node.thresholds.bar1_mib * _MIB
    if not _uses_rdma(node) or (model and model.form == "superchip"):
        return NOT_APPLICABLE
    if isinstance(gpu.bar1_bytes, Missing):
        return gpu.bar1_bytes
    if gpu.bar1_bytes >= least:
        return PASS
    odd = any(value_or(other.bar1_bytes, 0) >= least for other in node.like_gpus(gpu))
    size = f"{gpu.bar1_bytes // _MIB} MiB"
    evidence = [Evidence("BAR1", size, f"{least // _MIB:,} MiB or more", gpu.cite("bar1_bytes"))]
    severity = None if odd or (model and model.form == "baseboard") else Severity.INFO
    return Fault(
        node.gpu_subject(gpu), f"a NIC can map only {size} of its memory", evidence, severity
    )


@rule("gdr.memlock")
def memlock(node: Node) -> Iterator[Outcome]:
    limit = node.host.memlock_bytes
    if not _uses_rdma(node):
        yield NOT_APPLICABLE
    elif isinstance(limit, Missing):
        yield limit
    elif limit < 0 or limit >= node.thresholds.memlock_mib * _MIB:
        yield PASS
    else:
        evidence = [
            Evidence("hard limit", f"{limit >> 10:,} KiB", "unlimited", "/proc/self/limits")
        ]
        note = "this is the limit of the process that ran the check; jobs may have another"
        yield Fault(_HOST, "the limit on locked memory is too low for RDMA", evidence, note=note)
