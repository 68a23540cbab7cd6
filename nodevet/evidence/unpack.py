"""Undoes gzip, xz and bzip2, which it knows by content, on a stream that need not seek."""

import io
import lzma
import re
import zlib
from typing import TYPE_CHECKING, BinaryIO

from nodevet.evidence.limits import (
    MAX_NESTING,
    MAX_RATIO,
    MAX_UNPACKED,
    RATIO_FROM,
    OverLimit,
    in_mib,
)

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAGIC = re.compile(rb"(?P<gzip>\x1f\x8b\x08)|(?P<xz>\xfd7zXZ\0)|(?P<bzip2>BZh[1-9](?:1AY|\x17rE))")


class Unpacked(io.RawIOBase):
    """A stream's content, less every layer of compression. Raises OverLimit on a bomb.

    Where the packed data is cut or damaged, the content ends early and `damage` says so.
    `depth` counts the layers around the content, from those that the caller has opened.
    """

    def __init__(self, stream: BinaryIO, depth: int = 0) -> None:
        self._layers = [_Layer(stream)]
        self.depth = depth
        while magic := _MAGIC.match(self.peek(8)):
            self.depth += 1
            if self.depth > MAX_NESTING:
                raise OverLimit(f"it is packed more than {MAX_NESTING} layers deep")
            self._layers.append(_Decompressed(self._layers[-1], str(magic.lastgroup)))

    @property
    def damage(self) -> str:
        return next((layer.damage for layer in self._layers if layer.damage), "")

    def peek(self, size: int) -> bytes:
        """The next bytes, which stay unread. Fewer than `size` only at the end."""
        return self._layers[-1].peek(size)

    def read(self, size: int | None = -1) -> bytes:
        """Fewer than `size` bytes only at the end."""
        if size is None or size < 0:
            return self.readall()
        data = self._layers[-1].read(size)
        packed, unpacked = self._layers[0].given, self._layers[-1].given
        if len(self._layers) > 1 and unpacked > MAX_UNPACKED:
            raise OverLimit(f"it unpacks to more than {in_mib(MAX_UNPACKED)}")
        if unpacked > max(RATIO_FROM, packed * MAX_RATIO):
            raise OverLimit(f"it unpacks to more than {MAX_RATIO} times its size")
        return data

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True


class _Layer:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._ahead = b""
        self.given = 0
        self.damage = ""

    def _some(self, size: int) -> bytes:
        return self._stream.read(size)

    def peek(self, size: int) -> bytes:
        parts, missing = [self._ahead] if self._ahead else [], size - len(self._ahead)
        while missing > 0 and (part := self._some(missing)):
            parts.append(part)
            missing -= len(part)
        self._ahead = b"".join(parts)
        return self._ahead[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._ahead = self._ahead[len(data) :]
        self.given += len(data)
        return data


class _Decompressed(_Layer):
    def __init__(self, packed: _Layer, method: str) -> None:
        import bz2
        import gzip

        opener = {"gzip": gzip.open, "xz": lzma.open, "bzip2": bz2.open}[method]
        super().__init__(opener(packed))  # type: ignore[operator]
        self._method = method

    def _some(self, size: int) -> bytes:
        if self.damage:
            return b""
        try:
            # Unlike read, read1 does not throw away what came before the damage.
            return self._stream.read1(size)  # type: ignore[attr-defined,no-any-return]
        except EOFError:
            self.damage = f"the {self._method} data is cut short"
        except (OSError, zlib.error, lzma.LZMAError):
            self.damage = f"the {self._method} data is damaged"
        return b""
