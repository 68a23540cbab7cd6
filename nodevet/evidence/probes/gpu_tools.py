"""Saved output of `dcgmi diag`. Each reader is imported only for text that holds its mark."""

from collections.abc import Iterable

from nodevet.evidence.pieces import Format, Piece, Text


def _read_json(text: Text) -> Iterable[Piece]:
    from nodevet.evidence.probes.dcgm_json import read

    return read(text)


def _read_table(text: Text) -> Iterable[Piece]:
    from nodevet.evidence.probes.dcgm_table import read

    return read(text)


FORMATS: tuple[Format, ...] = (
    Format(('"DCGM ',), _read_json),
    Format(("Deployment  --", "Hardware  --", "| Fail - "), _read_table),
)
