"""Reads `gdscheck -p` into facts, which the io rules judge."""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state.blocks import Cell, piece, rows
from nodevet.model.pci import pci_address
from nodevet.model.probes import ProbeRun
from nodevet.model.snapshot import Snapshot

_RELEASE = re.compile(r"GDS release version(?: \(\w+\))?: ?([\d.]+)")
_HEADING = re.compile(r"(DRIVER CONFIGURATION|CUFILE CONFIGURATION|GPU INFO|PLATFORM INFO):")
# Older releases say Supported or Unsupported; newer ones list the ways, such as "nvfs, compat".
_WAY = r"(?:p2pdma|nvfs|c2c|dmabuf|nvidia_peermem|compat)"
_STORE = re.compile(rf"([A-Za-z][\w /-]{{1,30}}?) ?: ?(Supported|Unsupported|{_WAY}(?:, ?\w+)*)$")
_SETTING = re.compile(r"properties\.((?:use|force)_compat_mode) ?: ?(true|false|0|1)$")
_GPU = re.compile(r"GPU index (\d+) (.+)")
_ACS = re.compile(r"Found ACS enabled for switch ([0-9A-Fa-f:.]+)")
_IOMMU_WARNING = "GDS is not guaranteed to work"
_VERDICT = re.compile(r"Platform verification (succeeded|failed|error)")
_LOG_LABEL = re.compile(r"^\d+: ")  # srun --label


def read(text: Text) -> Iterator[Piece]:
    report = _Report()
    for cell in rows(text):
        cell = cell.holding(_LOG_LABEL.sub("", cell.text))
        heading = _HEADING.search(cell.text)
        again = _RELEASE.search(cell.text) or (heading and heading[1] in report.sections)
        if again and report.cells:
            yield from report.pieces()
            report = _Report()
        report.take(cell)
    yield from report.pieces()


class _Report:
    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self.sections: list[str] = []
        self._facts: dict[str, str] = {}
        self._lists: dict[str, list[str]] = {}
        self._reason_follows = False

    def take(self, cell: Cell) -> None:
        if self._reason_follows:
            self._reason_follows = False
            if not re.search(r"[$#] |^```|^=+$", cell.text):
                self._facts["platform_error"] = cell.text
        if self._understands(cell):
            self.cells.append(cell)

    def _understands(self, cell: Cell) -> bool:
        line, section = cell.text, self.sections[-1] if self.sections else ""
        if found := _RELEASE.search(line):
            self._facts["release"] = found[1]
        elif found := _HEADING.search(line):
            self.sections.append(found[1])
        elif found := _VERDICT.search(line):
            self._facts["platform"] = "succeeded" if found[1] == "succeeded" else "failed"
            if reason := line[found.end() :].strip(" :") if found[1] == "error" else "":
                self._facts["platform_error"] = reason
            self._reason_follows = found[1] == "error" and not reason
        elif section == "DRIVER CONFIGURATION" and (found := _STORE.match(line)):
            ways = set(re.split(r", ?", found[2])) - {"Unsupported", "compat"}
            self._add("direct" if ways else "not_direct", found[1])
        elif found := _SETTING.search(line):
            self._facts[found[1]] = "true" if found[2] in ("true", "1") else "false"
        elif section == "GPU INFO" and (found := _GPU.search(line)):
            if "supports GDS" in found[2]:
                self._add("gpus", f"GPU {found[1]}")
            elif "Not Supported" in found[2] or "compat mode" in found[2]:
                self._add("gpus_unsupported", f"GPU {found[1]}")
        elif (found := _ACS.search(line)) and (address := pci_address(found[1])):
            self._add("acs", address)
        elif _IOMMU_WARNING in line:
            self._facts["iommu_warning"] = line
        else:
            return False
        return True

    def _add(self, name: str, item: str) -> None:
        self._lists.setdefault(name, []).append(item)

    def pieces(self) -> Iterator[Piece]:
        if not self.cells:
            return
        first, last = self.cells[0], self.cells[-1]
        lists = {name: ", ".join(dict.fromkeys(each)) for name, each in self._lists.items()}
        facts = self._facts | lists
        cut = "" if "platform" in facts else "it ends before the platform's verdict"
        if self.sections[-1:] == ["DRIVER CONFIGURATION"] and cut:
            facts.pop("not_direct", None)  # The store that is supported may be in what was cut.
        if facts.keys() <= {"release"}:
            if self.sections:
                yield piece("gdscheck -p", first, last, Snapshot(), cut)
            return
        notes = [f"direct I/O is supported on: {facts['direct']}"] if "direct" in facts else []
        if facts.get("use_compat_mode") == "true":
            notes.append("where it cannot go direct, cuFile copies through host memory unannounced")
        run = ProbeRun(
            probe="gds", tool="gdscheck", source=first.cite, facts=facts, notes=tuple(notes)
        )
        yield piece("gdscheck -p", first, last, Snapshot(probes=(run,)), cut)
