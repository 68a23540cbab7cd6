"""Opens what the command line names, and recognises each by its content."""

import sys
from collections.abc import Sequence

from nodevet.evidence.pieces import Piece
from nodevet.evidence.stream import read_stream
from nodevet.model.errors import InputError


def read_inputs(paths: Sequence[str], since: float | None) -> list[Piece]:
    pieces: list[Piece] = []
    for path in dict.fromkeys(paths):
        try:
            if path == "-":
                pieces += read_stream(sys.stdin.buffer, "stdin", since)
            else:
                with open(path, "rb") as stream:
                    pieces += read_stream(stream, path, since)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    return pieces
