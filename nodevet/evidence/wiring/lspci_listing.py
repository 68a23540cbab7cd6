"""lspci's list of devices: plain, -n, -nn, -D, -k, and -v to -vvv."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.wiring.lspci_device import ADDRESS, Entry, add_detail, entry_of
from nodevet.evidence.wiring.pci_bus import bus_of, finish, host_of, numbers_of
from nodevet.evidence.wiring.pci_names import AMD, BRIDGE, INTEL
from nodevet.evidence.wiring.surroundings import arguments_in, is_elision, is_prompt, is_selection
from nodevet.model.host import NumaNode
from nodevet.model.pci import PciDevice, Role, pci_address
from nodevet.model.reading import UNTOLD, Missing, value_or
from nodevet.model.snapshot import Input, Snapshot

# How a detail begins, for pastes that have lost their indentation.
_LIKE_A_DETAIL = re.compile(
    r"\s*(?:[A-Z\[][\w /\[\]-]{1,40}[:=]\s*\S|[\w<>-]{2,30}[+-](?:\s|$)|[0-9a-f]{2,3}: |!!!|pcilib:"
    r"|lspci:|(?:\[virtual\] )?(?:Memory|I/O|Expansion ROM) |MaxPayload|Slot #|End\s*$|BAR \d)"
)
_SELECTED = re.compile(rf"\s-[a-zA-Z]{{0,8}}s\s*((?:{ADDRESS})|[0-9a-fA-F:]{{5,14}})(?:\s|$)")
_MOST_STRAY_LINES = 3  # In a row. Mail programs wrap long lines; more than this ends a listing.

_CHIPSET_CLASSES = (0x0600, 0x0601)
_LAST_INTEL_BUS, _LAST_AMD_ROOT = 0xFE, 0xE0
_FIRST_RANDOM_DOMAIN = 0x1000
_VMD_DOMAINS = 0x10000  # These hang below a device in another domain.


@dataclass
class _Listing:
    selection: bool
    last: Line
    entries: list[Entry] = field(default_factory=list)
    gaps: bool = False
    finished: bool = False  # A prompt follows.


def read(text: Text) -> Iterator[Piece]:
    listings = list(_listings([line for line in text.lines if line.text.strip()]))
    # One command may show the switches and another the GPUs, as in a bug report.
    everywhere = _bridges_by_bus([entry for each in listings for entry in each.entries])
    for listing in listings:
        if any({"class_code", "width"} & entry.values.keys() for entry in listing.entries):
            yield _piece(listing, everywhere | _bridges_by_bus(listing.entries), text)


def _listings(lines: Sequence[Line]) -> Iterator[_Listing]:
    listing: _Listing | None = None
    entry: Entry | None = None
    strays = 0
    for at, line in enumerate(lines):
        if found := entry_of(line):
            if listing and not _follows(found, listing):
                yield listing
                listing = None
            listing = listing or _Listing(is_selection(lines, at), line)
            listing.entries.append(entry := found)
            listing.last, strays = line, 0
        elif (arguments := arguments_in(line)) is not None or (listing and is_prompt(line)):
            if listing:
                listing.finished = not strays and is_prompt(line)
                yield listing
            # `lspci -s ADDRESS -vv | grep Lnk` names its device only in the command.
            selected = _SELECTED.search(arguments or "")
            address = pci_address(selected[1]) if selected else None
            entry, strays = (Entry(address, line) if address else None), 0
            listing = _Listing(True, line, [entry]) if entry else None
        elif listing and entry and _is_detail(line, entry, strays):
            add_detail(entry, line, may_be_cut=at == len(lines) - 1)
            listing.last, strays = line, 0
        elif listing:
            strays += 1
            if is_elision(line):
                listing.gaps, entry = True, None
            if strays > _MOST_STRAY_LINES:
                yield listing
                listing = entry = None
    if listing:
        yield listing


def _follows(entry: Entry, listing: _Listing) -> bool:
    last = listing.entries[-1]
    return "vendor" in last.values and numbers_of(entry.address) > numbers_of(last.address)


def _is_detail(line: Line, entry: Entry, strays: int) -> bool:
    # Link lines that follow some prose are another command's, and about who knows which device.
    if is_elision(line) or (strays and not entry.detailed and "Lnk" in line.text):
        return False
    return _indent(line) > _indent(entry.line) or bool(_LIKE_A_DETAIL.match(line.text))


def _indent(line: Line) -> int:
    return len(line.text) - len(line.text.lstrip())


def _bridges_by_bus(entries: Sequence[Entry]) -> dict[str, Entry]:
    bridges = (entry for entry in entries if entry.buses)
    return {f"{b.address.partition(':')[0]}:{b.buses[0]:02x}": b for b in bridges}


def _piece(listing: _Listing, bridges: dict[str, Entry], text: Text) -> Piece:
    entries = listing.entries
    from_top = _starts_at_the_top(listing)
    # Only then is a device that no bridge claims known to be on a root bus.
    shows_tree = from_top and any(entry.buses for entry in entries)
    physical = {vf: entry for entry in entries for vf in entry.vfs if vf != entry.address}
    devices = finish(
        [_placed(e, physical.get(e.address, e), bridges, shows_tree, text) for e in entries],
        physical,
    )
    incomplete = _shortfall(listing, from_top)
    whole = from_top and not incomplete and (listing.finished or _ends_the_bus(devices))
    nodes = {
        device.numa_node: NumaNode(source=device.cite("numa_node"), number=device.numa_node)
        for device in reversed(devices)
        if isinstance(device.numa_node, int)
    }
    snapshot = Snapshot(
        complete=frozenset({"pci"} if whole else ()),
        pci=devices,
        numa_nodes=tuple(node for _, node in sorted(nodes.items())) or UNTOLD,
        host=host_of(devices),
    )
    described = Input(
        name=text.name,
        format="lspci",
        lines=(entries[0].line.number, listing.last.number),
        incomplete=incomplete,
    )
    return Piece(described, snapshot)


def _placed(
    entry: Entry, physical: Entry, bridges: dict[str, Entry], shows_tree: bool, text: Text
) -> PciDevice:
    device = entry.device(text)
    parent = bridges.get(bus_of(physical.address))
    top = physical
    while above := bridges.get(bus_of(top.address)):  # Each is on a lower bus, so this ends.
        top = above
    rooted = (shows_tree or top.has("Root Port")) and numbers_of(top.address)[0] < _VMD_DOMAINS
    return replace(
        device,
        parent=parent.address if parent else None,
        host_bridge=bus_of(top.address) if rooted else UNTOLD,
    )


def _starts_at_the_top(listing: _Listing) -> bool:
    """A selection may come without its command, but then it lacks the machine's dull parts."""
    first = listing.entries[0]
    if listing.selection or listing.gaps or numbers_of(first.address)[1:] != (0, 0, 0):
        return False
    if numbers_of(first.address)[0] > 1:
        return False
    bridges_and_gpus = (*_CHIPSET_CLASSES, BRIDGE, 0x0680, 0x0300, 0x0302, 0x0403)
    networks = (0x0200, 0x0207)
    classes = {entry.values.get("class_code") for entry in listing.entries} - {None}
    vendors = {entry.values["vendor"] for entry in listing.entries if "vendor" in entry.values}
    return len(vendors) > 1 and bool(classes - {*bridges_and_gpus, *networks})


