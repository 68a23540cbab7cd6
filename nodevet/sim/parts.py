"""How a change names the part that it happens to."""

import re
from fnmatch import fnmatchcase
from typing import Any

from nodevet.model.errors import InputError

# The word that picks a part: the snapshot's section, and the field that names its members.
SECTIONS = {
    "gpu": ("gpus", "index"),
    "nic": ("nics", "name"),
    "pci": ("pci", "address"),
    "nvme": ("nvme", "name"),
    "disk": ("disks", "mount"),
    "mount": ("mounts", "mount"),
    "numa": ("numa_nodes", "number"),
    "edac": ("memory_controllers", "name"),
}
INNER = {"link": ("nvlinks", "index"), "c2c": ("c2c_links", "index"), "port": ("ports", "number")}
STEPS_UP = {"pci": 0, "slot": 1, "uplink": 2, "root-port": -1}

_UP = "|".join(STEPS_UP)
_PART = re.compile(
    rf"|host|driver|gds|(disk|mount|numa|edac) \S+|(gpu|nic|pci|nvme) \S+( ({_UP}))?"
    rf"|gpu \S+ (link|c2c) \S+|nic \S+ port \S+|nvswitch [0-9]+( ({_UP}|links))?"
)


def words_of(part: str) -> list[str]:
    words = part.split()
    if not _PART.fullmatch(" ".join(words)):
        raise InputError(
            f"{part!r} does not name a part",
            help='write it like "gpu 3", "gpu 3 link 7", "nic mlx5_0 port 1" or "host"',
        )
    return words


def no_such_part(part: str) -> InputError:
    return InputError(f"the scenario has no part {part!r}")


def is_named(member: Any, key: str, pattern: str) -> bool:
    return fnmatchcase(str(getattr(member, key)), pattern)
