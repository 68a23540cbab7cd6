"""Reads a gres.conf from disk or from standard input."""

import codecs
import os
import stat

from nodevet.model.errors import InputError

_MAX_BYTES = 4 << 20


def read_gres_file(path: str) -> str:
    """The text keeps its byte order mark, which slurmd refuses."""
    try:
        # A named pipe with no writer would block in open() for ever.
        descriptor = os.dup(0) if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        with open(descriptor, "rb") as file:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.set_blocking(descriptor, True)
            data = file.read(_MAX_BYTES + 1) or b""
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {_MAX_BYTES >> 20} MiB for a gres.conf")
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    text = data.decode(marks.get(data[:2], "utf-8"), "replace")
    if "\0" in text:
        raise InputError(f"{path}: not a text file")
    return text
