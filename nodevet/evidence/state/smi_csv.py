"""nvidia-smi --query-gpu and --query-remapped-rows, also as a spreadsheet saves them."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import MAX_STRAY_LINES, Cell, is_elision, starts_other_output
from nodevet.evidence.state.smi_keys import KEYS, REASONS
from nodevet.evidence.state.smi_listing import Listing
from nodevet.evidence.state.smi_sheet import Sheet
from nodevet.model.gpu import ClockReason

MAX_UNNAMED_GPUS = 16  # More rows than this, with nothing to tell GPUs apart, are samples in time.

_FORM = "nvidia-smi --query-gpu"
_MAX_LINE = 20_000
_DELIMITERS = ",;\t|"
_COMMAND = re.compile(r"--query-(?:gpu|remapped-rows)[= ]['\"]?([\w.,]+)")
_HINT = re.compile(r"[a-z]\.[a-z]|_version|_id|_action|pstate|uuid", re.I)
_UNIT = re.compile(r" ?[\[(][^\])]{1,8}[\])]$")
_COLUMN = re.compile(r"[\w. #:-]*")
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "retired_pages.single_bit_ecc.count": "retired_pages.sbe",
    "retired_pages.double_bit.count": "retired_pages.dbe",
    "ecc.errors.uncorrected.aggregate.sram.thresholdexceeded": "ecc.sram_threshold_exceeded",
    "platform.module_id": "module_id",
}
_COLUMNS = KEYS | {"driver_version", "timestamp"}
_COMMON_WORDS = {"index", "name", "serial", "timestamp", "uuid", "architecture", "part_number"}
_OTHER_QUERIES = {"pid", "retired_pages.address", "retired_pages.cause"}
_IDENTITIES = ("index", "pci.bus_id", "uuid")
_FORCED = {  # Hardware slowdown with no cause is left out: it blips when the clocks change.
    f"{REASONS}.sw_thermal_slowdown": ClockReason.SW_THERMAL.value,
    f"{REASONS}.hw_thermal_slowdown": ClockReason.HW_THERMAL.value,
    f"{REASONS}.hw_power_brake_slowdown": ClockReason.POWER_BRAKE.value,
}
_FORCED[f"{REASONS}.active"] = sum(_FORCED.values())
_SAME_SAMPLE = timedelta(seconds=0.5)
_VALUE = re.compile(
    r"[-0-9\[]|P[0-9]|GPU-|(?:yes|no|not|n/a|none|enabled|disabled|active|err)\b", re.I
)


def _letters(name: str) -> str:
    return re.sub(r"[ ._-]", "", name)


_BY_LETTERS = {_letters(name): _ALIASES.get(name, name) for name in (*_COLUMNS, *_ALIASES)}


def _split(text: str, delimiter: str) -> list[str]:
    try:
        [cells] = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
    except (csv.Error, ValueError):
        return []
    cells = [" ".join(cell.split()) for cell in cells]
    # A spreadsheet that does not split at the comma quotes the whole line.
    if len(cells) == 1 and ", " in cells[0]:
        return [cell.strip() for cell in cells[0].split(", ")]
    return cells


def _column(heading: str) -> str:
    """People retype driver_version as Driver Version."""
    name = _UNIT.sub("", heading).lower()
    return _BY_LETTERS.get(_letters(name).replace("clocksthrottle", "clocksevent"), name)


def _header(text: str) -> tuple[list[str], str] | None:
    """The columns and the delimiter. With noheader, the command line names the columns."""
    if not _HINT.search(text):
        return None
    if command := _COMMAND.search(text):
        reshaped = "noheader" not in text or "|" in text
        return None if reshaped else ([_column(name) for name in command[1].split(",")], ",")
    delimiter = max(_DELIMITERS, key=text.count)
    columns = [_column(cell) for cell in _split(text, delimiter)]
    known = _COLUMNS.intersection(columns)
    ours = known - _COMMON_WORDS or ("uuid" in known and "index" in known and ", " in text)
    if not ours or _OTHER_QUERIES.intersection(columns):
        return None
    if len(columns) == 1 and "." not in text:
        return None
    return (columns, delimiter) if all(map(_COLUMN.fullmatch, columns)) else None


class _Table:
    def __init__(self, header: Cell, columns: list[str], delimiter: str) -> None:
        self.listing = Listing(header, header)
        self.columns, self._delimiter = columns, delimiter
        self._width = max(at for at, column in enumerate(columns, 1) if column or at == 1)
        self._identity = next((key for key in _IDENTITIES if key in columns), None)
        self._sheets: dict[object, Sheet] = {}
        self._rows = 0
        self.strays = 0

    def take(self, row: Cell) -> None:
        texts = _split(row.text, self._delimiter)
        if not any(texts):
            return
        cells = {
            key: row.closed(text) if at < len(texts) else row.holding(text)
            for at, (key, text) in enumerate(zip(self.columns, texts, strict=False), 1)
            if key in _COLUMNS and text
        }
        fits = len(texts) >= self._width and not any(texts[len(self.columns) :])
        if not self._is_data(cells) or (not fits and len(texts) == 1 and not row.open):
            self.strays += 1
            return
        self.strays = 0
        self.listing.last = row
        if not fits:
            self.listing.incomplete = (
                f"line {row.line} has {len(texts)} fields, and the header {self._width}"
            )
        if fits or (row.open and len(texts) < self._width):
            self._add(row, cells)

    def _is_data(self, cells: dict[str, Cell]) -> bool:
        figures = [cell.text for key, cell in cells.items() if key not in ("name", "timestamp")]
        if "index" in cells and not cells["index"].text[0].isdigit():
            return False
        like_values = sum(
            bool(_VALUE.match(text)) or values.absence(text) is not None for text in figures
        )
        return like_values * 2 >= len(figures) > 0

    def _add(self, row: Cell, cells: dict[str, Cell]) -> None:
        if version := cells.pop("driver_version", None):
            self.listing.versions["version"] = version
        self._rows += 1
        name = cells.get(self._identity or "")
        if self._identity and (name is None or name.open) and row.open:
            self.listing.incomplete = "its last row is cut"
            return
        known = name is not None and values.absence(name.text) is None
        identity = name.text if name and known else self._rows
        sheet = Sheet(row)
        for key, cell in cells.items():
            sheet.put(key, cell)
        if earlier := self._sheets.get(identity):
            _carry_over(earlier, sheet)
        self._sheets[identity] = sheet
        if not known:
            self._sheets.pop(self._rows - MAX_UNNAMED_GPUS - 1, None)

    def pieces(self) -> Iterator[Piece]:
        listing = self.listing
        listing.sheets = list(self._sheets.values())
        if self._identity is None:
            listing.sheets = _last_sample(listing.sheets)
            if len(listing.sheets) > MAX_UNNAMED_GPUS:
                del listing.sheets[:-1]
                listing.incomplete = "no column tells the GPUs apart, so only the last row is read"
        if not listing.sheets:
            if "--query" in listing.first.text:
                return
            listing.incomplete = "it has no rows"
        yield listing.piece(_FORM)


def _carry_over(earlier: Sheet, sheet: Sheet) -> None:
    """The last sample is the state, but people log a loop to catch a slowdown that passes."""
    for key, cell in earlier.cells.items():
        now = sheet.cells.get(key)
        if now is None or (key in _FORCED and _forced(key, cell) > _forced(key, now)):
            sheet.cells[key] = cell


def _forced(key: str, cell: Cell) -> int:
    return _FORCED[key] & (-1 if cell.text == "Active" else values.mask(cell) or 0)


def _last_sample(sheets: list[Sheet]) -> list[Sheet]:
    """One sample's rows are stamped within moments of each other."""
    try:
        stamps = [sheet.cells["timestamp"].text for sheet in sheets]
        times = [datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f") for stamp in stamps]
    except (KeyError, ValueError):
        return sheets
    starts = [at for at, (a, b) in enumerate(pairwise(times), 1) if b - a >= _SAME_SAMPLE]
    return sheets[max(starts, default=0) :]


def read(text: Text) -> Iterator[Piece]:
    table: _Table | None = None
    for line in text.lines:
        if not line.text.strip() or len(line.text) > _MAX_LINE:
            continue
        row = Cell(line.text.strip(" "), text.name, line.number, line is text.lines[-1])
        header = None if row.text[0].isdigit() else _header(row.text)
        if table and header and header[0] == table.columns:
            continue  # Each run of a loop that appends to one file prints it again.
        if table and (header or table.strays > MAX_STRAY_LINES or starts_other_output(row)):
            yield from table.pieces()
            table = None
        if header:
            table = _Table(row, *header)
        elif table and not is_elision(row):
            table.take(row)
    if table:
        yield from table.pieces()
