"""One device of an lspci listing: its first line, and the details that -v and -vv add."""

import re
from dataclasses import dataclass, field
from typing import Any

from nodevet.evidence.pieces import Line, Text
from nodevet.evidence.wiring.pci_bus import bus_of, numbers_of
from nodevet.evidence.wiring.pci_names import BRIDGE, CLASSES, product
from nodevet.model.pci import GENERATION_BY_GTS, PciDevice, pci_address
from nodevet.model.reading import Missing, Why

_HEX = "[0-9a-fA-F]"
ADDRESS = rf"(?:{_HEX}{{4,8}}:)?{_HEX}{{2}}:[01]{_HEX}\.[0-7]"
_HEADING = re.compile(
    rf"\s*(?:{ADDRESS}/){{0,32}}({ADDRESS})\s+"
    r"(?:(?:Class )?([0-9a-f]{4})|([A-Z3][A-Za-z0-9 /+-]{1,50}?)(?: \[([0-9a-f]{4})\])?):\s+(\S.*)"
)
_DETAIL = re.compile(
    r"\s*(?:(Lnk(?:Cap|Sta)|ACSCtl|Bus|NUMA node|Flags|Physical Slot|Kernel driver in use"
    r"|Capabilities|Initial VFs|VF offset|Control):\s*(.*)|(!!! Unknown header type 7f))"
)
_SPEED = re.compile(r"Speed ([0-9]{1,3}(?:\.[0-9])?) ?GT/s")
_WIDTH = re.compile(r"Width x([0-9]{1,2})\b")
_BUSES = re.compile(r"secondary=([0-9a-f]{2}), subordinate=([0-9a-f]{2})")
_REDIRECT = re.compile(r"ReqRedir([+-])\s+CmpltRedir([+-])")
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
_MOST_VFS = 2048

_DENIED = Missing(Why.DENIED, "lspci was run without root", "save the output of: sudo lspci -vvv")
_NO_WIDTH = Missing(Why.UNSUPPORTED, "the link is virtual or down, so it has no width")
_LINK_FIELDS = ("generation", "max_generation", "width", "max_width")


@dataclass
class Entry:
    """The first value for each field stands, since grep can leave a later device's lines here."""

    address: str
    line: Line
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, Line] = field(default_factory=dict)
    buses: range = range(0)  # Those below a bridge.
    capabilities: list[str] = field(default_factory=list)
    decoded: bool = False  # Whether this is -vv, which shows what is inside the capabilities.
    detailed: bool = False
    vf_count: int = 0
    vfs: list[str] = field(default_factory=list)

    def note(self, line: Line, **values: object) -> None:
        for name, value in values.items():
            if name not in self.values:
                self.values[name], self.lines[name] = value, line

    def has(self, capability: str) -> bool:
        return any(capability in each for each in self.capabilities)

    def device(self, text: Text) -> PciDevice:
        cites = {name: text.cite(line) for name, line in self.lines.items() if line != self.line}
        return PciDevice(
            source=text.cite(self.line), cites=cites, address=self.address, **self.values
        )


def entry_of(line: Line) -> Entry | None:
    if not (match := _HEADING.match(line.text)) or not (address := pci_address(match[1])):
        return None
    _, bare_code, kind, code, description = match.groups()
    entry = Entry(address, line)
    entry.note(line, **product(description)._asdict())
    if bare_code or code:
        entry.note(line, class_code=int(bare_code or code, 16))
    elif kind.lower() in CLASSES:
        entry.note(line, class_code=CLASSES[kind.lower()])
    # Any other revision proves nothing: newer versions print the one that the kernel remembers.
    if "(rev ff)" in description:
        entry.note(line, responds=False)
    return entry


def add_detail(entry: Entry, line: Line, *, may_be_cut: bool) -> None:
    entry.detailed = True
    if "SMDL=SW_MNG" in line.text:  # In its vital product data.
        entry.note(line, manages_nvswitches=True)
    if not (match := _DETAIL.match(line.text)):
        return
    key, value = match[1], (match[2] or "").strip()
    if match[3]:
        entry.values["responds"], entry.lines["responds"] = False, line
    elif key in ("LnkCap", "LnkSta"):
        _add_link(entry, line, "max_" if key == "LnkCap" else "", may_be_cut=may_be_cut)
    elif key in ("Control", "Flags", "NUMA node"):
        entry.decoded |= key == "Control"
        entry.note(line, responds=True)
        if node := re.search(r"NUMA node:? ([0-9]{1,4})\b", line.text):
            entry.note(line, numa_node=int(node[1]))
    elif key == "Bus" and (buses := _BUSES.search(value)):
        if not entry.buses and int(buses[1], 16) > numbers_of(entry.address)[1]:
            entry.buses = range(int(buses[1], 16), max(int(buses[1], 16), int(buses[2], 16)) + 1)
    elif key == "ACSCtl" and (redirect := _REDIRECT.search(value)):
        if entry.values.get("class_code", BRIDGE) == BRIDGE:
            entry.note(line, acs_redirect="+" in redirect.groups())
    elif key == "Physical Slot" and value:
        entry.note(line, slot=value[:64])
    elif key == "Kernel driver in use" and value:
        _add_driver(entry, line, value[:64])
    elif key == "Capabilities":
        _add_capability(entry, line, value)
    elif key in ("Initial VFs", "VF offset"):
        _add_vfs(entry, value)


def _add_link(entry: Entry, line: Line, prefix: str, *, may_be_cut: bool) -> None:
    speed, width = _SPEED.search(line.text), _WIDTH.search(line.text)
    lanes = int(width[1]) if width else None
    if lanes is not None and lanes not in _WIDTHS:
        if not (may_be_cut and line.text.endswith("x3")):
            entry.note(line, **{f"{prefix}width": _NO_WIDTH, f"{prefix}generation": _NO_WIDTH})
        return
    if speed and (generation := GENERATION_BY_GTS.get(float(speed[1]))):
        entry.note(line, **{f"{prefix}generation": generation})
    if lanes and not (may_be_cut and line.text.rstrip().endswith("x1")):  # Of x16, perhaps.
        entry.note(line, **{f"{prefix}width": lanes})


def _add_driver(entry: Entry, line: Line, driver: str) -> None:
    entry.note(line, driver=driver)
    # The driver follows the last capability, so a bridge that has shown no ACS by now has none.
    listed_all = entry.decoded and any(re.match(r"\[\w{3} ", each) for each in entry.capabilities)
    if listed_all and entry.buses and not entry.has("Access Control"):
        entry.note(line, acs_redirect=False)


def _add_capability(entry: Entry, line: Line, value: str) -> None:
    if "access denied" not in value:
        entry.capabilities.append(value)
        return
    entry.note(line, **dict.fromkeys(_LINK_FIELDS, _DENIED))
    if entry.buses:
        entry.note(line, acs_redirect=_DENIED)


def _add_vfs(entry: Entry, value: str) -> None:
    if count := re.search(r"Number of VFs: ([0-9]{1,5})", value):
        entry.vf_count = min(int(count[1]), _MOST_VFS)
    elif layout := re.match(r"([0-9]{1,5}), stride: ([0-9]{1,5}),", value):
        _, bus, device, function = numbers_of(entry.address)
        domain = bus_of(entry.address).partition(":")[0]
        first = (bus << 8 | device << 3 | function) + int(layout[1])
        ids = (first + number * int(layout[2]) for number in range(entry.vf_count))
        entry.vfs = [f"{domain}:{n >> 8:02x}:{n >> 3 & 31:02x}.{n & 7}" for n in ids]
