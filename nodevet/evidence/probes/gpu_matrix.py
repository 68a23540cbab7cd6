"""The tables of figures by GPU that nvbandwidth and p2pBandwidthLatencyTest print."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nodevet.evidence.pieces import Line
from nodevet.model.probes import Measurement, Mishap, ProbeError, Unit

Cells = dict[tuple[int, int], float]  # By row and column.

_COLUMNS = re.compile(r"\s*(?:(?:D\\{0,2}D|GPU)\s+)?(\d{1,4}(?:\s+\d{1,4})*)\s*")
# Both tools print two decimals, so a figure with fewer has been cut.
_ROW = re.compile(r"\s*(\d{1,4})((?:\s+(?:\d{1,12}\.\d\d|N/A))+)\s*")
_HARDWARE = re.compile(r"uncorrectable (?:ECC|NVLink)|(?:ECC|NVLINK)_UNCORRECTABLE", re.I)
_FABRIC = re.compile(r"bind NVLink SHARP|system not yet initialized|SYSTEM_NOT_READY")
_RESTART_FABRIC = "see that nvidia-fabricmanager runs; if it does, reset the GPUs and restart it"
_NOISE_LINES = 3  # What may stand between two lines of a table, besides blank ones.


@dataclass
class Devices:
    """The GPUs that a tool listed, by its own numbers."""

    names: dict[int, str] = field(default_factory=dict)
    addresses: dict[int, str | None] = field(default_factory=dict)

    @property
    def facts(self) -> dict[str, str]:
        names = set(self.names.values())
        return {"gpu_name": names.pop()} if len(names) == 1 else {}

    def measured(
        self, name: str, value: float, unit: Unit, gpu: int, peer: int | None = None
    ) -> Measurement:
        return Measurement(
            name=name,
            value=value,
            unit=unit,
            device=f"GPU {gpu}",
            pci=self.addresses.get(gpu),
            peer="" if peer is None else f"GPU {peer}",
            peer_pci=None if peer is None else self.addresses.get(peer),
        )


@dataclass
class Matrix:
    columns: list[int]
    cells: Cells
    rows: int
    end: int  # The position of the first line after it.


def matrix_after(lines: Sequence[Line], title: int) -> Matrix:
    """Empty if no table follows the title."""
    matrix, noise, last_row = Matrix([], {}, 0, title + 1), 0, -1
    for position, text in _filled(lines, title + 1):
        if not matrix.columns and (header := _COLUMNS.fullmatch(text)):
            matrix.columns = [int(word) for word in header[1].split()]
        elif (row := _ROW.fullmatch(text)) and len(row[2].split()) == len(matrix.columns):
            if int(row[1]) <= last_row:
                break
            last_row, noise = int(row[1]), 0
            for column, word in zip(matrix.columns, row[2].split(), strict=True):
                if word != "N/A":
                    matrix.cells[last_row, column] = float(word)
            matrix.rows, matrix.end = matrix.rows + 1, position + 1
        elif (noise := noise + 1) > _NOISE_LINES or re.search(r"\((GB/s|[un]s)\)|^\s*CPU ", text):
            break
    return matrix


def _filled(lines: Sequence[Line], start: int) -> Iterator[tuple[int, str]]:
    return ((n, lines[n].text) for n in range(start, len(lines)) if lines[n].text.strip())


def failure(tool: str, words: str, source: str) -> ProbeError:
    """Most CUDA errors come of the set-up. Only those that the hardware raises blame it."""
    words = " ".join(words.split())[:300]
    if _HARDWARE.search(words):
        summary = f"a GPU gave an uncorrectable error under {tool}"
        return ProbeError(kind=Mishap.DEVICE, summary=summary, seen=words, source=source)
    summary = f"{tool} ended in an error"
    advice = _RESTART_FABRIC if _FABRIC.search(words) else ""
    return ProbeError(kind=Mishap.OTHER, summary=summary, seen=words, source=source, advice=advice)
