"""What a folder, a tar and a zip archive have in common."""

import posixpath
from collections.abc import Callable
from enum import Enum, auto
from typing import BinaryIO, NamedTuple

from nodevet.evidence.pieces import Piece
from nodevet.model.snapshot import Input, Snapshot


class Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    HARD_LINK = auto()
    SPECIAL = auto()  # A device or a pipe, which is never opened.


class Member(NamedTuple):
    """An archive's member can be read only until the next one is asked for."""

    path: str
    kind: Kind
    size: int = 0
    open: Callable[[], BinaryIO] | None = None
    target: str = ""
    on_disk: str = ""  # Where a folder's file lies, so that it need not be held in memory.
    damage: Callable[[], str] = str  # Once it has been read: why that stopped early, if it did.


class DamagedArchiveError(Exception):
    """Raised after the last member that could be read."""


def unreadable(name: str, reason: str = "") -> Piece:
    return Piece(Input(name=name, format=None, incomplete=reason), Snapshot())


def tidy(path: str) -> str:
    """Without a leading slash or dots, so that no name points outside its archive."""
    return posixpath.normpath(f"/{path.lstrip('/')}")[1:]
