"""Saved output of gdsio and gdscheck."""

from collections.abc import Iterable

from nodevet.evidence.pieces import Format, Piece, Text


def _read_gdsio(text: Text) -> Iterable[Piece]:
    from nodevet.evidence.probes.gdsio import read  # Only for text that holds a mark.

    return read(text)


def _read_gdscheck(text: Text) -> Iterable[Piece]:
    from nodevet.evidence.probes.gdscheck import read

    return read(text)


_GDSIO_MARKS = (
    *("XferType:", "file register error:", "cuFile driver open error"),
    *("IO failed stopping traffic", "not created with -V mode"),
)
FORMATS: tuple[Format, ...] = (
    Format(_GDSIO_MARKS, _read_gdsio),
    Format(("DRIVER CONFIGURATION:", "Platform verification "), _read_gdscheck),
)
