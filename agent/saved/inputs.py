"""Opens what the command line names, and recognises each by its content."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO, cast

from nodevet.agent.saved.limits import MAX_ARCHIVE_DEPTH, Budget
from nodevet.agent.saved.members import DamagedArchiveError, Member, unreadable
from nodevet.evidence.limits import MIB, OverLimit
from nodevet.evidence.pieces import Piece
from nodevet.evidence.stream import is_barren, read_stream
from nodevet.evidence.unpack import Unpacked
from nodevet.model.errors import InputError

_TAR_BLOCK = 512
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")


def read_inputs(paths: Sequence[str], since: float | None) -> list[Piece]:
    pieces: list[Piece] = []
    for path in dict.fromkeys(paths):
        name = "stdin" if path == "-" else path
        try:
            pieces += _Reader(since).read_path(path, name) or [unreadable(name)]
        except OverLimit as error:
            pieces.append(_refused(name, error))
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    return pieces


class _Counted(Unpacked):
    """Many small compressed members must not add up to more than the limit."""

    def __init__(self, stream: BinaryIO, budget: Budget) -> None:
        super().__init__(stream)
        self._budget = budget

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self.depth:
            self._budget.unpack(len(data))
        return data


class _Reader:
    """Reads one named input, and all that is nested in it."""

    def __init__(self, since: float | None) -> None:
        self._since = since
        self._budget = Budget()

    def read_path(self, path: str, name: str) -> list[Piece]:
        if path == "-":
            if sys.stdin is None:
                raise InputError("cannot read stdin: it is closed")
            return self._read(sys.stdin.buffer, name, depth=0, named=True)
        if os.path.isdir(path):
            return self._read_folder(path)
        with open(path, "rb") as stream:
            return self._read(stream, name, depth=0, named=True)

    def _read_folder(self, path: str) -> list[Piece]:
        from nodevet.agent.saved.folder_members import folder_members

        folder = os.path.join(path, "")
        own_name = os.path.basename(os.path.abspath(path))
        # The folder may itself be the sys or the proc of a copy.
        prefix = f"{own_name}/" if own_name in ("sys", "proc") else ""

        def cite(member: str) -> str:
            return folder + member.removeprefix(prefix) if member else folder.removesuffix(prefix)

        return self._sort(folder_members(path, prefix, self._budget), path, cite, depth=0)

    def _read(self, stream: BinaryIO, name: str, depth: int, named: bool = False) -> list[Piece]:
        content = _Counted(stream, self._budget)
        unpacked, head = cast(BinaryIO, content), content.peek(_TAR_BLOCK)
        members: Iterable[Member]
        if _is_tar(head):
            members = self._tar_members(content)
        elif head.startswith(_ZIP_SIGNATURES):
            from nodevet.agent.saved.zip_members import zip_members

            in_place = stream.seekable() and not content.depth
            members = zip_members(stream if in_place else unpacked, self._budget)
        elif not named and is_barren(content):
            return []
        else:
            pieces = read_stream(unpacked, name, self._since)
            return pieces if named or content.damage or any(map(_matters, pieces)) else []
        if depth >= MAX_ARCHIVE_DEPTH:
            raise OverLimit(f"its archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        return self._sort(members, name, lambda member: f"{name}:{member}", depth + 1)

    def _tar_members(self, content: Unpacked) -> Iterator[Member]:
        from nodevet.agent.saved.tar_members import tar_members

        try:
            yield from tar_members(cast(BinaryIO, content), self._budget)
        except DamagedArchiveError as error:
            raise DamagedArchiveError(content.damage or error) from None
        while content.read(MIB):  # The compressor's checksum comes last.
            pass
        if content.damage:
            raise DamagedArchiveError(content.damage)

    def _sort(
        self, members: Iterable[Member], name: str, cite: Callable[[str], str], depth: int
    ) -> list[Piece]:
        from nodevet.agent.saved.contents import Contents

        contents = Contents(name, cite, partial(self._read, depth=depth), self._budget)
        try:
            for member in members:
                contents.add(member)
        except DamagedArchiveError as damage:
            return contents.finish(str(damage), self._since)
        except OverLimit as error:  # A fault that was already seen still stands.
            refusal = _refused(name, error)
            seen = contents.finish(refusal.input.incomplete, self._since)
            return [*(piece for piece in seen if piece.input.format), refusal]
        return contents.finish("", self._since)


def _refused(name: str, error: OverLimit) -> Piece:
    return unreadable(name, f"refused: {error}")


def _matters(piece: Piece) -> bool:
    """Binaries and one-line JSON are ordinary members, but a refused one may hide a fault."""
    reason = piece.input.incomplete
    return bool(piece.input.format) or (reason.startswith("refused") and "a line" not in reason)


def _is_tar(block: bytes) -> bool:
    """The oldest tars have no signature, but every header has a checksum."""
    checksum = block[148:156].strip(b" \0")
    if len(block) < _TAR_BLOCK or not checksum or checksum.strip(b"01234567"):
        return False
    return int(checksum, 8) == sum(block[:148] + b" " * 8 + block[156:])
