"""What the readers of the InfiniBand tools share: adapters and ports, gathered line by line."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from nodevet.evidence.pieces import Piece
from nodevet.evidence.state.blocks import (
    MAX_STRAY_LINES,
    NO_READING,
    Cell,
    piece,
    starts_other_output,
)
from nodevet.model.rdma import ETHERNET, INFINIBAND, Nic, Port, PortState
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot

Fields: TypeAlias = Mapping[str, tuple[str, Callable[[Cell], object]]]  # By the tool's label.

_STATES = {
    "down": PortState.DOWN,
    "init": PortState.INIT,
    "initializing": PortState.INIT,
    "armed": PortState.ARMED,
    "active": PortState.ACTIVE,
    "activedefer": PortState.ACTIVE,
}
_PHYSICAL_STATES = {
    "sleep": "Sleep",
    "polling": "Polling",
    "disabled": "Disabled",
    "portconfigurationtraining": "PortConfigurationTraining",
    "portconfigurationtrainning": "PortConfigurationTraining",  # As ibv_devinfo spells it.
    "linkup": "LinkUp",
    "linkerrorrecovery": "LinkErrorRecovery",
    "phytest": "Phy Test",
}
_LINK_LAYERS = {
    "infiniband": INFINIBAND,
    "ib": INFINIBAND,
    "ethernet": ETHERNET,
    "unknown": "Unknown",
    "unspecified": "Unknown",
}


def _letters(cell: Cell) -> str:
    """The tools spell one state as "LinkUp", "5: LinkUp" and "LINK_UP (5)"."""
    return re.sub(r"[^a-z]", "", cell.text.lower())


def state(cell: Cell) -> PortState | None:
    return _STATES.get(_letters(cell).removeprefix("port"))


def physical_state(cell: Cell) -> str | None:
    return _PHYSICAL_STATES.get(_letters(cell))


def link_layer(cell: Cell) -> str | None:
    return _LINK_LAYERS.get(_letters(cell))


def word(cell: Cell) -> str | None:
    return None if cell.open else cell.text[:80] or None


def number(cell: Cell) -> int | None:
    if cell.open or not re.fullmatch(r"0x[0-9a-fA-F]{1,8}|[0-9]{1,9}", cell.text):
        return None
    return int(cell.text, 16 if "x" in cell.text else 10)


def guid(cell: Cell) -> str | None:
    digits = cell.text.lower().removeprefix("0x").replace(":", "")
    return ":".join(re.findall("....", digits)) if re.fullmatch("[0-9a-f]{16}", digits) else None


def is_in_use(gid: str) -> bool:
    """An unused slot can hold the link-local prefix with no interface id after it."""
    return bool(gid.removeprefix("fe80").strip("0:"))


@dataclass
class Part:
    """An adapter or a port, as far as it has been read."""

    start: Cell
    readings: dict[str, Any] = field(default_factory=dict)
    cites: dict[str, str] = field(default_factory=dict)
    ports: dict[int, "Part"] = field(default_factory=dict)

    def put(self, name: str, value: object, cell: Cell) -> None:
        self.readings[name] = value
        self.cites[name] = cell.cite


class Adapters:
    """One run of a tool, and the runs before it."""

    def __init__(self, form: str, last_of_port: str) -> None:
        self._form, self._last_of_port = form, last_of_port
        self._pieces: list[Piece] = []
        self._nics: dict[str, Part] = {}
        self._last: Cell | None = None
        self._strays = 0
        self.nic: Part | None = None
        self.port: Part | None = None
        self.port_count: int | None = None  # What the current adapter says that it has.
        self.incomplete = ""

    def has(self, name: str, port: int | None = None) -> bool:
        return name in self._nics and (port is None or port in self._nics[name].ports)

    def keep(self, row: Cell) -> None:
        self._last, self._strays = row, 0

    def start_nic(self, row: Cell, name: str) -> Part:
        self.nic = self._nics.setdefault(name, Part(row))
        self.port = self.port_count = None
        self.keep(row)
        return self.nic

    def start_port(self, row: Cell, port: int) -> None:
        if self.nic:
            self.port = self.nic.ports[port] = Part(row)
            self.keep(row)

    def read_field(self, part: Part | None, fields: Fields, label: str, cell: Cell) -> bool:
        if part is None or label not in fields:
            return False
        name, parse = fields[label]
        if name in part.readings:  # Another program's line, or a port whose heading is gone.
            return False
        if (value := parse(cell)) is not None:
            part.put(name, value, cell)
        elif not cell.open:
            part.put(name, Missing(Why.FAILED, f"{cell.cite} has {cell.text[:80]!r} there"), cell)
        self.keep(cell)
        return True

    def pass_over(self, row: Cell) -> None:
        self._strays += 1
        if self._nics and (self._strays > MAX_STRAY_LINES or starts_other_output(row)):
            self.close()

    def close(self) -> None:
        if self._nics and self._last:
            first = next(iter(self._nics.values())).start
            nics = tuple(_nic(name, part) for name, part in self._nics.items())
            if any(nic.ports or nic.trouble is not None for nic in nics):
                snapshot, cut = Snapshot(nics=nics), self.incomplete or self._how_cut()
            else:
                snapshot, cut = Snapshot(), NO_READING
            self._pieces.append(piece(self._form, first, self._last, snapshot, cut))
        self._nics, self.incomplete = {}, ""
        self.nic = self.port = self.port_count = None

    def _how_cut(self) -> str:
        ports = [port for nic in self._nics.values() for port in nic.ports.values()]
        if self.nic is None or self.port is None or len(self.nic.ports) < (self.port_count or 0):
            return "it ends before an adapter's last port"
        told, first = self.port.readings, ports[0].readings
        alone = len(ports) == 1
        if "state" not in told or (
            self._last_of_port not in told and (alone or self._last_of_port in first)
        ):
            return "it ends in the middle of a port"
        return ""

    def pieces(self) -> Iterator[Piece]:
        self.close()
        return iter(self._pieces)


def _nic(name: str, part: Part) -> Nic:
    ports = tuple(
        Port(source=port.start.cite, cites=port.cites, number=number, **port.readings)
        for number, port in part.ports.items()
        if "state" in port.readings
    )
    return Nic(source=part.start.cite, cites=part.cites, name=name, ports=ports, **part.readings)
