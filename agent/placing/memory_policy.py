"""The kernel's NUMA memory policy for this process, which survives exec."""

import ctypes
import errno
import os
from collections.abc import Iterable

_MPOL_BIND = 2
_MODE_BITS = 0xFF  # The rest are flags.
_MAX_NODES = 1024
_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)
_Mask = ctypes.c_ulong * (_MAX_NODES // _WORD_BITS)
# glibc wraps neither call, so without libnuma they are made by number.
_SYSCALLS = {
    "x86_64": {"set_mempolicy": 238, "get_mempolicy": 239},
    "aarch64": {"set_mempolicy": 237, "get_mempolicy": 236},
}


def bind_memory(nodes: Iterable[int]) -> None:
    """Raises OSError if the kernel or a container's seccomp filter refuses."""
    mask = _Mask()
    for node in nodes:
        if not 0 <= node < _MAX_NODES:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        mask[node // _WORD_BITS] |= 1 << node % _WORD_BITS
    # The kernel reads one bit fewer than it is told.
    _call("set_mempolicy", ctypes.c_long(_MPOL_BIND), mask, ctypes.c_ulong(_MAX_NODES + 1))


def bound_nodes() -> frozenset[int] | None:
    """The nodes that a parent, such as numactl --membind, has confined us to."""
    mode, mask = ctypes.c_int(), _Mask()
    size, flags = ctypes.c_ulong(_MAX_NODES + 1), ctypes.c_ulong(0)
    try:
        _call("get_mempolicy", ctypes.byref(mode), mask, size, None, flags)
    except OSError:
        return None
    if mode.value & _MODE_BITS != _MPOL_BIND:
        return None
    return frozenset(n for n in range(_MAX_NODES) if mask[n // _WORD_BITS] >> n % _WORD_BITS & 1)


def _call(name: str, *arguments: object) -> None:
    try:
        function = getattr(ctypes.CDLL("libnuma.so.1", use_errno=True), name)
    except (OSError, AttributeError):
        machine = os.uname().machine
        if machine not in _SYSCALLS or _WORD_BITS != 64:
            raise OSError(errno.ENOSYS, f"libnuma is needed on {machine}") from None
        function = ctypes.CDLL(None, use_errno=True).syscall
        arguments = (ctypes.c_long(_SYSCALLS[machine][name]), *arguments)
    function.restype = ctypes.c_long
    if function(*arguments) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
