"""Lays rows out in columns, and leaves out the columns that do not fit."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from nodevet.tui.ink import Line, Span, clip, fit, say, width_of

T = TypeVar("T")


class Column(NamedTuple):
    title: str
    width: int = 0  # At least. A width that holds every usual value keeps the table still.
    right: bool = False
    spare: int = 0  # The highest is the first to go.
    most: int = 40


class Table(Generic[T]):
    """The last column takes the room that is left. So does the last cell of a short row."""

    def __init__(self, columns: Sequence[tuple[Column, Callable[[T], Line]]]) -> None:
        self._columns = columns

    def lines(
        self,
        rows: Sequence[T],
        width: int,
        instead: Callable[[T], Line | None] = lambda row: None,
        kept: int = 2,
    ) -> list[Line]:
        """The titles, then the rows. `instead` may replace all but the first `kept` cells."""
        excuses = [instead(row) for row in rows]
        cells = [
            [cell(row) for _, cell in self._columns[: kept if excuse else None]]
            for row, excuse in zip(rows, excuses, strict=True)
        ]
        columns = [column for column, _ in self._columns]
        widths = {}
        for n, column in enumerate(columns):
            filled = (width_of(row[n]) for row in cells if n < len(row) and n < len(columns) - 1)
            widths[n] = max(
                column.width, len(column.title), min(max(filled, default=0), column.most)
            )
        while sum(widths.values()) + len(widths) - 1 > width:
            least = max(widths, key=lambda n: columns[n].spare)
            if not columns[least].spare:
                break
            del widths[least]
        roomy = sum(widths.values()) + 2 * len(widths) - 2 <= width
        gap, last = Span("  " if roomy else " "), len(columns) - 1

        def lay(row: Sequence[Line]) -> Line:
            line: Line = []
            for n, size in widths.items():
                if n < len(row):
                    line += row[n] if n == last else [*fit(row[n], size, columns[n].right), gap]
            return line[:-1] if len(row) > last and last not in widths else line

        titles = lay([say(column.title, "dim") for column in columns])
        laid = (lay(row) + (excuse or []) for row, excuse in zip(cells, excuses, strict=True))
        return [clip(line, width) for line in (titles, *laid)]
