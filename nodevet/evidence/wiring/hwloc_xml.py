"""The XML that lstopo exports, in versions 1, 2 and 3.

lstopo hides devices that it finds dull, so this is never the whole bus. Its link speed is one
figure that cannot be split into width and generation, and is left out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.wiring.hwloc_nvlinks import with_nvlinks
from nodevet.evidence.wiring.pci_bus import finish, host_of
from nodevet.evidence.wiring.pci_names import NVSWITCH
from nodevet.evidence.wiring.xml_blocks import Element, documents
from nodevet.model.cpus import parse_mask
from nodevet.model.gpu import Gpu
from nodevet.model.host import Host, NumaNode, NvmeController
from nodevet.model.pci import NVIDIA, PciDevice, Role, pci_address
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD, Reading, first_known
from nodevet.model.snapshot import Input, Snapshot

_OPENING = re.compile(r"<topology(?:\s+version\s*=|\s*>)")
_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]", re.I)
_ROOT_BUS = re.compile(r"([0-9a-f]{4,8}):\[([0-9a-f]{2})")
_HYPERVISORS = re.compile("QEMU|KVM|VMware|Virtual Machine|Xen|OpenStack|Google Compute|VirtualBox")
_COPROCESSOR = 0x0B40
_OPENFABRICS, _OPENFABRICS_BIT = 3, 32  # Version 3 made a mask of the kinds of OS device.


@dataclass
class _Machine:
    uses_masks: bool
    nodes: dict[int, NumaNode]
    devices: list[PciDevice] = field(default_factory=list)
    gpus: list[Gpu] = field(default_factory=list)
    nics: list[Nic] = field(default_factory=list)
    drives: dict[str, NvmeController] = field(default_factory=dict)
    owners: dict[str, PciDevice] = field(default_factory=dict)  # By hwloc's index of an object.


def read(text: Text) -> Iterator[Piece]:
    for root, lines, incomplete in documents(text, _OPENING, "topology"):
        if root.all("object"):
            described = Input(
                name=text.name, format="hwloc XML", lines=lines, incomplete=incomplete
            )
            yield Piece(described, _snapshot(root))


def _snapshot(root: Element) -> Snapshot:
    machine = _Machine(root.get("version")[:1] not in ("", "1", "2"), _numa_nodes(root))
    _descend(root, PciDevice(address=""), machine)
    devices = finish(machine.devices)
    top = root.all("object")[0]
    facts = _Facts(root, top)
    host = host_of(devices)
    if _HYPERVISORS.search(f"{facts.get('DMISysVendor')} {facts.get('DMIProductName')}"):
        host = Host(source=top.source, virtual=True)
    fields = {
        "vendor": "DMISysVendor",
        "product": "DMIProductName",
        "serial": "DMIProductSerial",
        "bios": "DMIBIOSVersion",
        "kernel": "OSRelease",
    }
    cites = facts.cites(**fields) | ({"virtual": host.source} if host.source else {})
    told = {name: facts.get(key) for name, key in fields.items()}
    hostname = facts.get("HostName")
    return Snapshot(
        hostname=hostname if isinstance(hostname, str) else None,
        host=replace(host, source=top.source, cites=cites, **told),
        gpus=with_nvlinks(machine.gpus, root, machine.owners) or UNTOLD,
        pci=devices or UNTOLD,
        nics=tuple(machine.nics) or UNTOLD,
        nvme=tuple(machine.drives.values()) or UNTOLD,
        numa_nodes=tuple(machine.nodes.values()) or UNTOLD,
    )


class _Facts:
    """The info elements of some objects. The first with a value stands."""

    def __init__(self, *objects: Element) -> None:
        infos = [info for each in objects for info in each.all("info") if info.get("value")]
        self._infos = {info.get("name"): info for info in reversed(infos)}

    def get(self, key: str) -> Reading[str]:
        return self._infos[key].get("value")[:200] if key in self._infos else UNTOLD

    def cites(self, **keys: str) -> dict[str, str]:
        return {name: self._infos[key].source for name, key in keys.items() if key in self._infos}


def _set(element: Element, name: str) -> tuple[int, ...] | None:
    """The complete set counts what a job's cgroup hides."""
    mask = element.get(f"complete_{name}") or element.get(name)
    return parse_mask(mask) if mask else None