def _shortfall(listing: _Listing, from_top: bool) -> str:
    if listing.gaps:
        return "some of its lines were left out"
    reached = numbers_of(listing.entries[-1].address)[:2]
    for bridge in listing.entries if from_top and not listing.finished else ():
        leads_on = bridge.buses and (numbers_of(bridge.address)[0], bridge.buses[0]) > reached
        if leads_on and bridge.has("Upstream Port"):
            return f"it stops before the ports of the switch at {bridge.address}"
    return ""


def _ends_the_bus(devices: Sequence[PciDevice]) -> bool:
    """A listing has no end mark, but on most servers its last device can be told."""
    last = devices[-1]
    domain, bus, _, _ = numbers_of(last.address)
    if isinstance(last.class_code, Missing):
        return False
    if domain >= _FIRST_RANDOM_DOMAIN:
        # Drives behind VMD come last, as do the Hyper-V devices that have no fixed domain.
        fixed = [d for d in devices if d.role in (Role.GPU, Role.NVSWITCH)]
        return domain >= _VMD_DOMAINS or (
            bool(fixed) and all(numbers_of(d.address)[0] < _FIRST_RANDOM_DOMAIN for d in fixed)
        )
    if domain or last.role is not Role.OTHER:
        return False
    # The last CPU's own functions: on the top buses for Xeon, past the last slot for EPYC.
    vendor = value_or(last.vendor, None)
    return (vendor == INTEL and bus >= _LAST_INTEL_BUS) or (vendor == AMD and bus > _LAST_AMD_ROOT)
