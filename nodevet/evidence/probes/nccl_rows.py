"""One row of an nccl-tests table, in any of its layouts, and which collective it is of."""

import re
from typing import NamedTuple

_START = re.compile(
    r"\s*(\d{1,15})\s+\d{1,15}\s+(u?int\d*|char|half|b?float\d*|double|fp?8\w{0,8})\b"
    r"(?:\s+([a-z]{3,10})\b)?"
)
_CELL = re.compile(r"-1|N/A|\d{1,15}(?:\.\d{1,9})?(?:e[+-]\d\d)?|-?nan|inf")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:]{8}\s*$")
# Out of place, then in place: time, algbw, busbw and errors, with four more for each iteration's.
_WIDTHS = (4, 8)
_TOLERANCE = 0.01


class Row(NamedTuple):
    size: int
    datatype: str
    operation: str
    root: int | None
    time: float
    algbw: float
    busbw: float
    wrong: float | None  # None if unchecked. Old versions give the largest difference instead.


def begins_row(text: str) -> bool:
    return _START.match(text) is not None


def is_cells(text: str) -> bool:
    return all(map(_CELL.fullmatch, text.split()))


def parse_row(text: str) -> Row | None:
    """None unless it is whole."""
    if not (start := _START.match(text)):
        return None
    rest = _TIMESTAMP.sub("", text[start.end() :])
    cells = rest.split()
    width = len(cells) // 2
    if width not in _WIDTHS or not is_cells(rest):
        return None
    root = cells.pop(0) if len(cells) % 2 else None
    if not all(cell[0].isdigit() for cell in cells[:3]):
        return None
    # A row that has a root and has lost its last cell is as long as a whole one without a root.
    if root is None and "." in cells[3] and "e" not in cells[3]:
        return None
    checks = [float(cell) for cell in (cells[3], cells[width + 3]) if cell != "N/A"]
    return Row(
        int(start[1]),
        start[2],
        start[3] or "",
        None if root is None or not root.isdigit() else int(root),
        time=float(cells[0]),
        algbw=float(cells[1]),
        busbw=float(cells[2]),
        wrong=sum(checks) if checks else None,
    )


def collective_of(row: Row, ranks: int | None) -> str:
    """Old versions do not print it, but each has its own ratio of busbw to algbw."""
    reduces = row.operation not in ("", "none")
    if row.root is not None:
        return "reduce" if reduces else "collective"
    if not reduces:
        return "collective"
    if row.algbw < 1 or ranks == 1:  # Too few digits to tell.
        return "all_reduce" if row.busbw > row.algbw else "collective"
    ratio = row.busbw / row.algbw
    if abs(ratio - 1) < _TOLERANCE:
        return "all_reduce" if ranks == 2 else "collective"
    return "all_reduce" if ratio > 1 else "reduce_scatter"
