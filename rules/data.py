"""Opens the TOML files that ship in this package."""

import os
import sys
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

__all__ = ["packaged", "packaged_names", "packaged_text", "tomllib"]

_FOLDER = os.path.dirname(__file__)


def packaged_text(name: str) -> str:
    with open(os.path.join(_FOLDER, f"{name}.toml"), encoding="utf-8") as file:
        return file.read()


def packaged(name: str) -> dict[str, Any]:
    return tomllib.loads(packaged_text(name))


def packaged_names(folder: str) -> list[str]:
    names = os.listdir(os.path.join(_FOLDER, folder))
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))
