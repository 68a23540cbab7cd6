"""Lists a node's parts with the facts that should not change from one day to the next."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.nvlink import links_of
from nodevet.model.pci import Role
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, first_known
from nodevet.rules.profile import Expect, Fact, KnownPart
from nodevet.topology.graph import Part

IDENTITY = ("hostname", "serial", "uuid", "guid")
# Less of these is worse. Memory sizes move a little with firmware, so they get some slack.
CAPACITIES = ("pcie_width", "pcie_generation", "nvlinks_up", "c2c_links_up", "cpus", "memory_gib")
PORT_RATE = "port{}_gbps"  # 0 for a port that is not active.


def _known(**facts: object) -> dict[str, Fact]:
    return {name: fact for name, fact in facts.items() if isinstance(fact, str | int | float)}


def _link(node: Node, address: str | None) -> dict[str, Fact]:
    """An idle GPU's link is given at its waking speed."""
    link = node.graph.link_of(address or "")
    return _known(pcie_width=link.width, pcie_generation=link.generation) if link else {}


def known_parts(node: Node) -> list[KnownPart]:
    graph = node.graph
    parts = [_host(node), *(_gpu(node, part) for part in graph.gpus)]
    parts += [_nic(node, part) for part in graph.nics]
    parts += [
        KnownPart(kind="nvswitch", name=part.label, pci=part.pci) for part in graph.nvswitches
    ]
    parts += [*_switches(node), *(_drive(node, part) for part in graph.drives)]
    return [part for part in parts if not node.ignores(part.name, part.pci)]


def _host(node: Node) -> KnownPart:
    host, memory = node.host, node.host.memory_total_bytes
    facts = _known(
        hostname=node.snapshot.hostname,
        serial=host.serial,
        product=host.product,
        bios=host.bios,
        kernel=host.kernel,
        driver=first_known(node.snapshot.driver.version, host.nvidia_module_version),
        cpus=host.cpus,
        memory_gib=None if isinstance(memory, Missing) else memory >> 30,
        numa_nodes=None
        if isinstance(node.snapshot.numa_nodes, Missing)
        else len(node.graph.cpu_nodes),
    )
    return KnownPart(kind="host", name="host", facts=facts)


def _placed(node: Node, part: Part) -> dict[str, Fact]:
    device = node.pci.devices.get(part.pci or "")
    slot = node.pci.devices.get(device.parent or "") if device else None
    return _link(node, part.pci) | _known(
        numa=part.numa,
        iommu=device.iommu if device else None,
        acs_redirect=slot.acs_redirect if slot else None,
    )


def _gpu(node: Node, part: Part) -> KnownPart:
    path = node.graph.nic_path(part)
    facts = _placed(node, part) | _known(nic_path=path.value if path else None)
    if (gpu := node.graph.readings(part)) and gpu.trouble is None:
        links = links_of(gpu)
        counted = (
            links
            and gpu.mig_enabled is not True
            and not any(isinstance(x.state, Missing) for x in links)
        )
        c2c = node.graph.c2c_links(part)
        facts |= _known(
            model=gpu.name,
            serial=gpu.serial,
            uuid=gpu.uuid,
            vbios=gpu.vbios,
            ecc=gpu.ecc_enabled,
            mig=gpu.mig_enabled,
            power_limit_w=gpu.power_limit_w,
            nvlinks_up=sum(link.is_up for link in links) if counted else None,
            c2c_links_up=sum(link.up is True for link in c2c) if c2c else None,
        )
    return KnownPart(kind="gpu", name=part.label, pci=part.pci, facts=facts)


def _nic(node: Node, part: Part) -> KnownPart:
    facts = _placed(node, part)
    for nic in (nic for nic in node.all_nics if nic.name == part.label):
        facts |= _known(name=nic.name, model=nic.model, firmware=nic.firmware, guid=nic.guid)
        for port in (port for port in nic.ports if not isinstance(port.state, Missing)):
            rate = port.rate_gbps if port.state is PortState.ACTIVE else 0
            facts |= _known(**{PORT_RATE.format(port.number): rate})
    return KnownPart(kind="nic", name=part.label, pci=part.pci, facts=facts)


def _drive(node: Node, part: Part) -> KnownPart:
    facts = _link(node, part.pci)
    drives = node.snapshot.nvme
    for drive in () if isinstance(drives, Missing) else drives:
        if drive.name == part.label:
            facts |= _known(model=drive.model, serial=drive.serial, firmware=drive.firmware)
    return KnownPart(kind="nvme", name=part.label, pci=part.pci, facts=facts)


def _switches(node: Node) -> Iterator[KnownPart]:
    served = (p for p in node.graph.parts if p.role in (Role.GPU, Role.NIC) and p.pci)
    for address in sorted({up for part in served for up in node.pci.uplinks(part.pci or "")}):
        name = f"PCIe switch {address}"
        yield KnownPart(kind="switch", name=name, pci=address, facts=_link(node, address))


def counts_of(node: Node) -> Expect:
    """What still holds for evidence that names no addresses."""
    active = sum(each.port.state is PortState.ACTIVE for each in node.ports)
    return Expect(
        gpus=len(node.graph.gpus),
        nvswitches=len(node.nvswitches) or None,
        active_ports=active or None,
    )
