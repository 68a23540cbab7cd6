"""Stand-ins for identifiers. Each is drawn at random, so none can be worked back or guessed."""

import ipaddress
import re
import secrets
from collections.abc import Callable
from itertools import count

_HEX = "[0-9a-f]"
_IDENTIFIER = re.compile(
    rf"(?P<uuid>{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}})"
    r"|(?<![0-9a-z])(?:"
    rf"(?P<bare_uuid>{_HEX}{{32}})"
    rf"|(?:enx|wlx)(?P<bare_mac>{_HEX}{{12}})"
    rf"|(?P<mac>{_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5,19}})"
    rf"|(?P<ipv6>(?:{_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}"
    rf"|(?:{_HEX}{{1,4}}:){{1,7}}(?::{_HEX}{{1,4}}){{1,6}}|(?:{_HEX}{{1,4}}:){{2,7}}:)"
    rf"|(?P<guid>{_HEX}{{4}}(?::{_HEX}{{4}}){{3}})"
    rf"|guid[ :=]{{0,3}}(?:0x)?(?P<bare_guid>{_HEX}{{14,16}})"
    r"|(?<![0-9]\.)(?<!version )(?<!version: )"
    r"(?P<ipv4>(?:[1-9][0-9]{0,2})(?:\.(?:0|[1-9][0-9]{0,2})){3})(?!\.[0-9])"
    r")(?![0-9a-z])",
    re.I,
)
_IPV4_MAPPED = "0" * 20 + "ffff"
_LINK_LOCAL = "fe80" + "0" * 12


class Pseudonyms:
    def __init__(self) -> None:
        self._chosen: dict[tuple[str, str], str] = {}
        self._taken: set[tuple[str, str]] = set()

    def _choose(self, kind: str, real: str, draw: Callable[[], str]) -> str:
        key = (kind, real.lower())
        if key not in self._chosen:
            drawn = (draw() for _ in count())
            self._chosen[key] = next(each for each in drawn if (kind, each) not in self._taken)
            self._taken.add((kind, self._chosen[key]))
        return self._chosen[key]

    def name(self, kind: str, real: str) -> str:
        return self._choose(kind, real, lambda: f"{kind}-{secrets.token_hex(4)}")

    def serial(self, real: str) -> str:
        return self._choose("serial", real, lambda: f"ANON{secrets.token_hex(5).upper()}")

    def digits(self, real: str) -> str:
        """For a GUID, UUID or MAC address, in whatever grouping. Zero means "none", and stays."""
        plain = re.sub("[:-]", "", real)
        if not plain.strip("0"):
            return real
        drawn = iter(self._choose("digits", plain, lambda: secrets.token_hex(len(plain))))
        return re.sub("[^:-]", lambda _: next(drawn), real)

    def in_text(self, text: str) -> str:
        """Replaces all that has the shape of a UUID, a GUID, or a MAC, IP or GID address."""
        return _IDENTIFIER.sub(self._identifier, text)

    def _identifier(self, match: re.Match[str]) -> str:
        kind = str(match.lastgroup)
        real = match[kind]
        try:
            stand_in = {"ipv4": self._ipv4, "ipv6": self._ipv6}.get(kind, self.digits)(real)
        except ipaddress.AddressValueError:
            return match[0]
        return match[0].removesuffix(real) + stand_in

    def _ipv4(self, real: str) -> str:
        """Addresses that share their first three bytes still do."""
        address = ipaddress.IPv4Address(real)
        if address.is_loopback or real.startswith("255."):
            return real
        network, _, host = real.rpartition(".")
        if address.is_link_local:
            network = self._choose("link", network, lambda: f"169.254.{secrets.randbelow(256)}")
        else:  # In the reserved block, so that a stand-in is nobody's address.
            network = self._choose("network", network, _reserved_network)
        return f"{network}.{self._choose(network, host, lambda: str(secrets.randbelow(256)))}"

    def _ipv6(self, real: str) -> str:
        digits = ipaddress.IPv6Address(real).packed.hex()
        prefix, interface = digits[:16], digits[16:]
        if digits.startswith(_IPV4_MAPPED):
            ipv4 = self._ipv4(str(ipaddress.IPv4Address(bytes.fromhex(digits[24:]))))
            digits = _IPV4_MAPPED + ipaddress.IPv4Address(ipv4).packed.hex()
        else:
            if prefix not in (_LINK_LOCAL, "0" * 16):
                start = "fe800000" if prefix.startswith("fe80") else "20010db8"
                prefix = self._choose("prefix", prefix, lambda: start + secrets.token_hex(4))
            digits = prefix + self.digits(interface)
        return ipaddress.IPv6Address(bytes.fromhex(digits)).exploded


def _reserved_network() -> str:
    return f"{240 + secrets.randbelow(15)}.{secrets.randbelow(256)}.{secrets.randbelow(256)}"
