"""The output of ibstat."""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import adapters
from nodevet.evidence.state.adapters import Adapters, Fields
from nodevet.evidence.state.blocks import Cell, rows
from nodevet.model.reading import Missing, Why

_QUOTED = r"['\u2018\u2019]([\w.-]{1,64})['\u2018\u2019]"
_ADAPTER = re.compile(rf"CA:? {_QUOTED}")
_PORT = re.compile(r"Port ([0-9]{1,3}):")
_PANIC = re.compile(rf"ibpanic: .*stat of IB device {_QUOTED} failed:? ?(.*)")
_RATE = re.compile(r"([0-9]{1,4}(?:\.[0-9])?)( .*)?")
_NO_START_OF_A_RATE = ("56", "100", "200", "400", "800")
_UNREAD = ("hardware version", "system image guid", "lmc", "capability mask", "port guid")


def _rate(cell: Cell) -> float | None:
    match = _RATE.fullmatch(cell.text)
    if not match or (cell.open and not match[2] and match[1] not in _NO_START_OF_A_RATE):
        return None
    return float(match[1])


_OF_ADAPTER: Fields = {
    "ca type": ("model", adapters.word),
    "firmware version": ("firmware", adapters.word),
    "node guid": ("guid", adapters.guid),
}
_OF_PORT: Fields = {
    "state": ("state", adapters.state),
    "physical state": ("physical_state", adapters.physical_state),
    "rate": ("rate_gbps", _rate),
    "base lid": ("lid", adapters.number),
    "sm lid": ("sm_lid", adapters.number),
    "link layer": ("link_layer", adapters.link_layer),
}


def read(text: Text) -> Iterator[Piece]:
    found = Adapters("ibstat", last_of_port="link_layer")
    lines = list(rows(text))
    for at, row in enumerate(lines):
        label, _, value = row.text.partition(":")
        cell = row.holding(value.strip())
        label = label.strip().lower() if label[:1].isupper() else ""  # "state" is another tool's.
        if match := _ADAPTER.fullmatch(row.text):
            if found.has(match[1]):
                found.close()
            found.start_nic(row, match[1])
        elif match := _PANIC.match(row.text):
            trouble = Missing(Why.FAILED, f"ibstat could not read it: {match[2][:80]}")
            found.start_nic(row, match[1]).put("trouble", trouble, row)
            found.incomplete = f"ibstat gave up at {match[1]}"
        elif (
            (match := _PORT.fullmatch(row.text))
            and found.nic
            and int(match[1]) not in found.nic.ports
        ):
            found.start_port(row, int(match[1]))
        elif (
            label == "state"
            and adapters.state(cell)
            and (not found.port or "state" in found.port.readings)
        ):
            _port_without_heading(found, lines[max(at - 1, 0) : at + 2], row)
            found.read_field(found.port, _OF_PORT, label, cell)
        elif label == "number of ports" and found.nic:
            found.port_count = adapters.number(cell)
        elif label in _UNREAD and found.nic:
            found.keep(row)
        elif not (
            found.read_field(found.nic, _OF_ADAPTER, label, cell)
            or found.read_field(found.port, _OF_PORT, label, cell)
        ):
            found.pass_over(row)
    return found.pieces()


def _port_without_heading(found: Adapters, around: list[Cell], row: Cell) -> None:
    """grep leaves out the port's line, or the adapter's too."""
    heading = _PORT.fullmatch(around[0].text)
    if found.nic and not heading and _ADAPTER.fullmatch(found.nic.start.text):
        found.start_port(row, max(found.nic.ports, default=0) + 1)
    elif around[-1].text.startswith("Physical state:"):
        found.start_nic(row, f"adapter at line {row.line}")
        found.start_port(row, int(heading[1]) if heading else 1)
