"""Saved output of ipmitool."""

from collections.abc import Iterable

from nodevet.evidence.pieces import Format, Piece, Text


def _read(text: Text) -> Iterable[Piece]:
    from nodevet.evidence.ipmi_saved import read  # Only for text that holds a mark.

    return read(text)


_MARKS = (
    *("| ok", "| ns", "| nc", "| cr", "| nr", "h | l", "h | u", "| discrete"),
    *("| Asserted", "| Deasserted", "| Redundancy ", "| Fully Redundant"),
)
FORMATS: tuple[Format, ...] = (Format(_MARKS, _read),)
