"""The output of p2pBandwidthLatencyTest, from the CUDA samples."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.gpu_matrix import Devices, Matrix, failure, matrix_after
from nodevet.model.probes import Measurement, ProbeError, ProbeRun, Unit
from nodevet.model.snapshot import Input, Snapshot

TOOL = "p2pBandwidthLatencyTest"
_BANNER = "[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]"
_HEX = r"\s*([0-9a-f]{1,8})"
_DEVICE = re.compile(
    rf"Device: (\d{{1,4}}), (.{{1,100}}), pciBusID:{_HEX}, pciDeviceID:{_HEX}, pciDomainID:{_HEX}"
)
_NO_ACCESS = re.compile(r"Device=(\d{1,4}) CANNOT Access Peer Device=(\d{1,4})")
_ACCESS_ROW = re.compile(r"\s*(\d{1,4})((?:\s+[01])+)\s*")
_TITLE = re.compile(r"(Bidirectional )?P2P=(Enabled|Disabled) (Bandwidth|Latency) (.{0,80})Matrix")


@dataclass
class _Run:
    first: Line
    last: Line
    devices: Devices = field(default_factory=Devices)
    staged: set[tuple[int, int]] = field(default_factory=set)
    figures: dict[str, list[Measurement]] = field(default_factory=dict)
    errors: list[ProbeError] = field(default_factory=list)
    incomplete: str = ""

    def add(self, name: str, matrix: Matrix, is_read: bool) -> None:
        unit, scale = (Unit.SECONDS, 1e-6) if "latency" in name else (Unit.BYTES_PER_S, 1e9)
        figures = self.figures.setdefault(name, [])
        for (row, column), value in matrix.cells.items():
            if row != column:
                ends = (column, row) if is_read else (row, column)
                each = self.devices.measured(name, value * scale, unit, *ends)
                if (row, column) in self.staged and "disabled" not in name:
                    each = replace(each, setup={"path": "through the host"})
                figures.append(each)
        if not matrix.columns or matrix.rows < len(matrix.columns):
            self.incomplete = "a matrix lacks rows"

    def piece(self, text: Text) -> Piece:
        figures = tuple(each for group in self.figures.values() for each in group)
        span = self.first.number, self.last.number
        if not figures and not self.errors:
            why = f"{TOOL} gives no figure for a pair of GPUs"
            return Piece(Input(name=text.name, format=None, lines=span, incomplete=why), Snapshot())
        run = ProbeRun(
            probe="nvlink",
            tool=TOOL,
            source=text.cite(self.first),
            measurements=figures,
            errors=tuple(self.errors[:1]),
            facts=self.devices.facts,
        )
        source = Input(name=text.name, format=TOOL, lines=span, incomplete=self.incomplete)
        return Piece(source, Snapshot(probes=(run,)))


def _name(title: re.Match[str]) -> str:
    latency, disabled = title[3] == "Latency", title[2] == "Disabled"
    suffix = "_latency" * latency + "_both_ways" * bool(title[1]) + "_disabled" * disabled
    return f"peer_to_peer{suffix}"


def read(text: Text) -> Iterator[Piece]:
    runs: list[_Run] = []
    in_access_table = False
    for position, line in enumerate(text.lines):
        title, device = _TITLE.search(line.text), _DEVICE.search(line.text)
        in_access_table = (in_access_table and not title) or "P2P Connectivity" in line.text
        if _BANNER in line.text or (
            (title or device or in_access_table)
            and (not runs or (_name(title) in runs[-1].figures if title else runs[-1].figures))
        ):
            runs.append(_Run(line, line))
        if not runs:
            continue
        run = runs[-1]
        if title:
            matrix = matrix_after(text.lines, position)
            run.add(_name(title), matrix, "Reads" in title[4])
            run.last = text.lines[matrix.end - 1]
        elif device:
            bus, slot, domain = (int(word, 16) for word in device.groups()[2:])
            run.devices.names[int(device[1])] = device[2]
            run.devices.addresses[int(device[1])] = f"{domain:04x}:{bus:02x}:{slot:02x}.0"
        elif pair := _NO_ACCESS.search(line.text):
            run.staged.add((int(pair[1]), int(pair[2])))
        elif in_access_table and (row := _ACCESS_ROW.fullmatch(line.text)):
            run.staged |= {(int(row[1]), n) for n, can in enumerate(row[2].split()) if can == "0"}
        elif line.text.lstrip().startswith("Cuda failure "):
            run.errors.append(failure(TOOL, line.text, text.cite(line)))
            run.last = line
    return (run.piece(text) for run in runs)
