"""Finding a command's output among other text, and telling where it was cut."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.evidence.pieces import Piece, Text
from nodevet.model.snapshot import Input, Snapshot

ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
MAX_STRAY_LINES = 4  # Of other text in a row, after which a block is over.
NO_READING = "it ends before any reading"

_MAX_LINE = 500  # Far more than any of these tools prints.
_ELISION = re.compile(r"[\[(<]?(?:\. ?){3,}.{0,40}|….{0,40}|[\[(<]snip.{0,20}|--")
_REMARK = re.compile(r"\s(?:<[-=]|<<|\u2190|\s#\s|//\s)")  # "State: Down  <-- this one"
_COMMAND = re.compile(
    r"^(?:\(\S+\) )?(?:\[[^\]]+\] ?|\S*[@:~]\S* ?)?[$#%] |^_{20}|^```"
    r"|^(?:\S{1,40} ){0,3}\S{0,40}\b(?:nvidia-smi|ibstat|ibstatus|ibv_devinfo)(?:$| -| \|)"
)


class Cell(NamedTuple):
    """Some text, and where it stands."""

    text: str
    file: str
    line: int
    open: bool = False  # The input stops here without a line end, so the text may be cut.

    @property
    def cite(self) -> str:
        return f"{self.file}:{self.line}"

    def holding(self, text: str) -> "Cell":
        return Cell(text, self.file, self.line, self.open)

    def closed(self, text: str) -> "Cell":
        """For a part of the line that has something after it."""
        return Cell(text, self.file, self.line)


def rows(text: Text) -> Iterator[Cell]:
    """The lines that are not blank, with one space between words and no remarks."""
    last = text.lines[-1] if text.lines else None
    for line in text.lines:
        output, *remark = _REMARK.split(line.text[:_MAX_LINE].replace("**", ""), maxsplit=1)
        if words := output.split():
            yield Cell(" ".join(words), text.name, line.number, line is last and not remark)


def is_elision(row: Cell) -> bool:
    """What a writer, or grep, puts where lines were left out."""
    return bool(_ELISION.fullmatch(row.text))


def starts_other_output(row: Cell) -> bool:
    return bool(_COMMAND.search(row.text))


def piece(form: str, first: Cell, last: Cell, snapshot: Snapshot, incomplete: str = "") -> Piece:
    span = (first.line, last.line)
    return Piece(Input(name=first.file, format=form, lines=span, incomplete=incomplete), snapshot)
