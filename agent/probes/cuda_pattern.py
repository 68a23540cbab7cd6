"""Pinned host memory near a GPU: the pattern that is sent, and room for what comes back."""

import contextlib
import ctypes
import os
import random

from nodevet.agent.placing.memory_policy import bind_memory
from nodevet.agent.probes.cuda_driver import Cuda
from nodevet.agent.probes.cuda_messages import Target

_STRIDE = 64
# The pattern repeats after a prime number of strides, so that no faulty address line can map a
# cell onto another with the same contents.
_PERIOD = 16381 * _STRIDE
_PATTERN = random.Random(0).randbytes(_PERIOD)
_INVERSE = _PATTERN.translate(bytes(range(255, -1, -1)))
_PAGE = 4096
_OUR_CPUS = os.sched_getaffinity(0)

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def _move_near(target: Target) -> bool:
    """Either way will do: containers refuse a memory policy, and a job may lack those CPUs."""
    near = _OUR_CPUS & set(target.cpus)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, near or _OUR_CPUS)
    if target.numa is None:
        return False
    try:
        bind_memory([target.numa])
    except OSError:
        return bool(near) and os.sched_getaffinity(0) == near
    return True


class HostBuffers:
    """Needs a current context. Every GPU's copies can use them."""

    def __init__(self, cuda: Cuda, target: Target, size: int) -> None:
        self._cuda, self._size, self.numa = cuda, size, target.numa
        self.local = _move_near(target)
        self._sent_size = -(-(size + _PERIOD) // _PAGE) * _PAGE
        portable = cuda.api.CU_MEMHOSTALLOC_PORTABLE
        self._sent = int(cuda.call("cuMemHostAlloc", self._sent_size + size, portable))
        self.back = self._sent + self._sent_size
        self.fill()
        self.clear()

    def free(self) -> None:
        self._cuda.call("cuMemFreeHost", self._sent)

    def fill(self, inverse: bool = False) -> None:
        for start in range(0, self._sent_size, _PERIOD):
            length = min(_PERIOD, self._sent_size - start)
            ctypes.memmove(self._sent + start, _INVERSE if inverse else _PATTERN, length)

    def clear(self) -> None:
        ctypes.memset(self.back, 0, self._size)

    def pattern(self, number: int) -> int:
        """The address of a block of data. Each number gives another."""
        return self._sent + number * _STRIDE % _PERIOD

    def difference(self, number: int, base: int = 0) -> str:
        """How what came back differs from that pattern; empty if it does not."""
        sent = self.pattern(number)
        if not _memcmp(sent, self.back, self._size):
            return ""
        pages = [
            at for at in range(0, self._size, _PAGE) if _memcmp(sent + at, self.back + at, _PAGE)
        ]
        if not pages:
            return "the host's own memory read differently from one moment to the next"
        wrote, read = (ctypes.string_at(start + pages[0], _PAGE) for start in (sent, self.back))
        at = next((n for n in range(_PAGE) if wrote[n] != read[n]), 0)
        return (
            f"wrote {wrote[at]:#04x} and read {read[at]:#04x} at byte {base + pages[0] + at:,}; "
            f"{len(pages):,} of the block's {self._size // _PAGE:,} pages wrong"
        )
