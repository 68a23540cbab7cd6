"""A copy of a node's /sys and /proc, whose links lead nowhere but into the copy."""

import errno
import os
from typing import NamedTuple, TypeAlias

from nodevet.agent.collectors.tree import Tree

_MOST_LINKS = 40  # As in Linux.


class Link(NamedTuple):
    target: str


class OnDisk(NamedTuple):
    path: str


Leaf: TypeAlias = bytes | Link | OnDisk
Folder: TypeAlias = dict[str, "Leaf | Folder"]


def put(top: Folder, path: str, entry: Leaf | Folder) -> int:
    """Returns how many entries it made. The later of two wins, but a folder is never emptied."""
    *parents, name = path.split("/")
    made = 1
    for parent in parents:
        if not isinstance(below := top.get(parent), dict):
            below = top[parent] = {}
            made += 1
        top = below
    if not isinstance(top.get(name), dict):
        top[name] = entry
    return made


def entry_at(top: Folder, path: str) -> Leaf | Folder | None:
    """Follows no link."""
    entry: Leaf | Folder | None = top
    for name in filter(None, path.split("/")):
        entry = entry.get(name) if isinstance(entry, dict) else None
    return entry


def content_of(entry: bytes | OnDisk, limit: int) -> bytes:
    if isinstance(entry, bytes):
        return entry[:limit]
    with open(entry.path, "rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size))


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class CopiedTree(Tree):
    def __init__(self, root: Folder) -> None:
        self._root = root
        self.asked_for: list[str] = []  # So that a reading can cite its place.

    def _resolve(self, path: str, *, follow: bool = True) -> Leaf | Folder:
        self.asked_for.append(path)
        ahead = path.split("/")[::-1]
        trail: list[Leaf | Folder] = [self._root]
        links = 0
        while ahead:
            name, here = ahead.pop(), trail[-1]
            if not isinstance(here, dict):
                raise _error(errno.ENOTDIR)
            if name == "..":
                trail = trail[:-1] or trail
            elif name not in ("", "."):
                if (entry := here.get(name)) is None:
                    raise _error(errno.ENOENT)
                if not (isinstance(entry, Link) and (ahead or follow)):
                    trail.append(entry)
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP)
                ahead += entry.target.split("/")[::-1]
                trail = trail[:1] if entry.target.startswith("/") else trail
        return trail[-1]

    def _read(self, path: str, limit: int) -> bytes:
        entry = self._resolve(path)
        if isinstance(entry, dict | Link):
            raise _error(errno.EISDIR)
        data = content_of(entry, limit)
        if not data.strip(b"\0"):  # This is what cp and tar leave of a file that they cannot read.
            raise _error(errno.ENOENT)
        return data

    def _list(self, path: str) -> list[str]:
        if not isinstance(entry := self._resolve(path), dict):
            raise _error(errno.ENOTDIR)
        return list(entry)

    def _readlink(self, path: str) -> str:
        if not isinstance(entry := self._resolve(path, follow=False), Link):
            raise _error(errno.EINVAL)
        return entry.target

    def exists(self, path: str) -> bool:
        try:
            self._resolve(path, follow=False)
        except OSError:
            return False
        return True
