"""One stream of the storage probe: the data that it writes, and its loops.

Each stream is a process, so this module imports only the standard library. The timed loops check a
stamp and no more, which costs them nothing; `compare` then goes over every byte, untimed.
"""

import itertools
import mmap
import os
import random
import time
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

BLOCK = 1 << 20
SECTOR = 4096  # The least that a store deduplicates, so each one gets a stamp of its own.
_SECTORS = BLOCK // SECTOR
# In 64-bit words. A stamp is two, which add up to the stream's seed plus the sector's offset.
_STRIDE = SECTOR // 8
_MOST_OFFSETS = 32768
_BATCH = 8  # Small reads between two looks at the clock.

# A loop is made ready before the clock starts. It takes the time at which to stop, and returns the
# bytes that it moved.
Loop = Callable[[float], int]


class WrongData(Exception):
    pass


class Stream(NamedTuple):
    descriptor: int
    blocks: int
    seed: int  # Of its random bytes and its stamps.
    tell_share: Callable[[float], None]


class _Pattern:
    """Random bytes cannot be made as fast as a drive takes them, so one block is stamped anew.

    Filesystems compress less than a block at a time. Taking turns among several blocks would push
    them out of the CPU's cache, which costs a fast disk a tenth of its rate.
    """

    def __init__(self, stream: Stream) -> None:
        self._seed = stream.seed
        self._block = _buffer(BLOCK)
        self._block[:] = random.Random(stream.seed).randbytes(BLOCK)
        words = memoryview(self._block).cast("Q")
        words[1::_STRIDE] = array("Q", range(0, BLOCK, SECTOR))
        self._tags = words[::_STRIDE]

    def block(self, number: int) -> mmap.mmap:
        self._tags[:] = array("Q", [self._seed + number * BLOCK]) * _SECTORS
        return self._block


def _buffer(size: int) -> mmap.mmap:
    """Aligned to a page, as O_DIRECT needs, and already in memory."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)


def _numbers(stream: Stream, until: float) -> Iterator[int]:
    for number in range(stream.blocks):
        yield number
        if time.monotonic() > until:
            return
        stream.tell_share(number / stream.blocks)


def write(stream: Stream) -> Loop:
    pattern = _Pattern(stream)

    def loop(until: float) -> int:
        moved = 0
        for number in _numbers(stream, until):
            block = pattern.block(number)
            done = os.pwrite(stream.descriptor, block, moved)
            while done < BLOCK:
                done += os.pwrite(stream.descriptor, memoryview(block)[done:], moved + done)
            moved += BLOCK
        os.fsync(stream.descriptor)
        return moved

    return loop


def _read_rest(descriptor: int, buffer: mmap.mmap, offset: int, done: int) -> None:
    while done < len(buffer):
        if not (more := os.preadv(descriptor, [memoryview(buffer)[done:]], offset + done)):
            raise WrongData(f"the file ends at byte {offset + done:,}, short of what was written")
        done += more


def _wrong_stamp(offset: int) -> WrongData:
    return WrongData(f"the read at byte {offset:,} gave data that was not written there")


def read(stream: Stream, repeat: bool = False) -> Loop:
    buffer = _buffer(BLOCK)
    buffers, words = [buffer], memoryview(buffer).cast("Q")

    def loop(until: float) -> int:
        moved = 0
        while True:
            for number in _numbers(stream, until):
                offset = number * BLOCK
                if (done := os.preadv(stream.descriptor, buffers, offset)) < BLOCK:
                    _read_rest(stream.descriptor, buffer, offset, done)
                if not words[0] == words[-_STRIDE] == stream.seed + offset:
                    raise _wrong_stamp(offset)
                moved += BLOCK
            if not repeat or time.monotonic() > until:
                return moved

    return loop


def read_at_random(stream: Stream, size: int, repeat: bool) -> Loop:
    """Through the page cache a place is read only once, so `repeat` is for O_DIRECT."""
    places = range(0, stream.blocks * BLOCK, size)
    offsets = random.sample(places, min(len(places), _MOST_OFFSETS))
    batches = [array("Q", offsets[at : at + _BATCH]) for at in range(0, len(offsets), _BATCH)]
    buffer = _buffer(size)

    def loop(until: float) -> int:
        # Local names, since each look-up counts at a hundred thousand reads a second.
        descriptor, seed, preadv, length = stream.descriptor, stream.seed, os.preadv, size
        buffers, words = [buffer], memoryview(buffer).cast("Q")
        count = 0
        for batch in itertools.cycle(batches) if repeat else batches:
            for offset in batch:
                if (done := preadv(descriptor, buffers, offset)) < length:
                    _read_rest(descriptor, buffer, offset, done)
                if words[0] + words[1] != seed + offset:
                    raise _wrong_stamp(offset)
            count += len(batch)
            if time.monotonic() > until:
                break
        return count * size

    return loop


def compare(stream: Stream) -> Loop:
    pattern, buffer = _Pattern(stream), _buffer(BLOCK)

    def loop(until: float) -> int:
        moved = 0
        for number in _numbers(stream, until):
            _read_rest(stream.descriptor, buffer, moved, 0)
            seen, written = buffer[:], pattern.block(number)[:]
            if seen != written:
                wrong = [at for at in range(BLOCK) if seen[at] != written[at]]
                first = wrong[0]
                raise WrongData(
                    f"byte {moved + first:,} reads 0x{seen[first]:02x} and was written as "
                    f"0x{written[first]:02x}; {len(wrong):,} wrong in that MiB"
                )
            moved += BLOCK
        return moved

    return loop
