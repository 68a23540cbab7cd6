"""Compiles the rig's libraries."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

SOURCE = Path(__file__).with_name("nvml.c")
BUILD = Path(__file__).parents[2] / "build" / "rig"
FLAGS = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wno-deprecated-declarations"]


def compiler():
    found = shutil.which(os.environ.get("CC", "cc"))
    return [found] if found else [sys.executable, "-m", "ziglang", "cc"]


@cache
def header():
    files = metadata.files("nvidia-nvml-dev")
    return Path(next(file for file in files if file.name == "nvml.h").locate())


def build_library(without=()):
    """The folder of a libnvidia-ml.so.1 that lacks the named functions, as an old driver does."""
    without = sorted(without)
    key = hashlib.sha256(SOURCE.read_bytes() + header().read_bytes() + repr(without).encode())
    folder = BUILD / key.hexdigest()[:16]
    library = folder / "libnvidia-ml.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        scratch = folder / f"{os.getpid()}.so"  # Test workers build side by side.
        source = scratch.with_suffix(".c")
        # Renamed after the header has declared them, the functions leave no symbol to find.
        renames = "".join(f"#define {name} dropped_{name}\n" for name in without)
        include = "#include <nvml.h>\n"
        source.write_text(SOURCE.read_text().replace(include, include + renames))
        command = [*compiler(), *FLAGS, f"-I{header().parent}", source, "-pthread", "-o", scratch]
        subprocess.run(command, check=True)
        scratch.rename(library)
    return folder


@cache
def constant(name):
    """A number that nvml.h defines, by #define or in an enum."""
    return int(re.search(rf"\b{name}\s*=?\s+(\d+|0x[0-9A-Fa-f]+)\b", _header_text())[1], 0)


@cache
def _header_text():
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", header().read_text())


@cache
def preloadable(name):
    """The library made from a C file of this folder that stands in for some of libc's calls."""
    source = SOURCE.with_name(f"{name}.c")
    library = BUILD / f"{name}-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        scratch = library.with_suffix(f".{os.getpid()}.so")
        command = [*compiler(), *FLAGS, source, "-ldl", "-pthread", "-o", scratch]
        subprocess.run(command, check=True)
        scratch.rename(library)
    return library