def _numa_nodes(root: Element) -> dict[int, NumaNode]:
    objects = [each for each in root.walk() if each.tag == "object"]
    packages = [
        (each.number("os_index"), set(_set(each, "cpuset") or ()))
        for each in objects
        if each.get("type") in ("Package", "Socket")
    ]
    found = {o.number("os_index"): o for o in objects if o.get("type") == "NUMANode"}
    nodes: dict[int, NumaNode] = {}
    taken: set[int] = set()
    for number, element in sorted((n, o) for n, o in found.items() if n is not None):
        near = _set(element, "cpuset")
        sockets = [index for index, cpus in packages if not cpus.isdisjoint(near or ())]
        # hwloc gives a node of memory alone the CPUs near it, and Linux numbers such nodes last.
        own = None if near is None else tuple(cpu for cpu in near if cpu not in taken)
        taken.update(own or ())
        nodes[number] = NumaNode(
            source=element.source,
            number=number,
            cpus=UNTOLD if own is None else own,
            memory_bytes=_known(element.number("local_memory")),
            socket=_known(sockets[0] if len(sockets) == 1 and root.closed else None),
        )
    return nodes


def _known(number: int | None) -> Reading[int]:
    return UNTOLD if number is None else number


def _descend(element: Element, above: PciDevice, machine: _Machine) -> None:
    for child in element.all("object"):
        here = above
        if address := pci_address(child.get("pci_busid")):
            here = _device(child, address, above)
            machine.devices.append(here)
            machine.owners[child.get("gp_index")] = here
            _add_os_devices(child, here, machine)
        elif root_bus := _ROOT_BUS.match(child.get("bridge_pci")):
            here = replace(above, host_bridge=f"{root_bus[1]}:{root_bus[2]}")
        elif nodeset := parse_mask(child.get("nodeset")):
            with_cpus = [
                n for n in nodeset if n not in machine.nodes or machine.nodes[n].cpus != ()
            ]
            here = replace(above, numa_node=with_cpus[0] if len(with_cpus) == 1 else UNTOLD)
        _descend(child, here, machine)


def _device(element: Element, address: str, above: PciDevice) -> PciDevice:
    facts, ids = _Facts(element), _PCI_TYPE.match(element.get("pci_type"))
    device = PciDevice(
        source=element.source,
        cites=facts.cites(name="PCIDevice", slot="PCISlot"),
        address=address,
        parent=above.address or None,
        host_bridge=above.host_bridge,
        numa_node=above.numa_node,
        class_code=int(ids[1], 16) if ids else UNTOLD,
        vendor=int(ids[2], 16) if ids else UNTOLD,
        device=int(ids[3], 16) if ids else UNTOLD,
        name=facts.get("PCIDevice"),
        slot=facts.get("PCISlot"),
    )
    if (
        "NVSwitch" in (element.get("subtype"), facts.get("Type"))
        and device.role is not Role.NVSWITCH
    ):
        # Known only as the far end of an NVLink, so that its ids are all zeros.
        return replace(device, class_code=NVSWITCH, vendor=NVIDIA, device=UNTOLD)
    return device


def _add_os_devices(element: Element, device: PciDevice, machine: _Machine) -> None:
    children = [child for child in element.all("object") if child.get("type") == "OSDev"]
    machine.owners |= {child.get("gp_index"): device for child in children}
    drivers = [child for child in children if re.match("nvml|cuda", child.get("name"))]
    if device.role is Role.GPU and drivers:
        machine.gpus.append(_gpu(drivers, device))
    for child in children:
        name, facts, kind = child.get("name")[:64], _Facts(child), child.number("osdev_type") or 0
        is_rdma = kind & _OPENFABRICS_BIT if machine.uses_masks else kind == _OPENFABRICS
        if name and is_rdma and device.class_code != _COPROCESSOR:  # Xeon Phi poses as one.
            guid, cites = facts.get("NodeGUID"), facts.cites(guid="NodeGUID")
            nic = Nic(source=child.source, cites=cites, name=name, pci=device.address, guid=guid)
            machine.nics.append(nic)
        elif device.role is Role.NVME and (drive := re.match(r"nvme(?:[0-9]+c)?([0-9]+)n", name)):
            controller = NvmeController(
                source=child.source,
                cites=facts.cites(model="Model", serial="SerialNumber", firmware="Revision"),
                name=f"nvme{drive[1]}",
                pci=device.address,
                model=facts.get("Model"),
                serial=facts.get("SerialNumber"),
                firmware=facts.get("Revision"),
            )
            machine.drives.setdefault(controller.name, controller)


def _gpu(drivers: list[Element], device: PciDevice) -> Gpu:
    facts = _Facts(*drivers)
    # CUDA has an order of its own. Only NVML's is the one that nvidia-smi shows.
    numbers = (re.fullmatch("nvml([0-9]{1,4})", each.get("name")) for each in drivers)
    return Gpu(
        source=device.source,
        cites=facts.cites(name="GPUModel", uuid="NVIDIAUUID", serial="NVIDIASerial"),
        index=next((int(number[1]) for number in numbers if number), None),
        pci=device.address,
        device_id=device.device,
        name=first_known(facts.get("GPUModel"), device.name),
        uuid=facts.get("NVIDIAUUID"),
        serial=facts.get("NVIDIASerial"),
    )
