"""Walks a zip archive by its index or, where it is cut before that, by its members' headers."""

import io
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from nodevet.agent.saved.limits import Budget
from nodevet.agent.saved.members import DamagedArchiveError, Kind, Member, tidy
from nodevet.agent.saved.streams import CHUNK_BYTES, CUT_SHORT, Extracted, as_stream
from nodevet.evidence.limits import MAX_RATIO, RATIO_FROM, OverLimit

_LOCAL_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED = 0x1
_LONGEST_LINK = 4096
_LONGEST_DESCRIPTOR = 24  # Sizes and a checksum, which may follow a member's data.
_UNREADABLE = (zipfile.BadZipFile, NotImplementedError, ValueError, EOFError, OSError, struct.error)


def zip_members(stream: BinaryIO, budget: Budget) -> Iterator[Member]:
    if not stream.seekable():  # The index is at the end.
        held = io.BytesIO()
        while chunk := stream.read(CHUNK_BYTES):
            budget.hold(held.write(chunk))
        stream = held
    try:
        archive = zipfile.ZipFile(stream)
    except _UNREADABLE:
        yield from _salvage(stream, budget)
        raise DamagedArchiveError(CUT_SHORT) from None
    infos = archive.infolist()
    budget.count(len(infos))
    budget.expect(size := sum(info.file_size for info in infos))
    _refuse_bomb(size, stream.seek(0, io.SEEK_END))
    for info in infos:
        yield _member(archive, info, budget)


def _refuse_bomb(unpacked: int, packed: int) -> None:
    if unpacked > max(RATIO_FROM, packed * MAX_RATIO):
        raise OverLimit(f"it unpacks to more than {MAX_RATIO} times its size")


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, budget: Budget) -> Member:
    name = info.filename.replace("\\", "/")  # As some Windows tools write it.
    path = tidy(name)
    if name.endswith("/"):
        return Member(path, Kind.FOLDER)
    if info.flag_bits & _ENCRYPTED:
        return _unreadable(path, "it is encrypted")
    try:
        content = Extracted(archive.open(info), budget)
    except _UNREADABLE as error:
        return _unreadable(path, f"it cannot be unpacked ({error})")
    if stat.S_ISLNK(info.external_attr >> 16):
        target = content.stream.read(_LONGEST_LINK).decode(errors="replace")
        return Member(path, Kind.LINK, target=target)
    return Member(
        path, Kind.FILE, info.file_size, lambda: content.stream, damage=lambda: content.damage
    )


def _unreadable(path: str, reason: str) -> Member:
    return Member(path, Kind.FILE, open=io.BytesIO, damage=lambda: reason)


class _Salvaged:
    """One member's data, which zipfile will not read without the index."""

    def __init__(self, stream: BinaryIO, stored_bytes: int | None, budget: Budget) -> None:
        self._stream = stream
        self._left = stored_bytes
        self._budget = budget
        self._given = 0
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self.damage = ""

    def pull(self, size: int) -> bytes:
        if self._left is not None:
            data = self._stream.read(min(size, self._left))
            self._left -= len(data)
            self.damage = CUT_SHORT if self._left and not data else ""
            return data
        data = b""
        while not (data or self._inflater.eof or self.damage):
            packed = self._inflater.unconsumed_tail or self._stream.read(1 << 14)
            try:
                data = self._inflater.decompress(packed, size)
            except zlib.error:
                packed = b""
            if self._inflater.eof:
                self._stream.seek(-len(self._inflater.unused_data), io.SEEK_CUR)
            elif not (packed or data):
                self.damage = CUT_SHORT
        self._budget.unpack(len(data))
        self._given += len(data)
        _refuse_bomb(self._given, self._stream.tell())
        return data

    def member(self, path: str, size: int) -> Member:
        return Member(
            path, Kind.FILE, size, lambda: as_stream(self.pull), damage=lambda: self.damage
        )


def _salvage(stream: BinaryIO, budget: Budget) -> Iterator[Member]:
    position = 0
    while True:
        stream.seek(position)
        ahead = stream.read(_LONGEST_DESCRIPTOR + _LOCAL_HEADER.size)
        if not 0 <= (start := ahead.find(_SIGNATURE)) <= len(ahead) - _LOCAL_HEADER.size:
            return
        _, flags, method, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(ahead, start)
        if flags & _ENCRYPTED or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return
        stream.seek(position + start + _LOCAL_HEADER.size)
        name = stream.read(name_bytes).decode(errors="replace").replace("\\", "/")
        stream.seek(extra_bytes, io.SEEK_CUR)
        budget.count()
        content = _Salvaged(stream, size if method == zipfile.ZIP_STORED else None, budget)
        if not name.endswith("/"):
            yield content.member(tidy(name), size)
        while content.pull(CHUNK_BYTES):
            pass
        if content.damage:
            return
        position = stream.tell()
