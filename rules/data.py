"""Opens the TOML files that ship in this package."""

import os
import sys
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

__all__ = ["packaged", "packaged_names", "tomllib"]

_FOLDER = os.path.dirname(__file__)


def packaged(name: str) -> dict[str, Any]:
    with open(os.path.join(_FOLDER, f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


def packaged_names(folder: str) -> list[str]:
    names = os.listdir(os.path.join(_FOLDER, folder))
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))
