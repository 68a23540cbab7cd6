"""Changes that keep most of an input's shape, so that they get past a parser's first line."""

import json
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

LONGEST_RUN = 40_000  # A quadratic pattern takes seconds on this many bytes.
_NUMBER = re.compile(rb"(?:0x[0-9a-fA-F]+|[0-9]+(?:\.[0-9]+)?)")
_WORD = re.compile(rb"[A-Za-z0-9_.]+|[^\w\n]")
_NUMBERS = (
    *("0", "0", "1", "-1", "2", "7", "00", "0.0", "-0.0", "255", "65535", "99999", "4294967295"),
    *("18446744073709551616", "9" * 400, "9" * 5000, "0." + "0" * 320 + "1", "1e308", "1e999"),
    *("nan", "inf", "-inf", "NaN", "Infinity", "0x", "0xffffffff", "1.2.3", ".", "1,5", "1_0", ""),
    *("\u00b2", "\u0663", "\u2460", "N/A", "0-65535", "9-1"),
)
_VALUES = (
    *(None, True, False, 0, -1, 7, 1 << 63, 10**400, 0.0, 5e-324, 1e308, -1e308, float("nan")),
    *("", "0", "nan", "\u00b2", "\0", "\ud800", "x" * 5000, [], [[]], [None], [0], {}, {"": {}}),
)
_NOISE = (*(bytes([n]) for n in b"\0\t\n\r \x1b\"'\\,:;=|[]{}<>()#-/*%\xff"), b"\xc2\x85")


def mutate(data: bytes, choose: Random, seeds: Sequence[bytes]) -> bytes:
    for _ in range(choose.choice((1, 1, 2, 3, 6))):
        if choose.random() < 0.7 and (changed := _change_json(data, choose)) is not None:
            data = changed
        else:
            change = choose.choices(list(_CHANGES), list(_CHANGES.values()))[0]
            data = change(data, choose, choose.choice(seeds))
    return data


def _somewhere(pattern: re.Pattern[bytes], data: bytes, choose: Random) -> tuple[int, int]:
    spans = [match.span() for match in pattern.finditer(data)]
    return choose.choice(spans) if spans else (0, 0)


def _odd_number(data: bytes, choose: Random, _: bytes) -> bytes:
    start, end = _somewhere(_NUMBER, data, choose)
    return data[:start] + choose.choice(_NUMBERS).encode() + data[end:]


def _odd_number_throughout(data: bytes, choose: Random, _: bytes) -> bytes:
    """A whole column of zeros divides by zero where one cell does not."""
    start, end = _somewhere(_NUMBER, data, choose)
    old, new = data[start:end], choose.choice(_NUMBERS).encode()
    return _NUMBER.sub(lambda found: new if found[0] == old else found[0], data, count=2000)


def _other_word(data: bytes, choose: Random, donor: bytes) -> bytes:
    start, end = _somewhere(_WORD, data, choose)
    word = donor[slice(*_somewhere(_WORD, donor, choose))]
    return data[:start] + choose.choice((word, word, b"", choose.choice(_NOISE))) + data[end:]


def _long_run(data: bytes, choose: Random, _: bytes) -> bytes:
    start, end = _somewhere(_WORD, data, choose)
    unit = data[start : end + choose.choice((0, 0, 1, 4))].replace(b"\n", b"") or b" "
    unit = choose.choice((unit, unit, b" ", b"0"))
    run = unit * (LONGEST_RUN // len(unit))
    return data[:start] + run + choose.choice((b"", b"!", b"!\n")) + data[start:]


def _move_lines(data: bytes, choose: Random, donor: bytes) -> bytes:
    lines = data.splitlines(keepends=True)
    source = choose.choice((lines, donor.splitlines(keepends=True)))
    start, at = choose.randint(0, len(source)), choose.randint(0, len(lines))
    taken = source[start : start + choose.choice((0, 1, 1, 3, 30))]
    lines[at : at + choose.choice((0, 1, 1, 3, 30))] = taken * choose.choice((1, 1, 1, 2, 20))
    return b"".join(lines)


def _cut(data: bytes, choose: Random, _: bytes) -> bytes:
    at = choose.randint(0, len(data))
    line_end = max(data.find(b"\n", at), at)
    return choose.choice((data[:at], data[at:], data[:at] + data[line_end:]))


def _flip(data: bytes, choose: Random, _: bytes) -> bytes:
    at = choose.randint(0, len(data))
    return data[:at] + choose.choice((choose.randbytes(1), *_NOISE)) + data[at + 1 :]


_CHANGES = {
    _odd_number: 6,
    _odd_number_throughout: 2,
    _other_word: 4,
    _move_lines: 4,
    _cut: 2,
    _flip: 1,
    _long_run: 1,
}


def _change_json(data: bytes, choose: Random) -> bytes | None:
    """One value gives way to an odd one, or to another of its type. None if it is not JSON."""
    try:
        document = json.loads(data)
        places = list(_places(document))
    except (ValueError, RecursionError):
        return None
    if not places:
        return None
    holder, key = choose.choice(places)
    kind = type(holder[key])
    odd = [each for each in _VALUES if type(each) is kind] or _VALUES
    like = [other[at] for other, at in places if type(other[at]) is kind]
    value = choose.choice(choose.choice((_VALUES, odd, odd, like)))
    holder[key] = json.loads(json.dumps(value))
    if choose.random() < 0.1:
        del holder[key]
    return json.dumps(document, indent=1 if b"\n " in data or b"\n\t" in data else None).encode()


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
