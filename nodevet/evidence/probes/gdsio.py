"""Reads gdsio's results and errors, and the command lines before them."""

import re
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state.blocks import Cell, piece, rows
from nodevet.model.gds_pairs import gds_pairs
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot

# By XferType: the first word of the figure's name, and what sets it apart from the plain way.
_WAYS = {
    "GPUD": ("gds", ""),
    "ASYNC": ("gds", "async"),
    "GPU_BATCH": ("gds", "batch"),
    "GPU_BATCH_STREAM": ("gds", "batch stream"),
    "CPU_GPU": ("bounce", ""),
    "CPU_ASYNC_GPU": ("bounce", "async"),
    "CPU_CACHED_GPU": ("bounce", "page cache"),
    "CPUONLY": ("host", ""),
}
_OPERATIONS = {
    "READ": "read",
    "WRITE": "write",
    "RANDREAD": "random_read",
    "RANDWRITE": "random_write",
    "RANDRW": "random_mixed",
}
_START = re.compile(r"\b([A-Z]+) XferType: ?([A-Z_]+)")
_RATE = re.compile(r"Throughput: ?(-?nan|inf|\d{1,9}(?:[.,]\d+)?) ?([GM])iB/s")
_SETUP = {
    "threads": (re.compile(r"Threads: ?(\d+)"), "{}"),
    "depth": (re.compile(r"IoDepth: ?(\d+)"), "{}"),
    "block": (re.compile(r"IOSize: ?([\d:-]+) ?\(KiB\)"), "{} KiB"),
}
_COMMAND = re.compile(r"(?:^|[\s/])gdsio (?=-[A-Za-z]|\S+\.gdsio)")
_GPU = re.compile(r" -d ?(\d+)(?= |$)")
_TARGET = re.compile(r" -[fD] ?(\S+)")
_MISMATCH = re.compile(r"data verification failed at offset|tid:\d+ mismatch found offset")
_NO_DIRECT_PATH = re.compile(
    r"GPUDirect Storage (?:not supported|disabled by config) on current \w+"
    r"|nvidia-fs driver is not loaded|compat mode off error"
)
_FAILURE = re.compile(
    r"IO failed stopping traffic|io failed of type|file register error:|cuFile driver open error:"
    r"|cuFile buffer register failed|Error in IO Batch|exiting gdsio!!!|verify pread error"
)
_MOST_WRAPPED_LINES = 2


class Asked(NamedTuple):
    """What the command line tells, since the output names neither the GPU nor the file."""

    device: str = ""
    pci: str | None = None
    target: str = ""
    verifying: bool = False  # This very run wrote the data that it compares.


class Told(NamedTuple):
    measurements: list[Measurement]
    errors: list[ProbeError]
    no_direct_path: str  # cuFile's reason.
    verified: bool
    cut: bool
    cells: list[Cell]


def read(text: Text) -> Iterator[Piece]:
    told = parse(text)
    if not told.cells:
        return
    first, last = told.cells[0], told.cells[-1]
    cut = "a result ends before its throughput" if told.cut else ""
    if not (told.measurements or told.errors or told.no_direct_path):
        yield piece("gdsio", first, last, Snapshot(), cut)
        return
    run = ProbeRun(
        probe="gds",
        tool="gdsio",
        source=first.cite,
        measurements=tuple(told.measurements),
        errors=tuple(told.errors),
        verified=told.verified,
        facts={"no_direct_path": told.no_direct_path} if told.no_direct_path else {},
        notes=tuple(gain_notes(told.measurements)),
        trouble=Missing(Why.FAILED, told.no_direct_path) if _only_refused(told) else None,
    )
    yield piece("gdsio", first, last, Snapshot(probes=(run,)), cut)


def _only_refused(told: Told) -> bool:
    return not told.measurements and not told.errors


