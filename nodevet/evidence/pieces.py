"""What every reader of saved evidence takes and gives."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nodevet.model.snapshot import Input, Snapshot


class Line(NamedTuple):
    number: int  # In the file as the user has it, from 1.
    text: str


class Text(NamedTuple):
    """One host's lines, decoded, with colour codes, quote marks and host prefixes taken off.

    Indentation and tabs are kept. Prompts, prose and other programs' output may stand anywhere.
    The last line is empty unless the input ended without a newline, and so may have been cut.
    """

    name: str
    lines: Sequence[Line]

    def cite(self, line: Line) -> str:
        return f"{self.name}:{line.number}"


class Piece(NamedTuple):
    """What one recognised stretch of an input tells. Its host, if named, is the snapshot's."""

    input: Input
    snapshot: Snapshot


class Format(NamedTuple):
    """`read` finds every block of its format in a text, and passes over all else.

    It is called only on text that holds one of the `marks`, so that large logs cost it nothing.
    """

    marks: tuple[str, ...]
    read: Callable[[Text], Iterable[Piece]]
