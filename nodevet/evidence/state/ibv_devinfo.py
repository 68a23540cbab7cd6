"""The output of ibv_devinfo, with or without -v."""

import re
from collections.abc import Iterator
from ipaddress import AddressValueError, IPv6Address

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import adapters
from nodevet.evidence.state.adapters import Adapters, Fields, Part
from nodevet.evidence.state.blocks import Cell, is_elision, rows, starts_other_output
from nodevet.model.rdma import ETHERNET

_MELLANOX = (0x02C9, 0x15B3)
_OWN_LINE = re.compile(r"[\w ()/]{1,50}:.*|[A-Z][A-Z0-9_ ]+")
_GID = re.compile(r"GID\[ ?[0-9]+\]: ?([0-9a-fA-F:.]*)")
_FULL_GID_LENGTH = 39
_WIDTH = re.compile(r"([0-9]{1,2})X")
_SPEED = re.compile(r"([0-9]{1,3}\.[0-9]) Gbps")
_OF_ADAPTER: Fields = {
    "fw_ver": ("firmware", adapters.word),
    "node_guid": ("guid", adapters.guid),
    "board_id": ("board", adapters.word),
}
_OF_PORT: Fields = {
    "state": ("state", adapters.state),
    "phys_state": ("physical_state", adapters.physical_state),
    "port_lid": ("lid", adapters.number),
    "sm_lid": ("sm_lid", adapters.number),
    "link_layer": ("link_layer", adapters.link_layer),
}


class _Reader:
    def __init__(self) -> None:
        self.found = Adapters("ibv_devinfo", last_of_port="link_layer")
        self._vendor: int | None = None
        self._lanes: int | None = None
        self._gids: list[tuple[str, Cell]] = []

    def take(self, row: Cell) -> None:
        found = self.found
        label, _, value = row.text.partition(":")
        label, cell = label.strip().lower(), row.holding(value.strip())
        if gid := _GID.match(row.text):
            is_whole = len(gid[1]) == _FULL_GID_LENGTH
            self._gids.append((_in_full(gid[1]), row.closed(row.text) if is_whole else row))
            found.keep(row)
            return
        self.end_gids(whole=not row.open and not is_elision(row))
        if label == "hca_id" and (name := adapters.word(cell)):
            if found.has(name):
                found.close()
            found.start_nic(row, name)
            self._vendor = None
        elif found.nic is None:
            return
        elif label == "port" and (number := adapters.number(cell)) is not None:
            found.start_port(row, number)
            self._lanes = None
        elif not starts_other_output(row) and (not found.port or _OWN_LINE.fullmatch(row.text)):
            # Above the ports, -v lists capabilities in any form that a vendor likes.
            found.read_field(found.nic, _OF_ADAPTER, label, cell)
            found.read_field(found.port, _OF_PORT, label, cell)
            self._derive(found.nic, label, cell)
            found.keep(row)
        else:
            found.pass_over(row)

    def _derive(self, nic: Part, label: str, cell: Cell) -> None:
        port = self.found.port
        if label == "phys_port_cnt":
            self.found.port_count = adapters.number(cell)
        elif label == "vendor_id":
            self._vendor = adapters.number(cell)
        elif label == "vendor_part_id" and (part := adapters.number(cell)):
            # Mellanox's drivers make hca_type from it. Elsewhere it still tells models apart.
            nic.put(
                "model", f"MT{part}" if self._vendor in (*_MELLANOX, None) else f"part {part}", cell
            )
        elif label == "active_width" and (width := _WIDTH.match(cell.text)):
            self._lanes = int(width[1])
        elif (
            label == "active_speed" and (speed := _SPEED.match(cell.text)) and port and self._lanes
        ):
            port.put("rate_gbps", self._lanes * float(speed[1]), cell)

    def end_gids(self, *, whole: bool) -> None:
        """A table that may be cut cannot show that an address is absent."""
        port = self.found.port
        if port and self._gids:
            sure = [gid for gid, row in self._gids if gid and not row.open]
            gids = tuple(filter(adapters.is_in_use, sure))
            needs_address = port.readings.get("link_layer") == ETHERNET
            usable = any(not (needs_address and gid.startswith("fe80")) for gid in gids)
            if usable or (whole and len(sure) == len(self._gids)):
                port.put("gids", gids, self._gids[0][1])
        self._gids = []


def _in_full(gid: str) -> str:
    """As sysfs spells it: RoCE v2 entries are printed short. Empty if it is no address."""
    try:
        return ":".join(re.findall("....", IPv6Address(gid).packed.hex()))
    except AddressValueError:
        return ""


def read(text: Text) -> Iterator[Piece]:
    reader = _Reader()
    for row in rows(text):
        reader.take(row)
    reader.end_gids(whole=False)
    return reader.found.pieces()
