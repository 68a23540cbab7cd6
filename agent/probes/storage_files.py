"""The probe's own files: room for them, O_DIRECT, and the page cache. Standard library only."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
from collections.abc import Iterator

from nodevet.agent.probes.storage_stream import BLOCK, SECTOR

IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "rootfs")
_SHARE_OF_FREE = 0.9  # Other programs must still be able to write.
_SHARE_OF_MEMORY = 0.5
_LARGEST_PAGE = 65536
_CACHE_SAMPLES = 32
_libc = ctypes.CDLL(None, use_errno=True)


def filesystem_of(folder: int) -> tuple[str, str]:
    """Its type and its source, or nothing if /proc does not tell."""
    with contextlib.suppress(OSError, StopIteration):
        with open(f"/proc/self/fdinfo/{folder}") as info:
            mount = next(line.split()[1] for line in info if line.startswith("mnt_id:"))
        with open("/proc/self/mountinfo", errors="replace") as table:
            row = next(line for line in table if line.startswith(f"{mount} "))
        filesystem, source, *_ = row.partition(" - ")[2].split(" ")
        return filesystem, source
    return "", ""


def room_in(folder: int, filesystem: str) -> tuple[int, int] | None:
    """The free bytes, and those that we may take. None if the filesystem keeps no count."""
    usage = os.fstatvfs(folder)
    free = usage.f_bavail * usage.f_frsize
    limits = [(free, int(free * _SHARE_OF_FREE))] if usage.f_blocks else []
    if filesystem in IN_MEMORY:  # Its size may be more than the machine can spare.
        with contextlib.suppress(OSError, StopIteration), open("/proc/meminfo") as table:
            kib = next(int(line.split()[1]) for line in table if line.startswith("MemAvailable"))
            limits.append((kib << 10, int((kib << 10) * _SHARE_OF_MEMORY)))
    return min(limits, key=lambda limit: limit[1], default=None)


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    stopping = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stopping)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def fresh_name() -> str:
    return f".nodevet-probe-{os.urandom(8).hex()}"


def create(folder: int, name: str) -> int:
    return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)


def create_nameless(folder: int) -> int:
    """The kernel frees such a file when its last holder ends, however that happens."""
    try:
        return os.open(".", os.O_RDWR | os.O_TMPFILE, 0o600, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL, errno.ENOSYS):
            raise
    name = fresh_name()
    with signals_held():
        descriptor = create(folder, name)
        os.unlink(name, dir_fd=folder)
    return descriptor


def reserve(descriptor: int, size: int) -> None:
    """Meets a quota before any load. Not posix_fallocate, which may write the file out instead."""
    if _libc.fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size)):
        number = ctypes.get_errno()
        if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(number, os.strerror(number))


def set_direct(descriptor: int, direct: bool) -> None:
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_DIRECT
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | (os.O_DIRECT if direct else 0))


def least_direct_size(descriptor: int) -> int | None:
    """None without O_DIRECT. Some filesystems take the flag, and then refuse the write."""
    for size in (SECTOR, _LARGEST_PAGE):
        try:
            set_direct(descriptor, True)
            os.pwrite(descriptor, mmap.mmap(-1, size), 0)
            return size
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    set_direct(descriptor, False)
    return None


def advise(descriptor: int, advice: int) -> None:
    with contextlib.suppress(OSError):
        os.posix_fadvise(descriptor, 0, 0, advice)


def cached_share(descriptor: int, blocks: int) -> float | None:
    """How much of the file is in the page cache, from a sample. None if it cannot be mapped."""
    pages = (ctypes.c_ubyte * (BLOCK // mmap.PAGESIZE))()
    shares = []
    for number in range(0, blocks, max(1, blocks // _CACHE_SAMPLES)):
        try:
            window = mmap.mmap(descriptor, BLOCK, access=mmap.ACCESS_COPY, offset=number * BLOCK)
        except (OSError, ValueError):
            return None
        with window:
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(window)))
            if _libc.mincore(address, ctypes.c_size_t(BLOCK), pages):
                return None
        shares.append(sum(page & 1 for page in pages) / len(pages))
    return sum(shares) / len(shares)