def parse(text: Text, asked: Asked | None = None) -> Told:
    """`asked` is given where we ran gdsio ourselves."""
    measurements: list[Measurement] = []
    errors: dict[tuple[Mishap, str], ProbeError] = {}  # Every thread prints the same complaint.
    cells: list[Cell] = []
    now, refused = asked or Asked(), ""
    verified = cut = False
    checking = refused_now = False  # Of the run that is being read.
    lines = list(rows(text))
    for at, cell in enumerate(lines):
        if start := _START.search(cell.text):
            cells.append(cell)
            if measurement := _result(
                start, lines[at : at + 1 + _MOST_WRAPPED_LINES], now, checking
            ):
                measurements.append(measurement)
                verified |= checking
            else:
                cut = True
            checking = refused_now = False
        elif asked is None and _COMMAND.search(cell.text):
            now, checking, refused_now = _asked_in(cell.text), False, False
        elif cell.text.endswith("Verifying data"):
            checking = True
        elif reason := _NO_DIRECT_PATH.search(cell.text):
            cells.append(cell)
            refused, refused_now = reason[0], True
        elif _MISMATCH.search(cell.text) or (_FAILURE.search(cell.text) and not refused_now):
            cells.append(cell)
            error = _error(cell, now, checking or now.verifying)
            errors.setdefault((error.kind, error.device), error)
    spoilt = {device for kind, device in errors if kind is Mishap.WRONG_DATA}
    kept = [e for e in errors.values() if e.kind is Mishap.WRONG_DATA or e.device not in spoilt]
    return Told(measurements, kept, refused, verified, cut, cells)


def _asked_in(command: str) -> Asked:
    gpus, targets = set(_GPU.findall(command)), dict.fromkeys(_TARGET.findall(command))
    device = f"GPU {gpus.pop()}" if len(gpus) == 1 else ""
    return Asked(device=device, target=" ".join(targets))


def _result(
    start: re.Match[str], lines: list[Cell], asked: Asked, checking: bool
) -> Measurement | None:
    words = lines[0].text[start.start() :]
    for line in lines[1:]:  # Mail and forums wrap the long line.
        if "Avg_Latency" in words or "XferType" in line.text:
            break
        words += f" {line.text}"
    if not (rate := _RATE.search(words)):
        return None
    way, mode = _WAYS.get(start[2], ("other", start[2].lower()))
    setup = {
        name: form.format(found[1])
        for name, (pattern, form) in _SETUP.items()
        if (found := pattern.search(words))
    }
    setup |= {"mode": mode, "path": asked.target, "verify": "on" if checking else ""}
    value = float(rate[1].replace(",", ".")) * (1 << 30 if rate[2] == "G" else 1 << 20)
    moved_nothing = Missing(Why.FAILED, f"gdsio gave a throughput of {rate[1]}")
    return Measurement(
        name=f"{way}_{_OPERATIONS.get(start[1], start[1].lower())}",
        value=value if 0 < value < float("inf") else moved_nothing,
        device="" if way == "host" else asked.device,
        pci=None if way == "host" else asked.pci,
        setup={name: each for name, each in setup.items() if each},
    )


def _error(cell: Cell, asked: Asked, wrote_it: bool) -> ProbeError:
    kind, summary, advice = Mishap.OTHER, "gdsio failed", ""
    if _MISMATCH.search(cell.text) and wrote_it:
        kind, summary = Mishap.WRONG_DATA, "gdsio read back other data than it wrote"
    elif _MISMATCH.search(cell.text):  # It says the same of a file that was written without -V.
        summary = "gdsio did not find its pattern in the file"
        advice = "write and compare in one run, with gdsio -I 1 -V"
    return ProbeError(
        kind=kind,
        summary=summary,
        seen=cell.text,
        device=asked.device,
        pci=asked.pci,
        source=cell.cite,
        advice=advice,
    )


def gain_notes(measurements: Iterable[Measurement]) -> Iterator[str]:
    gains: dict[str, list[float]] = {}
    for pair in gds_pairs(measurements):
        gains.setdefault(pair.operation, []).append(pair.direct / pair.bounce)
    for operation, each in gains.items():
        spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
        gain = median(each)
        meaning = ": no faster" if all(0.95 <= one <= 1.05 for one in each) else ""
        yield f"direct {operation}s give {gain:.2f} times the bounce buffer's rate{spread}{meaning}"
