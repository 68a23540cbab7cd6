"""Picks JSON documents out of what one node printed, from among banners, warnings and prompts."""

import json
import re
from collections.abc import Iterator

from nodevet.evidence.limits import MAX_COMMAND_OUTPUT, OverLimit, in_mib
from nodevet.fleet.documents import Document, text_of

_EDGE = re.compile(r"\n(?=\{)|\n\}\n")  # Where a document starts or ends in the first column.
_OPENING = re.compile(r'\{\s*(?:"|\Z)')
_PROSE = re.compile(r'^[A-Za-z](?!.*\{\s*(?:"|$)).*', re.M)
_NEXT_BANNER = re.compile(r"^-{15,16}\n\S+(?: \(\d+\))?$", re.M)  # Of dshbak or clush -b.
_OF_A_REPORT = re.compile(r'\{\s*"(?:schema|host|verdict)"|"verdict"\s*:')
_MOST_FALSE_STARTS = 100
_DECODER = json.JSONDecoder()


class Output:
    """Takes whole lines, and holds no more than the document that is still arriving."""

    def __init__(self) -> None:
        self.damaged = False  # A report began, and is not whole.
        self.last_words = ""
        self._pending: list[str] = []
        self._size = 0

    def feed(self, lines: str) -> Iterator[Document]:
        start = 0
        # The newline before the first line came with the last batch.
        for edge in _EDGE.finditer("\n" + lines):
            self._pending.append(lines[start : edge.end() - 1])
            start = edge.end() - 1
            yield from self.finish()
        self._pending.append(lines[start:])
        self._size += len(lines) - start
        if self._size > MAX_COMMAND_OUTPUT:
            raise OverLimit(f"it has over {in_mib(MAX_COMMAND_OUTPUT)} with no end of a report")

    def finish(self) -> Iterator[Document]:
        text, self._pending, self._size = "".join(self._pending), [], 0
        text = _NEXT_BANNER.sub("", text) if "-----" in text else text
        if said := _PROSE.findall(text):  # A line of stderr can land inside the document.
            self.last_words = text_of(said[-1].strip())
            text = _PROSE.sub("", text)
        position = false_starts = 0
        while opening := _OPENING.search(text, position):
            try:
                document, position = _DECODER.raw_decode(text, opening.start())
            except (ValueError, RecursionError) as error:
                position = max(getattr(error, "pos", len(text)), opening.end())
                false_starts += 1
                self.damaged |= bool(_OF_A_REPORT.search(text, opening.start(), position + 1))
                if false_starts > _MOST_FALSE_STARTS:
                    self.damaged = True
                    return
            else:
                yield document
