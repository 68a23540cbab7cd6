"""Walks a folder, and follows no link in it."""

import os
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from nodevet.agent.saved.limits import Budget
from nodevet.agent.saved.members import Kind, Member
from nodevet.model.errors import InputError

_PSEUDO_FILESYSTEMS = ("sys", "proc")


def folder_members(folder: str, prefix: str, budget: Budget) -> list[Member]:
    """`prefix` stands before each path. All are listed first, so that too many are refused soon."""
    if os.path.realpath(folder).split("/")[1] in _PSEUDO_FILESYSTEMS:
        raise _is_live(folder)
    return sorted(_walk(folder, prefix, budget), key=lambda member: member.path)


def _walk(top: str, prefix: str, budget: Budget) -> Iterator[Member]:
    waiting = [(top, prefix)]
    while waiting:
        folder, above = waiting.pop()
        try:
            if _is_mounted_pseudo_filesystem(folder):
                raise _is_live(folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    budget.count()
                    member = _member(entry, above + entry.name)
                    if member.kind is Kind.FOLDER:
                        waiting.append((entry.path, f"{member.path}/"))
                    yield member
        except OSError:
            if folder == top:
                raise
            yield _file(above.rstrip("/"), folder)  # Opening it will give the reason.


def _member(entry: os.DirEntry[str], path: str) -> Member:
    if entry.is_symlink():
        return Member(path, Kind.LINK, target=os.readlink(entry))
    if entry.is_dir():
        return Member(path, Kind.FOLDER)
    return _file(path, entry.path) if entry.is_file() else Member(path, Kind.SPECIAL)


def _file(path: str, on_disk: str) -> Member:
    return Member(path, Kind.FILE, open=partial(_open, on_disk), on_disk=on_disk)


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


def _is_mounted_pseudo_filesystem(folder: str) -> bool:
    if os.path.basename(folder.rstrip("/")) not in _PSEUDO_FILESYSTEMS:
        return False
    return os.path.ismount(folder) and os.statvfs(folder).f_blocks == 0


def _is_live(folder: str) -> InputError:
    return InputError(
        f"{folder} belongs to a running kernel, where a read can block",
        help="give no EVIDENCE to check this node, or --root for a host that is mounted elsewhere",
    )
