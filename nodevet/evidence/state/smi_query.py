"""nvidia-smi -q, any -d part of it, and what grep or a paste leaves of it.

Indentation is often lost, so a line is placed by its label and by the last heading above it.
"""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import (
    ADDRESS,
    MAX_STRAY_LINES,
    Cell,
    is_elision,
    rows,
    starts_other_output,
)
from nodevet.evidence.state.smi_keys import REASONS, mebibytes
from nodevet.evidence.state.smi_labels import (
    ECC_KINDS,
    ECC_PARTS,
    IMPLIED_HEADINGS,
    IN_MIG_DEVICE,
    IN_PROCESS,
    SECTIONS,
    SHARED_LABELS,
    SUBDIVISIONS,
    UNDER_HEADING,
    UNIQUE_LABELS,
    VERSIONS,
)
from nodevet.evidence.state.smi_listing import Listing
from nodevet.evidence.state.smi_sheet import Sheet

_FORM = "nvidia-smi -q"
_GPU = re.compile(rf"GPU ({ADDRESS})")
_PAIR = re.compile(r"([A-Za-z][\w ./()-]{0,60}?)( ?):(?: (.*))?")
_HEADING = re.compile(r"[A-Za-z][\w ./()-]{0,50}")
_PRODUCT = re.compile(r"NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID|[AHV]100")
_FABRIC_STATE = re.compile(r"completed|in progress|not s|n/a", re.I)


