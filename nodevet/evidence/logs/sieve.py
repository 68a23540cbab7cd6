"""Picks the lines that hold a keyword out of a large block, without visiting the others."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from nodevet.evidence.decode import Block, count_lines

_DENSE = 4  # Where one line in so many has a keyword, searching saves nothing.


@cache
def _c_search() -> tuple[Callable[[int, bytes], int | None], Callable[[bytes], int]]:
    """The C library's strstr is several times as fast as bytes.find, as it uses vector code."""
    import ctypes

    strstr = ctypes.CDLL(None).strstr
    strstr.argtypes, strstr.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
    return strstr, lambda data: ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


class Sieve:
    def __init__(self, keywords: Iterable[str]) -> None:
        self._keywords = tuple(keyword.encode() for keyword in keywords)

    def lines(self, block: Block) -> Iterable[tuple[int, str]]:
        """Also gives the first line and the kernel's first, to show how the clocks move."""
        data = block.text.encode(errors="replace")  # A block holds no zero byte.
        strstr, address_of = _c_search()
        base = address_of(data)
        starts, enough = {0}, min(len(block.numbers) // _DENSE, 100) + 1
        if kernel := strstr(base, b" kernel: "):
            starts.add(data.rfind(b"\n", 0, kernel - base) + 1)
        for keyword in self._keywords:
            found, hits = strstr(base, keyword), 0
            while found:
                at = found - base
                starts.add(data.rfind(b"\n", 0, at) + 1)
                hits += 1
                if hits == enough and at * len(block.numbers) < hits * _DENSE * len(data):
                    return block.lines()
                found = strstr(base + data.index(b"\n", at), keyword)
        return _lines_at(sorted(starts), data, block)


def _lines_at(starts: list[int], data: bytes, block: Block) -> Iterator[tuple[int, str]]:
    index = previous = 0
    for start in starts:
        index += count_lines(data[previous:start])
        previous = start
        yield block.numbers[index], data[start : data.index(b"\n", start)].decode()
