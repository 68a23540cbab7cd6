"""The output of ibstatus, which prints each port's sysfs files."""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import adapters
from nodevet.evidence.state.adapters import Adapters, Fields, Part
from nodevet.evidence.state.blocks import Cell, rows
from nodevet.model.rdma import INFINIBAND

_PORT = re.compile(r"Infiniband device \W([\w.-]{1,64})\W port ([0-9]{1,3}) status")
_RATE = re.compile(r"([0-9]{1,4}(?:\.[0-9])?) Gb")
_GID = re.compile(r"(?:[0-9a-f]{4}:){7}[0-9a-f]{4}")


def _rate(cell: Cell) -> float | None:
    match = _RATE.match(cell.text)
    return float(match[1]) if match else None


_OF_PORT: Fields = {
    "base lid": ("lid", adapters.number),
    "sm lid": ("sm_lid", adapters.number),
    "state": ("state", adapters.state),
    "phys state": ("physical_state", adapters.physical_state),
    "rate": ("rate_gbps", _rate),
    "link_layer": ("link_layer", adapters.link_layer),
}


def read(text: Text) -> Iterator[Piece]:
    found = Adapters("ibstatus", last_of_port="link_layer")
    gid: Cell | None = None
    for row in rows(text):
        label, _, value = row.text.partition(":")
        label, cell = label.strip().lower(), row.holding(value.strip())
        if match := _PORT.match(row.text):
            if found.has(match[1], int(match[2])):
                found.close()
            found.start_nic(row, match[1])
            found.start_port(row, int(match[2]))
            gid = None
        elif label == "default gid" and found.port:
            gid = cell
        elif not found.read_field(found.port, _OF_PORT, label, cell):
            found.pass_over(row)
        elif label == "link_layer" and found.port and gid:
            _add_gid(found.port, gid)
    return found.pieces()


def _add_gid(port: Part, gid: Cell) -> None:
    """Only the first GID is printed, and on Ethernet the ones that matter come after it."""
    if port.readings.get("link_layer") == INFINIBAND and _GID.fullmatch(gid.text):
        port.put("gids", (gid.text,) if adapters.is_in_use(gid.text) else (), gid)
