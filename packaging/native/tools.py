"""Runs the build's programs."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]

_WHERE_FROM = {
    "micromamba": "conda-forge's installer: https://mamba.readthedocs.io",
    "readelf": "apt-get install binutils",
    "strip": "apt-get install binutils",
    "dpkg-deb": "apt-get install dpkg",
    "rpmbuild": "apt-get install rpm",
}


class BuildError(Exception):
    pass


def require(programs: Iterable[str]) -> None:
    if missing := [f"{name} ({_WHERE_FROM[name]})" for name in programs if not shutil.which(name)]:
        raise BuildError(f"the build needs {', '.join(missing)}")


def run(*command: object, **variables: str) -> str:
    # The builder's own Python settings must not reach the bundled interpreter.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    words = [str(word) for word in command]
    environment = {**inherited, "LC_ALL": "C.UTF-8", **variables}
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BuildError(f"{' '.join(words)[:200]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
