"""Finds a program to run, and as root refuses one that another user can change."""

import os
import re
import shutil
from collections.abc import Sequence

from nodevet.rules.trusted_paths import require_trusted

_INTERPRETER = re.compile(r"(?:(?:ba|da|k|z|t?c)?sh|python|perl|ruby|node|lua|php)[0-9.]*")
_SHEBANG = re.compile(rb"#![ \t]*(/[^\s\0]+)")


def find_program(name: str, path: str | None = None, also: str = "") -> str | None:
    """Its full path, or None. Raises InputError rather than run another of that name instead."""
    if "\0" in name or (found := shutil.which(name, path=path)) is None:
        return None
    program = found if os.path.isabs(found) else os.path.join(os.getcwd(), found)
    require_trusted_program(program, also)
    return program


def require_trusted_program(program: str, also: str = "") -> None:
    if os.geteuid() != 0:
        return
    require_trusted(program, "the program", also=also)
    try:
        with open(program, "rb") as file:
            shebang = _SHEBANG.match(file.read(256))
    except OSError:
        return  # Running it will say why.
    if shebang and os.path.exists(shebang[1]):
        require_trusted(os.fsdecode(shebang[1]), "the interpreter", also=also)


def require_trusted_command(command: Sequence[str]) -> None:
    """Also the arguments that will plainly be run, as in `python3 FILE` or `timeout 5 PROGRAM`."""
    require_trusted_program(before := command[0])
    for word in (word for word in command[1:] if not word.startswith("-")):
        if os.path.isfile(word) and os.access(word, os.X_OK):
            require_trusted_program(word)
        elif _INTERPRETER.fullmatch(os.path.basename(before)) and (
            os.path.isabs(word) or os.path.isfile(word)
        ):
            require_trusted(word, "the script", may_be_new=True)
        before = word
