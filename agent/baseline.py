"""Writes a node's baseline."""

import contextlib
import os
import time

from nodevet.checks.known_parts import counts_of, known_parts
from nodevet.checks.node import Node
from nodevet.model.errors import InputError
from nodevet.model.snapshot import Snapshot
from nodevet.rules.profile import KnownPart, Profile
from nodevet.rules.profiles import dump_profile, read_profile
from nodevet.rules.settings import Settings


def refuse_other_files(path: str) -> None:
    """Swapped arguments must not write a baseline over the evidence."""
    if os.path.isfile(path) and os.path.getsize(path):
        with contextlib.suppress(InputError):
            if read_profile(path).parts:
                return
        raise InputError(f"{path} exists and is no baseline", help="use another name, or --force")


def write_baseline(path: str, snapshot: Snapshot, settings: Settings) -> tuple[KnownPart, ...]:
    """An existing file is replaced whole or not at all."""
    node = Node(snapshot, settings)
    parts = tuple(known_parts(node))
    if not any(part.facts or part.pci for part in parts):
        raise InputError("the evidence describes no part, so there is nothing to save")
    profile = Profile(
        name=os.path.basename(path),
        title=f"Baseline of {snapshot.hostname or 'a node'}",
        source=time.strftime("nodevet baseline save, %Y-%m-%d", time.gmtime(snapshot.time)),
        expect=counts_of(node),
        parts=parts,
    )
    target = os.path.realpath(path)
    in_place = os.path.exists(path) and not os.path.isfile(path)  # Such as /dev/stdout.
    scratch = path if in_place else f"{target}.{os.getpid()}.new"
    try:
        with open(scratch, "wb" if in_place else "xb") as file:
            file.write(dump_profile(profile))
        if not in_place:
            os.replace(scratch, target)
    except OSError as error:
        if not in_place:
            with contextlib.suppress(OSError):
                os.unlink(scratch)
        raise InputError(f"{path}: {error.strerror}") from None
    return parts
