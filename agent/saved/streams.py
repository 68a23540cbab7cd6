"""Byte streams that go only forward, so that a pipe serves as well as a file."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, BinaryIO, cast

from nodevet.agent.saved.limits import Budget

CHUNK_BYTES = 1 << 20
CUT_SHORT = "the archive is cut short"
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
Pull = Callable[[int], bytes]  # Gives up to so many bytes, and none only at the end.


class _Pulled(io.RawIOBase):
    def __init__(self, pull: Pull) -> None:
        self._pull = pull

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pull(min(len(buffer), CHUNK_BYTES))
        buffer[: len(data)] = data
        return len(data)


def as_stream(pull: Pull) -> BinaryIO:
    return io.BufferedReader(_Pulled(pull), 1 << 16)


class Extracted:
    """A member as a library extracts it. It ends where the damage begins, and keeps the reason."""

    def __init__(self, member: IO[bytes] | None, budget: Budget) -> None:
        self._member = cast(io.BufferedIOBase, member)
        self._budget = budget
        self.damage = ""
        self.stream = as_stream(self._pull)

    def _pull(self, size: int) -> bytes:
        if self.damage:
            return b""
        try:
            data = self._member.read1(size)  # read() would drop what precedes an error.
        except EOFError:
            self.damage = CUT_SHORT
        except _DAMAGE as error:
            self.damage = f"it is damaged ({error})"
        else:
            self._budget.unpack(len(data))
            return data
        return b""
