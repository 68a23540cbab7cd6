"""Builds system_disk.c, which gives a rig's root the figures of a disk."""

import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path

from tests.rig.library import BUILD, compiler

SOURCE = Path(__file__).with_name("system_disk.c")


@cache
def system_disk():
    library = BUILD / f"system-disk-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        scratch = library.with_suffix(f".{os.getpid()}.so")
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror"]
        subprocess.run([*compiler(), *flags, SOURCE, "-ldl", "-o", scratch], check=True)
        scratch.rename(library)
    return library
