"""Turns nvbandwidth's test cases into measurements, whichever format they came in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.gpu_matrix import Cells, Devices, failure
from nodevet.model.pci import pci_address
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun, Unit
from nodevet.model.snapshot import Input, Snapshot

TOOL = "nvbandwidth"
BAD_PATTERN = "Invalid value when checking the pattern"
_DEVICE = re.compile(r"(?:Device )?(\d{1,4}): (.{1,100}?)(?: \(([0-9a-fA-F:]{8,16})\).*)?")
# The first of these cases that ran gives the figure that the rules judge.
_MAIN = {
    "host_to_device": ("host_to_device_memcpy_ce", "host_to_device_memcpy_sm"),
    "device_to_host": ("device_to_host_memcpy_ce", "device_to_host_memcpy_sm"),
    "peer_to_peer": tuple(
        f"device_to_device_memcpy_{way}_{by}" for by in ("ce", "sm") for way in ("write", "read")
    ),
}


@dataclass
class Cases:
    """One run of the tool."""

    first: Line
    last: Line
    devices: Devices = field(default_factory=Devices)
    tables: dict[str, tuple[Unit, Cells]] = field(default_factory=dict)
    errors: list[ProbeError] = field(default_factory=list)
    incomplete: str = ""

    def add_device(self, words: str) -> None:
        if device := _DEVICE.fullmatch(words.strip()):
            self.devices.names[int(device[1])] = device[2]
            self.devices.addresses[int(device[1])] = pci_address(device[3] or "")

    def add_table(self, case: str, description: str, cells: Cells) -> None:
        is_time = "(ns)" in description or "latency" in case
        # Old versions print 0 where new ones print N/A.
        scaled = {at: value * (1e-9 if is_time else 1e9) for at, value in cells.items() if value}
        if scaled:
            self.tables[case] = Unit.SECONDS if is_time else Unit.BYTES_PER_S, scaled

    def add_error(self, words: str, source: str) -> None:
        error = failure(TOOL, words, source)
        if BAD_PATTERN in words:
            summary = "a copy under nvbandwidth did not arrive as it was sent"
            error = replace(error, kind=Mishap.WRONG_DATA, summary=summary)
        # A failed comparison is followed by the failed assertion that it causes.
        if not self.errors or (self.errors[0].kind is Mishap.OTHER is not error.kind):
            self.errors = [error]

    def _figures(self) -> Iterator[Measurement]:
        main = {next((c for c in cases if c in self.tables), ""): n for n, cases in _MAIN.items()}
        for case, (unit, cells) in self.tables.items():
            name = main.get(case, case)
            paired = "device_to_device" in case
            for (row, column), value in cells.items():
                if paired and row == column:
                    continue
                ends = (
                    (column,) if not paired else (column, row) if "_read" in case else (row, column)
                )
                each = self.devices.measured(name, value, unit, *ends)
                if case.startswith("multinode"):
                    peer = each.peer.replace("GPU", "rank")
                    each = replace(each, device=each.device.replace("GPU", "rank"), peer=peer)
                yield each

    def piece(self, text: Text) -> Piece:
        span = self.first.number, self.last.number
        if not self.tables and not self.errors:
            why = self.incomplete or "nvbandwidth gives no figure"
            return Piece(Input(name=text.name, format=None, lines=span, incomplete=why), Snapshot())
        run = ProbeRun(
            probe="nvlink",
            tool=TOOL,
            source=text.cite(self.first),
            measurements=tuple(self._figures()),
            errors=tuple(self.errors),
            facts=self.devices.facts,
        )
        source = Input(name=text.name, format=TOOL, lines=span, incomplete=self.incomplete)
        return Piece(source, Snapshot(probes=(run,)))
