"""Finds XML documents in a text, and reads each as far as it goes.

Parsing starts at the root's own tag, so a DOCTYPE is never seen: no entity can be defined, and
nothing outside the text is opened.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from nodevet.evidence.pieces import Line, Text

DEEPEST = 64
_LONGEST_TAG_LINES = 200
_HOLD_TEXT = ("indexes", "u64values", "userdata")


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    source: str
    children: "list[Element]" = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    closed: bool = False

    def get(self, name: str) -> str:
        return self.attributes.get(name, "").strip()

    def number(self, name: str, base: int = 10) -> int | None:
        """None unless the attribute is a whole number, zero or more."""
        digits = "[0-9]{1,20}" if base == 10 else "(?:0x)?[0-9a-fA-F]{1,16}"
        return int(self.get(name), base) if re.fullmatch(digits, self.get(name)) else None

    def all(self, tag: str) -> "list[Element]":
        return [child for child in self.children if child.tag == tag]

    def walk(self) -> "Iterator[Element]":
        yield self
        for child in self.children:
            yield from child.walk()


class Document(NamedTuple):
    root: Element
    lines: tuple[int, int]
    incomplete: str


class _Stop(Exception):
    """Ends the parse from inside a handler, with the reason if the document is not whole."""


class _Builder:
    def __init__(self, text: Text, start: int) -> None:
        self.text, self.start = text, start
        self.root: Element | None = None
        self.open: list[Element] = []
        self.parser = expat.ParserCreate("utf-8")
        self.parser.StartElementHandler = self._enter
        self.parser.EndElementHandler = self._leave
        self.parser.CharacterDataHandler = self._characters

    @property
    def at(self) -> int:
        return min(self.start + self.parser.CurrentLineNumber - 1, len(self.text.lines) - 1)

    def _enter(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) >= DEEPEST:
            raise _Stop(f"its elements nest more than {DEEPEST} deep")
        if self.root and tag == self.root.tag:
            raise _Stop("another document begins before its end")
        element = Element(tag, attributes, self.text.cite(self.text.lines[self.at]))
        if self.open:
            self.open[-1].children.append(element)
        self.root = self.root or element
        self.open.append(element)

    def _leave(self, _tag: str) -> None:
        self.open.pop().closed = True
        if not self.open:
            raise _Stop("")

    def _characters(self, data: str) -> None:
        if self.open[-1].tag in _HOLD_TEXT:
            self.open[-1].text.append(data)
        elif data.strip():  # Such as "...": what follows it would be nested wrongly.
            raise _Stop("other text interrupts the XML")


def documents(text: Text, opening: re.Pattern[str], root: str) -> Iterator[Document]:
    """`opening` matches the root's tag, or a tag at which an excerpt may begin."""
    at = 0
    while at < len(text.lines):
        if not (found := opening.search(text.lines[at].text)):
            at += 1
            continue
        is_excerpt = not found[0].startswith(f"<{root}")
        first = (f"<{root}>" if is_excerpt else "") + text.lines[at].text[found.start() :]
        builder = _Builder(text, at)
        end, problem = _parse(builder, first, text.lines, at)
        if builder.root:
            where = f"{problem} at line {text.lines[end].number}" if problem else ""
            incomplete = where or ("the start of the XML is left out" if is_excerpt else "")
            lines = (text.lines[at].number, text.lines[end].number)
            yield Document(builder.root, lines, incomplete)
        at = max(end, at + 1)


def _parse(builder: _Builder, first: str, lines: Sequence[Line], start: int) -> tuple[int, str]:
    """The index of the last line that was read, and what stopped the parse early."""
    try:
        for at in range(start, len(lines)):
            line = first if at == start else lines[at].text
            builder.parser.Parse(f"{line}\n".replace("\r", " ").encode(errors="replace"), False)
            if at - builder.at > _LONGEST_TAG_LINES:
                return at, "a tag or a comment is still open"
        with suppress(expat.ExpatError):
            builder.parser.Parse(b"", True)
    except _Stop as stop:
        return builder.at, str(stop)
    except expat.ExpatError as error:
        return builder.at, f"the XML is broken ({expat.ErrorString(error.code)})"
    last = next(at for at in range(len(lines) - 1, start - 1, -1) if lines[at].text.strip())
    return last, "the XML is cut short"
