"""Reads sysfs and procfs files below a root, and says why when it cannot."""

import errno
import os
import re
from abc import ABC, abstractmethod

from nodevet.agent.collectors.tasks import entering
from nodevet.model.pci import pci_address
from nodevet.model.reading import Missing, Reading, Why

_MAX_FILE_BYTES = 8 << 20
_WHY_BY_ERRNO = {
    errno.ENOENT: Why.ABSENT,
    errno.ENOTDIR: Why.ABSENT,
    errno.EACCES: Why.DENIED,
    errno.EPERM: Why.DENIED,
    errno.EINVAL: Why.UNSUPPORTED,
    errno.EOPNOTSUPP: Why.UNSUPPORTED,
    errno.ENODATA: Why.UNSUPPORTED,
    errno.ENODEV: Why.LOST,
    errno.ENXIO: Why.LOST,
}


def why_unreadable(path: str, error: OSError) -> Missing:
    why = _WHY_BY_ERRNO.get(error.errno or 0, Why.FAILED)
    # Without the device's name, one reason can stand for all the devices that share it.
    name = f"/{path}" if path.count("/") < 4 else f"{os.path.basename(path)} in sysfs"
    if why is Why.ABSENT:
        return Missing(why, f"there is no {name}")
    remedy = "run as root" if why is Why.DENIED else ""
    return Missing(why, f"cannot read {name}: {error.strerror}", remedy)


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts mlx5_2 before mlx5_10."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"([0-9]+)", name)]


def addresses_in(path: str) -> list[str]:
    """The PCI functions along a resolved sysfs path, from the root port down."""
    found = (pci_address(part) for part in path.split("/") if part.count(":") == 2 and "." in part)
    return [address for address in found if address]


class Tree(ABC):
    """Paths are relative to the root, such as sys/class/infiniband."""

    @abstractmethod
    def _read(self, path: str, limit: int) -> bytes: ...

    @abstractmethod
    def _list(self, path: str) -> list[str]: ...

    @abstractmethod
    def _readlink(self, path: str) -> str: ...

    @abstractmethod
    def exists(self, path: str) -> bool:
        """True for a dangling link too: copied trees often hold only the link."""

    def data(self, path: str, limit: int = _MAX_FILE_BYTES) -> Reading[bytes]:
        entering(f"reading /{path}")
        try:
            return self._read(path, limit)
        except OSError as error:
            return why_unreadable(path, error)

    def _read_at(self, path: str, offset: int, size: int) -> bytes:
        return self._read(path, offset + size)[offset:]

    def data_at(self, path: str, offset: int, size: int) -> Reading[bytes]:
        entering(f"reading /{path}")
        try:
            return self._read_at(path, offset, size)
        except OSError as error:
            return why_unreadable(path, error)

    def text(self, path: str) -> Reading[str]:
        data = self.data(path)
        return (
            data if isinstance(data, Missing) else data.decode(errors="replace").strip("\0 \t\r\n")
        )

    def number(self, path: str, base: int = 10) -> Reading[int]:
        text = self.text(path)
        if isinstance(text, Missing):
            return text
        try:
            number = int(text, base)
        except ValueError:
            return unexpected(path, text)
        return number if abs(number) < 1 << 64 else unexpected(path, text)

    def names(self, path: str) -> Reading[list[str]]:
        entering(f"listing /{path}")
        try:
            return sorted(self._list(path), key=natural_order)
        except OSError as error:
            return why_unreadable(path, error)

    def link(self, path: str) -> Reading[str]:
        entering(f"reading /{path}")
        try:
            return self._readlink(path)
        except OSError as error:
            if error.errno == errno.EINVAL:
                return Missing(Why.ABSENT, f"{os.path.basename(path)} in sysfs is not a link")
            return why_unreadable(path, error)

    def pci_function_of(self, class_entry: str) -> Reading[str]:
        """The PCI address behind an entry of /sys/class."""
        for path in (f"{class_entry}/device", class_entry):
            target = self.link(path)
            if not isinstance(target, Missing) and (addresses := addresses_in(target)):
                return addresses[-1]
        return Missing(Why.ABSENT, "sysfs gives no PCI address")


def unexpected(path: str, text: str) -> Missing:
    why = Why.UNSUPPORTED if text.startswith(("N/A", "Unknown")) else Why.FAILED
    return Missing(why, f"{os.path.basename(path)} in sysfs reads {text[:40]!r}")


class DirectoryTree(Tree):
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.is_this_machine = self.root == "/"

    def path(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def _read(self, path: str, limit: int) -> bytes:
        descriptor = os.open(self.path(path), os.O_RDONLY | os.O_NOCTTY)
        try:
            data = b""
            while len(data) < limit and (
                chunk := os.read(descriptor, min(limit - len(data), 65536))
            ):
                data += chunk
            return data
        finally:
            os.close(descriptor)

    def _read_at(self, path: str, offset: int, size: int) -> bytes:
        descriptor = os.open(self.path(path), os.O_RDONLY | os.O_NOCTTY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _list(self, path: str) -> list[str]:
        return os.listdir(self.path(path))

    def _readlink(self, path: str) -> str:
        return os.readlink(self.path(path))

    def exists(self, path: str) -> bool:
        entering(f"looking for /{path}")
        return os.path.lexists(self.path(path))
