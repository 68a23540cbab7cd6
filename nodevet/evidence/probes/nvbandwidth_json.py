"""The output of nvbandwidth --json."""

import json
import re
from collections.abc import Iterator

import msgspec

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.probes.nvbandwidth_cases import BAD_PATTERN, Cases

_START = re.compile(r'"nvbandwidth"\s*:\s*(?=\{)')
_FIGURE = re.compile(r"\d{1,12}(?:\.\d+)?(?:e[+-]\d\d)?")
_NAME = re.compile(r"[a-z0-9_]{1,80}")
_PARTS = 3  # Both directions and their total, which a bidirectional case appends to one matrix.


class _Case(msgspec.Struct):
    name: str = ""
    status: str = ""
    error: str = ""
    bandwidth_description: str = ""
    bandwidth_matrix: list[list[str | float]] = []
    sum: float = 0


class _Document(msgspec.Struct):
    testcases: list[_Case] = []
    error: str = ""
    devices: list[str] | None = msgspec.field(default=None, name="GPU Device list")


def _add(run: Cases, case: _Case, source: str) -> None:
    if case.error or case.status in ("Error", "Not Found"):
        run.add_error(f"{case.name}: {case.error or case.status}", source)
    rows, name = case.bandwidth_matrix, case.name
    if rows and "Total" in case.bandwidth_description and len(rows) % _PARTS == 0:
        rows, name = rows[-len(rows) // _PARTS :], f"{name}_total"
    cells = {
        (row, column): float(cell)
        for row, each in enumerate(rows)
        for column, cell in enumerate(each)
        if _FIGURE.fullmatch(str(cell))
    }
    if len(cells) == 1 and abs(case.sum - max(cells.values())) < case.sum / 1000:
        cells = dict.fromkeys(cells, case.sum)  # The cell is rounded, and the sum is not.
    if _NAME.fullmatch(name):
        run.add_table(name, case.bandwidth_description, cells)


def read(text: Text) -> Iterator[Piece]:
    whole = "\n".join(line.text for line in text.lines)
    decoder, position, row = json.JSONDecoder(strict=False), 0, 0
    while start := _START.search(whole, position):
        before = whole[position : start.start()]
        row += before.count("\n")
        run = Cases(text.lines[row], text.lines[row])
        source, position = text.cite(run.first), start.end()
        try:
            found, position = decoder.raw_decode(whole, position)
            document = msgspec.convert(found, _Document)
        except (ValueError, RecursionError, msgspec.ValidationError):
            run.incomplete = "nvbandwidth's JSON is cut short or damaged"
            document = _Document()
        row += whole.count("\n", start.start(), position)
        run.last = text.lines[row]
        if BAD_PATTERN in before:  # A kernel prints it, outside the document.
            run.add_error(BAD_PATTERN, source)
        if document.error:
            run.add_error(document.error, source)
        for device in document.devices or ():
            run.add_device(device)
        for case in document.testcases:
            _add(run, case, source)
        yield run.piece(text)
