"""The file that nccl-tests writes with -J. It holds the whole environment, which is never read."""

import json
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.probes.gpu_matrix import failure
from nodevet.evidence.probes.nccl_rows import Row
from nodevet.evidence.probes.nccl_tests import PROGRAM, TOOL, Rank, Run
from nodevet.model.pci import pci_address
from nodevet.model.snapshot import Input, Snapshot

_START = re.compile(r'\{\s*"version"\s*:\s*\d+\s*,|\{\s*"(?:start_time|args)"\s*:')
_CUT = "the JSON of nccl-tests is cut short or damaged"
_Count = Annotated[int, Meta(ge=0, le=1 << 50)]
_Few = Annotated[int, Meta(ge=1, le=128)]
_Figure = Annotated[float, Meta(ge=0, le=1e15)]
_MOST_RANKS = 1 << 20


class _Half(Struct):
    alg_bw: _Figure
    bus_bw: _Figure
    time: _Figure = 0
    cpu_time: _Figure = 0
    nwrong: _Figure | None = None


class _Result(Struct):
    size: _Count
    type: str = ""
    redop: str = ""
    root: str = ""
    out_of_place: _Half | None = None
    in_place: _Half | None = None


class _Device(Struct):
    rank: _Count
    hostname: str
    group: int = 0
    device_hex: str = ""
    device_info: str = ""


class _Config(Struct):
    nthreads: _Few = 1
    ngpus: _Few = 1
    maximum_bytes: _Count | None = None
    devices: list[_Device] = []


class _Bounds(Struct):
    count: int


class _Document(Struct):
    nccl_version: int
    config: _Config
    args: list[str] = []
    results: list[_Result] = []
    out_of_bounds: _Bounds | None = None
    errors: list[str] = []


def _row(result: _Result) -> Row | None:
    halves = [half for half in (result.out_of_place, result.in_place) if half]
    if not halves:
        return None
    first, root = halves[0], result.root.strip()
    checks = [half.nwrong for half in halves if half.nwrong is not None]
    return Row(
        result.size,
        result.type,
        result.redop,
        int(root) if re.fullmatch("[0-9]{1,7}", root) else None,
        time=first.time or first.cpu_time,
        algbw=first.alg_bw,
        busbw=first.bus_bw,
        wrong=sum(checks) if checks else None,
    )


def _fill(run: Run, document: _Document, source: str) -> None:
    config = document.config
    if program := PROGRAM.search(" ".join(document.args[:1])):
        run.program = program[1]
    run.most_bytes = config.maximum_bytes
    each = config.nthreads * config.ngpus
    for device in config.devices[: _MOST_RANKS // each]:  # Only the first GPU of each process.
        pci = pci_address(device.device_hex) if each == 1 else None
        rank = Rank(str(device.group), device.hostname, pci, device.device_info)
        run.ranks.update(dict.fromkeys(range(device.rank, device.rank + each), rank))
    run.rows = list(filter(None, map(_row, document.results)))
    if document.out_of_bounds is not None:
        run.bounds = "FAILED" if document.out_of_bounds.count else "OK"
    elif any(document.errors):  # A run that ends well lists NCCL's last warning here too.
        run.error = failure(TOOL, " ".join(document.errors), source)


def read(text: Text) -> Iterator[Piece]:
    whole = "\n".join(line.text for line in text.lines)
    starts = [match.start() for match in _START.finditer(whole)]
    decoder, row, counted = json.JSONDecoder(strict=False), 0, 0
    for start, end in zip(starts, [*starts[1:], len(whole)], strict=False):
        if '"nccl_version"' not in (stretch := whole[start:end]):
            continue
        row, counted = row + whole.count("\n", counted, start), start
        first = text.lines[row]
        try:
            found, length = decoder.raw_decode(stretch)
            document = msgspec.convert(found, _Document)
        except (ValueError, RecursionError, msgspec.ValidationError):
            span = (first.number, first.number)
            yield Piece(Input(name=text.name, format=None, lines=span, incomplete=_CUT), Snapshot())
            continue
        run = Run(first, text.lines[row + stretch.count("\n", 0, length)])
        _fill(run, document, text.cite(first))
        yield run.piece(text)
