"""PCI vital product data, where an adapter keeps its part and serial numbers."""

from typing import NamedTuple

_NAME, _READ_ONLY, _END = 0x82, 0x90, 0x78
_CHECKSUM = "RV"


class Vpd(NamedTuple):
    name: str
    fields: dict[str, str]  # The read-only ones, by keyword: PN, SN and so on.


def parse_vpd(data: bytes) -> Vpd | None:
    if not data.startswith(bytes([_NAME])):
        return None
    name, rest = _resource(data)
    if not rest.startswith(bytes([_READ_ONLY])):
        return None
    table, fields = _resource(rest)[0], {}
    while len(table) >= 3 and (keyword := table[:2].decode("latin-1")) != _CHECKSUM:
        fields[keyword] = _text(table[3 : 3 + table[2]])
        table = table[3 + table[2] :]
    return Vpd(_text(name), fields)


def _resource(data: bytes) -> tuple[bytes, bytes]:
    end = 3 + int.from_bytes(data[1:3], "little")
    return data[3:end], data[end:]


def _text(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


def format_vpd(vpd: Vpd) -> bytes:
    name = vpd.name.encode("latin-1")
    fields = ((key, text[:255]) for key, text in {**vpd.fields, _CHECKSUM: "\0"}.items())
    table = "".join(f"{key}{chr(len(text))}{text}" for key, text in fields).encode("latin-1")
    data = b"".join(
        bytes([tag]) + len(body).to_bytes(2, "little") + body
        for tag, body in ((_NAME, name), (_READ_ONLY, table))
    )
    return data[:-1] + bytes([-sum(data) % 256, _END])