class _Reader:
    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._listing: Listing | None = None
        self._sheet: Sheet | None = None
        self._addresses: set[str] = set()
        self._heading = ""
        self._period = ""  # Volatile or aggregate.
        self._in_mig_device = False
        self._in_processes = False
        self._unfinished = False  # The GPU is printed in full, and its last section is yet to come.
        self._strays = 0

    def take(self, row: Cell) -> None:
        if "=NVSMI LOG=" in row.text or row.text == "NVSMI LOG":
            self.close()
            self._touch(row)
        elif match := _GPU.fullmatch(row.text):
            self._gpu(row, row.closed(match[1]))
        elif (match := _PAIR.fullmatch(row.text)) and (match[2] or self._is_known(match[1])):
            self._pair(row, match[1].lower(), row.holding(match[3] or ""))
        elif starts_other_output(row):
            self.close()
        elif is_elision(row):
            self._heading = self._period = ""
        elif _HEADING.fullmatch(row.text) or row.text.lower().removesuffix(":") in UNDER_HEADING:
            self._enter(row, row.text.lower().removesuffix(":"))
        else:
            self._strays += 1
            if self._strays > MAX_STRAY_LINES:
                self.close()

    def _is_known(self, label: str) -> bool:
        """Only nvidia-smi puts a space before the colon, but people who retype it do not."""
        label = label.lower()
        ours = label in UNIQUE_LABELS or label in UNDER_HEADING.get(self._heading, ())
        return (
            ours
            or (bool(self._period) and label in ECC_PARTS)
            or (self._sheet is not None and self._strays == 0 and label in SHARED_LABELS)
        )

    def _touch(self, row: Cell) -> Listing:
        self._listing = self._listing or Listing(row, row)
        self._listing.last = row
        self._strays = 0
        return self._listing

    def _gpu(self, row: Cell, address: Cell) -> None:
        if address.text in self._addresses:
            self.close()  # The list starts again.
        self._addresses.add(address.text)
        self._new_sheet(row).put("pci.bus_id", address)
        self._heading = self._period = ""

    def _new_sheet(self, row: Cell) -> Sheet:
        self._end_processes()
        self._sheet = Sheet(row)
        self._touch(row).sheets.append(self._sheet)
        self._in_mig_device = self._unfinished = False
        return self._sheet

    def _end_processes(self) -> None:
        sheet = self._sheet
        if sheet and sheet.processes and self._in_processes:
            last = sheet.processes[-1].get("memory")
            if last and values.reading(last, mebibytes) is not values.CUT:
                sheet.processes_end = last
        self._in_processes = False

    def _enter(self, row: Cell, heading: str) -> None:
        if heading in SUBDIVISIONS:
            return
        self._end_processes()
        self._in_mig_device = heading == "mig device" or (
            self._in_mig_device and heading in IN_MIG_DEVICE
        )
        if heading in ("volatile", "aggregate"):
            self._period = heading
        elif heading not in ECC_KINDS:
            self._period = ""
        self._heading = heading
        if heading == "processes" and self._sheet:
            self._in_processes, self._unfinished = True, False
            self._touch(row)

    def _pair(self, row: Cell, label: str, cell: Cell) -> None:
        listing, sheet = self._listing, self._sheet
        label = label.removesuffix(" specification")
        self._heading = IMPLIED_HEADINGS.get(label, self._heading)
        if label == "accounting mode":
            self._in_mig_device = False
        if label in VERSIONS or label == "attached gpus":
            self._preamble(row, label, cell)
        elif sheet and self._in_processes and label in IN_PROCESS:
            if label == "process id":
                sheet.processes.append({})
            if sheet.processes:
                sheet.processes[-1][IN_PROCESS[label]] = cell
        elif sheet and label == "processes":
            sheet.processes_end = row if cell.text == "None" else None
            self._unfinished = False
        elif sheet and label in SECTIONS:
            sheet.put_section(SECTIONS[label], cell)
            self._heading = self._period = ""
        elif not self._in_mig_device and (key := self._key(label, cell)):
            if sheet is None or (key in sheet.cells and key != "pci.bus_id" and self._repeats(key)):
                sheet = self._new_sheet(row)
            sheet.put(key, cell)
            self._touch(row)
        elif sheet:
            sheet.put(None, cell)
            self._unfinished |= label == "product brand"
        if listing and listing is self._listing:
            self._touch(row)

    def _repeats(self, key: str) -> bool:
        """Whether a second such line must be about another GPU, as it is in grep's output."""
        return not self._unfinished or key == "name"

    def _preamble(self, row: Cell, label: str, cell: Cell) -> None:
        if self._sheet:
            self.close()
        if label == "attached gpus":
            count = values.whole()(cell)
            self._touch(row).attached = count
        elif self._listing or re.match(r"[0-9]{3}\.[0-9]", cell.text):
            self._touch(row).versions[VERSIONS[label]] = cell

    def _key(self, label: str, cell: Cell) -> str | None:
        if self._period and label in ECC_PARTS:
            kind, part = ECC_PARTS[label]
            kind = kind or ECC_KINDS.get(self._heading, "")
            return f"ecc.errors.{kind}.{self._period}.{part}" if kind else None
        if key := UNDER_HEADING.get(self._heading, {}).get(label):
            if key == "fabric.state" and not self._sheet and not _FABRIC_STATE.match(cell.text):
                return None
            return key if self._sheet or key != "fabric.status" else None
        if label in UNIQUE_LABELS:
            # The counters of time spent slowed down reuse the labels of the reasons.
            is_time = self._heading.endswith("counters") or cell.text[:1].isdigit()
            key = UNIQUE_LABELS[label]
            return None if is_time and key.startswith(REASONS) else key
        if label == "pending" and cell.text == "Yes" and self._sheet:
            return "remapped_rows.pending"  # With its heading gone. The others name a mode.
        if label == "product name" and self._heading.endswith("licensed product"):
            return None  # A vGPU's licence.
        if label == "product name" and not self._sheet:
            return "name" if _PRODUCT.match(cell.text) else None
        return SHARED_LABELS.get(label) if self._sheet else None

    def close(self, *, at_end: bool = False) -> None:
        listing = self._listing
        if listing and (listing.sheets or listing.attached is not None or at_end):
            self._end_processes()
            listing.incomplete = self._how_cut(listing)
            self.pieces.append(listing.piece(_FORM))
        self._listing = self._sheet = None
        self._addresses.clear()
        self._heading = self._period = ""
        self._in_mig_device = self._in_processes = self._unfinished = False
        self._strays = 0

    def _how_cut(self, listing: Listing) -> str:
        sheets = listing.sheets
        if not sheets:
            return "" if listing.attached == 0 else "it lists no GPU"
        first, last = sheets[0], sheets[-1]
        fewer = (
            first.cells.keys() > last.cells.keys() and not last.errors and not last.processes_end
        )
        if self._unfinished or fewer or list(last.cells) == ["pci.bus_id"]:
            return "it ends in the middle of a GPU"
        if 1 < len(sheets) < (listing.attached or 0):
            return f"it describes {len(sheets)} of {listing.attached} attached GPUs"
        return ""


def read(text: Text) -> Iterator[Piece]:
    reader = _Reader()
    for row in rows(text):
        reader.take(row)
    reader.close(at_end=True)
    return iter(reader.pieces)
