"""NCCL's topology XML: what NCCL_TOPO_DUMP_FILE writes, and the hint files of cloud vendors."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.wiring.counted_links import MOST_LINKS, Bundle, links_from
from nodevet.evidence.wiring.pci_bus import finish, host_of, numbers_of
from nodevet.evidence.wiring.pci_names import BRIDGE, ETHERNET, GPU, NVSWITCH
from nodevet.evidence.wiring.xml_blocks import Element, documents
from nodevet.model.cpus import parse_mask
from nodevet.model.gpu import C2cLink, FarEnd, Gpu
from nodevet.model.host import Host, NumaNode
from nodevet.model.pci import GENERATION_BY_GTS, NVIDIA, PciDevice, Role, pci_address
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD, Missing, Reading, Why
from nodevet.model.snapshot import Input, Snapshot
from nodevet.model.wiring import StatedWiring

_OPENING = re.compile(r"<system(?:\s+version\s*=|\s*>|\s*$)|<cpu\s[^<>]{0,200}numaid=")
_MADE_UP_DOMAIN = "ffff:"
_NO_ID = (None, 0, 0xFFFF)
_POWER_NPU = 0x068001
_ARCHITECTURES = {60: "Pascal", 70: "Volta", 75: "Turing", 80: "Ampere", 86: "Ampere", 89: "Ada"}
_ARCHITECTURES |= {90: "Hopper", 100: "Blackwell", 103: "Blackwell"}
_SELF_TARGET = Missing(Why.ABSENT, "the file gives the GPU itself as the far end of its NVLinks")
_CUT = Missing(Why.ABSENT, "the file is cut short in this GPU's links")


@dataclass
class _Machine:
    is_dump: bool  # A hint file has no gpu elements, and its link figures are only advice.
    devices: list[PciDevice] = field(default_factory=list)
    gpus: dict[str, tuple[Element, PciDevice]] = field(default_factory=dict)
    nics: dict[str, Nic] = field(default_factory=dict)
    busless: dict[str, list[Reading[str]]] = field(default_factory=dict)  # A NIC's cpus.
    nodes: dict[int, NumaNode] = field(default_factory=dict)


def read(text: Text) -> Iterator[Piece]:
    for root, lines, incomplete in documents(text, _OPENING, "system"):
        hosts: dict[str, list[Element]] = {}  # A job on a multi-node fabric dumps all its hosts.
        for cpu in root.all("cpu"):
            if "numaid" in cpu.attributes or cpu.all("pci"):
                hosts.setdefault(cpu.get("host_hash"), []).append(cpu)
        described = Input(name=text.name, format="NCCL XML", lines=lines, incomplete=incomplete)
        several = len(hosts) > 1 and "" not in hosts
        for host, cpus in hosts.items() if several else [("", list(chain(*hosts.values())))]:
            if cpus:
                yield Piece(described, replace(_snapshot(cpus), hostname=host or None))


def _snapshot(cpus: list[Element]) -> Snapshot:
    machine = _Machine(is_dump=any(each.tag == "gpu" for cpu in cpus for each in cpu.walk()))
    for position, cpu in enumerate(cpus):
        number = cpu.number("numaid")
        if number is not None:
            affinity = parse_mask(cpu.get("affinity")) or UNTOLD
            machine.nodes[number] = NumaNode(source=cpu.source, number=number, cpus=affinity)
        # NCCL keeps no host bridges, so all that hangs off one cpu is taken to share one.
        root = PciDevice(
            address="",
            host_bridge=f"cpu {position if number is None else number}",
            numa_node=UNTOLD if number is None else number,
        )
        _descend(cpu, root, machine)
    devices = finish(machine.devices)
    gpus = _gpus(machine)
    made_up = next((d for d in devices if d.address.startswith(_MADE_UP_DOMAIN)), None)
    return Snapshot(
        gpus=gpus or UNTOLD,
        pci=devices or UNTOLD,
        nics=tuple(machine.nics.values()) or UNTOLD,
        numa_nodes=tuple(node for _, node in sorted(machine.nodes.items())) or UNTOLD,
        wiring=_busless_paths(machine, gpus),
        host=Host(source=made_up.source, virtual=True) if made_up else host_of(devices),
    )


def _descend(element: Element, above: PciDevice, machine: _Machine) -> None:
    for child in element.children:
        if child.tag == "pci" and (address := pci_address(child.get("busid"))):
            machine.devices.append(device := _device(child, address, above, machine.is_dump))
            _descend(child, device, machine)
        elif child.tag == "gpu" and above.role is Role.GPU:
            machine.gpus.setdefault(above.address, (child, above))  # Each rank may repeat it.
        elif child.tag == "nic":
            for net in child.all("net"):
                for name in filter(None, net.get("name").split("+")):  # Fused ports share one.
                    nic = Nic(source=net.source, name=name[:64], pci=above.address or UNTOLD)
                    machine.nics.setdefault(nic.name, nic)
                    if not above.address:
                        machine.busless.setdefault(nic.name, []).append(above.host_bridge)


def _device(pci: Element, address: str, above: PciDevice, is_dump: bool) -> PciDevice:
    code = _class_of(pci)
    vendor, product = pci.number("vendor", 16), pci.number("device", 16)
    if vendor in _NO_ID:  # NCCL drives no other maker's GPUs.
        vendor = NVIDIA if code in (0x0300, GPU) else None
    device = PciDevice(
        source=pci.source,
        address=address,
        parent=above.address or None,
        host_bridge=above.host_bridge,
        numa_node=above.numa_node,
        whole_switch=code == BRIDGE,
        class_code=code,
        vendor=vendor or UNTOLD,
        device=UNTOLD if product is None or product in _NO_ID else product,
    )
    if not is_dump or address.startswith(_MADE_UP_DOMAIN):
        return device
    # These are the most that both ends can do, and not what the link has trained to.
    speed = re.match(r"([0-9]{1,3}(?:\.[0-9])?) ?GT/s", pci.get("link_speed"))
    generation = GENERATION_BY_GTS.get(float(speed[1])) if speed else None
    width = pci.number("link_width")
    known = width in (1, 2, 4, 8, 12, 16, 32)
    return replace(
        device, max_generation=generation or UNTOLD, max_width=width if width and known else UNTOLD
    )


def _class_of(pci: Element) -> Reading[int]:
    if code := pci.number("class", 16):
        return code >> 8
    inside = (("gpu", GPU), ("nic", ETHERNET), ("pci", BRIDGE))
    return next((code for tag, code in inside if pci.all(tag)), UNTOLD)


def _gpus(machine: _Machine) -> tuple[Gpu, ...]:
    found = list(machine.gpus.values())
    bundles = [[_bundle(link, machine.gpus) for link in gpu.all("nvlink")] for gpu, _ in found]
    indices = [element.number("dev") for element, _ in found]
    numbered = len(set(indices)) == len(indices)
    gpus = []
    for (element, device), own, index in zip(found, bundles, indices, strict=True):
        architecture = _ARCHITECTURES.get(element.number("sm") or 0, UNTOLD)
        links = links_from(own, bundles, architecture) if element.closed else _CUT
        if any(bundle.far_pci == device.address for bundle in own):
            links = _SELF_TARGET
        gpu = Gpu(
            source=element.source,
            cites={"pci": device.source, "device_id": device.source},
            index=index if numbered else None,
            pci=device.address,
            device_id=device.device,
            architecture=architecture,
            nvlinks=links,
            c2c_links=_c2c_links(element),
        )
        gpus.append(gpu)
    return tuple(sorted(gpus, key=lambda gpu: gpu.index or 0))


def _bundle(link: Element, gpus: Collection[str]) -> Bundle:
    target, kind = pci_address(link.get("target")), link.number("tclass", 16) or 0
    if target and numbers_of(target)[2] > 0x1F:  # All ones, where a hypervisor hides the switch.
        target = None
    far_end: Reading[FarEnd] = UNTOLD
    if kind == _POWER_NPU:
        far_end = FarEnd.CPU
    elif kind >> 8 == NVSWITCH or link.get("target").startswith("ffff"):
        far_end = FarEnd.SWITCH
    elif kind >> 16 == 0x03 or target in gpus:
        far_end = FarEnd.GPU
    return Bundle(link.number("count") or 0, far_end, target or UNTOLD, link.source)


def _c2c_links(gpu: Element) -> Reading[tuple[C2cLink, ...]]:
    for c2c in gpu.all("c2c"):
        speed, count = c2c.number("bw") or UNTOLD, min(c2c.number("count") or 0, MOST_LINKS)
        return tuple(C2cLink(index=n, up=True, speed_mbps=speed) for n in range(count)) or UNTOLD
    return UNTOLD


def _busless_paths(machine: _Machine, gpus: tuple[Gpu, ...]) -> Reading[StatedWiring]:
    """A NIC with no PCI address hangs straight off a cpu, which is all that says where it is."""
    cpus = {device.address: device.host_bridge for device in machine.devices}
    paths = tuple(
        (gpu.label, nic, "PHB" if cpus[gpu.pci] in own else "SYS")
        for nic, own in machine.busless.items()
        for gpu in gpus
        if isinstance(gpu.pci, str)
    )
    if not paths:
        return UNTOLD
    return StatedWiring(source=machine.nics[paths[0][1]].source, paths=paths, shows_nvlink=False)
