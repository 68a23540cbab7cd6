"""What the bundled machine code needs of the node."""

import re
from pathlib import Path

from tools import BuildError, run

NEWEST_GLIBC = (2, 34)  # RHEL 9's, the oldest of the systems that we promise.
_GLIBC = re.compile(r"lib(c|m|dl|rt|util|pthread)\.so\.\d|ld-linux.*")


def binaries(folder: Path) -> list[Path]:
    found = [*folder.rglob("*.so"), *folder.rglob("*.so.*"), *folder.glob("bin/python*[0-9]")]
    return sorted(path for path in found if not path.is_symlink())


def libraries_needed(files: list[Path]) -> set[str]:
    """All but glibc's own."""
    names = re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", "--wide", *files))
    return {name for name in names if not _GLIBC.fullmatch(name)}


def glibc_needed(folder: Path) -> str:
    table = run("readelf", "--version-info", "--wide", *binaries(folder))
    major, minor = max((int(a), int(b)) for a, b in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", table))
    if (major, minor) > NEWEST_GLIBC:
        raise BuildError(
            f"a bundled library needs glibc {major}.{minor}, which RHEL 9 lacks: "
            "hold it at an older release, in a file that PIP_CONSTRAINT names"
        )
    return f"{major}.{minor}"
