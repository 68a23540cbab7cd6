"""The table that plain nvidia-smi prints. Cells are found by their bars, never by column."""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state.blocks import ADDRESS, MAX_STRAY_LINES, Cell, rows, starts_other_output
from nodevet.evidence.state.smi_listing import Listing
from nodevet.evidence.state.smi_sheet import Sheet

_FORM = "nvidia-smi"
_BANNER = re.compile(r"NVIDIA-SMI [0-9]{3}\.")
_VERSIONS = {
    "version": re.compile(r"(?:Driver|KMD) Version: (\S+) "),
    "cuda_version": re.compile(r"CUDA (?:UMD )?Version: (\S+) "),
}
_RULE = re.compile(r"[+|][-=+|]{5,}")
_NAME = re.compile(r"([0-9]{1,3}) (.+?) ?(On|Off|N/A|ERR!|TCC|WDDM|MCDM)\*?")
_BUS = re.compile(rf"({ADDRESS}|ERR!|N/A)(?: \S+)?")
_SENSORS = re.compile(
    r"(\S+) (-?[0-9.]+C|N/A|ERR!) (P[0-9]+|N/A|ERR!|Unknown) (N/A|[^/]+?) ?/ ?(.+)"
)
_MEMORY = re.compile(r"(N/A|[^/]+?) ?/ ?(.+)")
_PROCESS = re.compile(r"([0-9]+) (?:(?:N/A|[0-9]+) ){0,2}([0-9]+) (?:[CGMO+]{1,5} )?(.+) (\S+)")
_INSTANCE = re.compile(r"([0-9]+) [0-9]+ [0-9]+ [0-9]+")


class _Table:
    def __init__(self, first: Cell) -> None:
        self.listing = Listing(first, first)
        self._by_index: dict[str, Sheet] = {}
        self._sheet: Sheet | None = None  # Until the rule under it.
        self._in_processes = False
        self._processes_listed = False

    def has(self, index: str) -> bool:
        return index in self._by_index

    def banner(self, row: Cell) -> None:
        for name, pattern in _VERSIONS.items():
            if match := pattern.search(row.text):
                self.listing.versions[name] = row.closed(match[1])

    def rule(self, row: Cell) -> None:
        self._sheet = None
        if self._processes_listed:
            for sheet in self.listing.sheets:
                sheet.processes_end = row
            self._in_processes = self._processes_listed = False

    def gpu(self, row: Cell, name: re.Match[str], bus: str, ecc: list[str]) -> None:
        sheet = self._sheet = self._by_index[name[1]] = Sheet(row)
        self.listing.sheets.append(sheet)
        texts = {"index": name[1], "name": name[2], "pci.bus_id": bus}
        if name[3] not in ("TCC", "WDDM", "MCDM"):  # Windows has its driver model there.
            texts["persistence_mode"] = name[3]
        if ecc:
            # "On" stands where MIG hides the count. A star marks a change that awaits a reset.
            count = ecc[0].rstrip("*")
            texts["ecc.errors.uncorrected.volatile.total"] = (
                "N/A" if count in ("On", "Off") else count
            )
            if count == ecc[0]:
                texts["ecc.mode.current"] = "On" if count.isdigit() else count
        _fill(sheet, row, texts)

    def other(self, row: Cell, cells: list[str]) -> None:
        if self._sheet is not None:
            _fill(self._sheet, row, _sensors(cells))
        elif cells[0].startswith(("Processes:", "Compute processes:")):
            self._in_processes = True
        elif self._in_processes:
            self._process(row, cells[0])
        elif len(cells) >= 3 and (match := _INSTANCE.fullmatch(cells[0])):
            self._instance_errors(row, match[1], cells[2].rpartition(" ")[2])

    def _process(self, row: Cell, text: str) -> None:
        if (match := _PROCESS.fullmatch(text)) and (sheet := self._by_index.get(match[1])):
            texts = {"pid": match[2], "name": match[3], "memory": match[4]}
            sheet.processes.append({key: row.closed(each) for key, each in texts.items()})
        self._processes_listed |= bool(match) or text.startswith("No running")

    def _instance_errors(self, row: Cell, index: str, count: str) -> None:
        """With MIG on, only the instances show uncorrected errors, and only those in SRAM."""
        key, sheet = "ecc.errors.uncorrected.volatile.sram", self._by_index.get(index)
        if sheet and " " not in count and count.isdecimal() and len(count) < 20:
            known = sheet.cells.get(key)
            if known is None or int(count) > int(known.text):
                sheet.put(key, row.closed(count))

    def piece(self) -> Piece:
        listing = self.listing
        if not listing.sheets or "temperature.gpu" not in listing.sheets[-1].cells:
            listing.incomplete = "the table ends before a GPU's sensors"
        elif listing.last.open and not listing.last.text.endswith(("|", "+")):
            listing.incomplete = "the table ends in the middle of a line"
        return listing.piece(_FORM)


def _fill(sheet: Sheet, row: Cell, texts: dict[str, str]) -> None:
    for key, text in texts.items():
        sheet.put(key, row.closed(text))


def _sensors(cells: list[str]) -> dict[str, str]:
    if len(cells) == 3 and not cells[0] and not cells[1]:
        return {} if cells[2].endswith("*") or not cells[2] else {"mig.mode.current": cells[2]}
    if not (match := _SENSORS.fullmatch(cells[0])):
        return {}
    keys = ("fan.speed", "temperature.gpu", "pstate", "power.draw", "enforced.power.limit")
    texts = dict(zip(keys, match.groups(), strict=True))
    if len(cells) > 1:
        memory = _MEMORY.fullmatch(cells[1]) if cells[1] != "N/A" else None
        texts["memory.used"], texts["memory.total"] = memory.groups() if memory else [cells[1]] * 2
    if len(cells) > 2:
        texts["utilization.gpu"] = cells[2].partition(" ")[0]
    return texts


def read(text: Text) -> Iterator[Piece]:
    table: _Table | None = None
    strays = 0
    for row in rows(text):
        # A cell counts only with the bar that closes it.
        cells = [cell.strip() for cell in row.text.split("|")[1:-1]]
        is_banner = "|" in row.text and bool(_BANNER.search(row.text))
        name = _NAME.fullmatch(cells[0]) if len(cells) > 1 else None
        bus = _BUS.fullmatch(cells[1]) if name else None
        is_rule = bool(_RULE.search(row.text))
        belongs = is_rule or bool(cells) or row.text.startswith("|")
        strays = 0 if belongs else strays + 1
        if table and (
            is_banner
            or (name and bus and table.has(name[1]))
            or (not belongs and (strays > MAX_STRAY_LINES or starts_other_output(row)))
        ):
            yield table.piece()
            table = None
        if table is None and (is_banner or bus):
            table = _Table(row)
        if table is None or not belongs:
            continue
        table.listing.last = row
        if is_banner:
            table.banner(row)
        elif name and bus:
            table.gpu(row, name, bus[1], cells[2:])
        elif is_rule:
            table.rule(row)
        elif cells:
            table.other(row, cells)
    if table:
        yield table.piece()
