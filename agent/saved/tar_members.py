"""Walks a tar archive once, from front to back."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from nodevet.agent.saved.limits import MAX_TAR_HEADER, Budget
from nodevet.agent.saved.members import DamagedArchiveError, Kind, Member, tidy
from nodevet.agent.saved.streams import CHUNK_BYTES, CUT_SHORT, Extracted, as_stream
from nodevet.evidence.limits import OverLimit, in_mib


class _Forward:
    """All that tarfile needs of a file. Its own stream mode hides where an archive is cut."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._position = 0
        self._header_room: int | None = None
        self.last_read = b""
        self.ran_out = False

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member's size is wrong")
        while self._position < position and self._take(min(position - self._position, CHUNK_BYTES)):
            pass

    @contextmanager
    def header(self) -> Iterator[None]:
        """tarfile keeps all that it reads of a member's header, in however many pieces."""
        self._header_room = MAX_TAR_HEADER
        try:
            yield
        finally:
            self._header_room = None

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a member's size is wrong")
        if self._header_room is not None:
            self._header_room -= size
            if self._header_room < 0:
                raise OverLimit(f"it has a tar header longer than {in_mib(MAX_TAR_HEADER)}")
        return self._take(size)

    def _take(self, size: int) -> bytes:
        data = self.last_read = self._stream.read(size)
        self._position += len(data)
        self.ran_out |= len(data) < size
        return data


def tar_members(stream: BinaryIO, budget: Budget) -> Iterator[Member]:
    source = _Forward(stream)
    try:
        with source.header():  # It reads the first one as it opens.
            archive = tarfile.TarFile(fileobj=cast(Any, source), encoding="utf-8", errors="replace")
        while True:
            with source.header():
                info = archive.next()
            if info is None:
                break
            cast(Any, archive).members.clear()  # It would remember every one.
            budget.count()
            budget.expect(0 if info.issparse() else info.size)
            yield _member(archive, info, source, budget)
        whole = source.last_read == bytes(tarfile.BLOCKSIZE)
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        whole = False
    if not whole:
        raise DamagedArchiveError(CUT_SHORT if source.ran_out else "a tar header is damaged")


def _member(
    archive: tarfile.TarFile, info: tarfile.TarInfo, source: _Forward, budget: Budget
) -> Member:
    path = tidy(info.name)
    if info.isdir():
        return Member(path, Kind.FOLDER)
    if info.issym():
        return Member(path, Kind.LINK, target=info.linkname)
    if info.islnk():
        return Member(path, Kind.HARD_LINK, target=tidy(info.linkname))
    if not info.isreg():
        return Member(path, Kind.SPECIAL)
    if info.issparse():
        filled = Extracted(archive.extractfile(info), budget)
        return Member(
            path, Kind.FILE, info.size, lambda: filled.stream, damage=lambda: filled.damage
        )
    end = info.offset_data + max(info.size, 0)
    return Member(
        path,
        Kind.FILE,
        info.size,
        lambda: as_stream(lambda size: source.read(min(size, end - source.tell()))),
        damage=lambda: CUT_SHORT if source.ran_out else "",
    )
