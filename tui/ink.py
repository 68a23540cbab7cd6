"""Lines of styled text. Nothing here is ever read as markup."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from nodevet.report.inert import for_terminal


class Command(NamedTuple):
    """What a key, a click or the palette asks for."""

    name: str
    value: Any = None


class Span(NamedTuple):
    text: str
    style: str = ""  # Names from palette.py, apart by spaces.
    click: Command | None = None


Line = list[Span]
_LONGEST_PARAGRAPH = 4000


def inert(text: str) -> str:
    return text if text.isprintable() else for_terminal(text)


def cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def say(text: str, style: str = "", click: Command | None = None) -> Line:
    return [Span(inert(text), style, click)]


def width_of(line: Line) -> int:
    return sum([cells(span.text) for span in line])


def clip(line: Line, width: int) -> Line:
    """What is cut ends in an ellipsis."""
    if width_of(line) <= width:
        return line
    kept: Line = []
    for span in line if width > 0 else ():
        if cells(span.text) >= width:
            return [*kept, span._replace(text=set_cell_size(span.text, width - 1) + "…")]
        kept.append(span)
        width -= cells(span.text)
    return kept


def fit(line: Line, width: int, right: bool = False) -> Line:
    spare = width - width_of(line)
    if spare <= 0:
        return clip(line, width) if spare else line
    return [Span(" " * spare), *line] if right else [*line, Span(" " * spare)]


def spread(left: Line, right: Line, width: int) -> Line:
    """The left gives way."""
    return [*fit(left, max(width - width_of(right) - 1, 0)), Span(" "), *right]


def joined(parts: Iterable[Line], between: str = "  ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [Span(between, "dim"), *part] if line else part
    return line


def wrapped(text: str, width: int, style: str = "", lead: str = "") -> list[Line]:
    text, room = inert(text[:_LONGEST_PARAGRAPH]), max(width - len(lead), 10)
    if cells(text) > len(text):  # Some characters are two cells wide.
        room //= 2
    rows = textwrap.wrap(text, room, break_on_hyphens=False)
    return [
        [Span(" " * len(lead) if number else lead, "dim"), Span(row, style)]
        for number, row in enumerate(rows)
    ]


def heading(title: str, width: int, remark: str = "") -> Line:
    line = say(f" {title} ", "heading") + say(remark and f"{remark} ", "dim")
    return [*line, Span("─" * max(width - width_of(line) - 1, 0), "rule")]


def restyled(line: Line, style: str) -> Line:
    return [Span(text, f"{own} {style}", click) for text, own, click in line]


def clickable(line: Line, click: Command) -> Line:
    return [Span(text, style, own or click) for text, style, own in line]


def side_by_side(blocks: Sequence[Sequence[Line]], width: int) -> list[Line]:
    return [
        [span for block in blocks for span in fit(block[y] if y < len(block) else [], width)]
        for y in range(max(map(len, blocks), default=0))
    ]


def plain(line: Line) -> str:
    return "".join(span.text for span in line)
