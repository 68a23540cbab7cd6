"""Reads the kernel's table of mounts, which touches none of them."""

import re
from typing import NamedTuple

from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.reading import Missing, Reading, Why


class Entry(NamedTuple):
    mount: str
    device: str
    filesystem: str
    options: str  # The filesystem's own, and not this mount's flags.
    number: str = ""  # Major and minor. This and the next are only in mountinfo.
    root: str = "/"  # The folder that a bind mount shows.


def own_process(tree: Tree) -> tuple[str, ...]:
    """Under a host's /proc, `self` would be this container, and process 1 is the host."""
    live = isinstance(tree, DirectoryTree) and tree.is_this_machine
    return ("self",) if live else ("1", "self")


def read_mount_table(tree: Tree) -> Reading[list[Entry]]:
    """psutil merges a mount's flags with its filesystem's, and only the latter show a fault."""
    for process in own_process(tree):
        if isinstance(table := tree.text(f"proc/{process}/mountinfo"), str):
            halves = (line.partition(" - ") for line in _lines(table))
            rows = ((left.split(" "), right.split(" ")) for left, _, right in halves)
            return [
                Entry(_unescaped(a[4]), _unescaped(b[1]), b[0], b[2], a[2], a[3])
                for a, b in rows
                if len(a) > 4 and len(b) > 2
            ]
    for path in ("proc/mounts", "proc/self/mounts"):
        if isinstance(table := tree.text(path), str):
            fields = (re.split("[ \t]+", line) for line in _lines(table))
            return [
                Entry(_unescaped(row[1]), _unescaped(row[0]), row[2], row[3])
                for row in fields
                if len(row) > 3
            ]
    return Missing(Why.ABSENT, "there is no mount table in /proc")


def _lines(table: str) -> list[str]:
    """The kernel escapes only space, tab and newline, and any user can name a FUSE mount."""
    return [line.removesuffix("\r") for line in table.split("\n")]


def _unescaped(field: str) -> str:
    if "\\" not in field:
        return field
    return re.sub(r"\\(040|011|012|134|043)", lambda match: chr(int(match[1], 8)), field)
