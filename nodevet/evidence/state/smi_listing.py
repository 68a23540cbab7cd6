"""One run of nvidia-smi: its driver and its GPUs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodevet.evidence.pieces import Piece
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import NO_READING, Cell, piece
from nodevet.evidence.state.smi_keys import IDENTITY
from nodevet.evidence.state.smi_sheet import Sheet, gpu_of
from nodevet.model.gpu import (
    Driver,
    DriverState,
    Gpu,
)
from nodevet.model.reading import UNTOLD
from nodevet.model.snapshot import Input, Snapshot

MAX_GPUS = 64  # More means samples in time, or several hosts, with nothing to tell them apart.
MAX_ADDRESSED_GPUS = 256  # Where each has a PCI address of its own.


def without_masked_uuids(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """GPUs that share a UUID had it masked, and must not be taken for one."""
    uses = Counter(gpu.uuid for gpu in gpus if isinstance(gpu.uuid, str))
    return tuple(
        replace(g, uuid=UNTOLD) if isinstance(g.uuid, str) and uses[g.uuid] > 1 else g for g in gpus
    )


@dataclass
class Listing:
    """One run of nvidia-smi."""

    first: Cell
    last: Cell
    sheets: list[Sheet] = field(default_factory=list)
    versions: dict[str, Cell] = field(default_factory=dict)  # By the Driver's field.
    attached: int | None = None
    incomplete: str = ""

    def _all_addressed(self) -> bool:
        cells = (sheet.cells.get("pci.bus_id") for sheet in self.sheets)
        return len({cell.text for cell in cells if cell}) == len(self.sheets)

    def piece(self, form: str) -> Piece:
        most = MAX_ADDRESSED_GPUS if self._all_addressed() else MAX_GPUS
        if len(self.sheets) > most:
            reason = f"refused: one run of {form} seems to list more than {most} GPUs"
            return Piece(Input(name=self.first.file, format=None, incomplete=reason), Snapshot())
        gpus = [gpu_of(sheet) for sheet in self.sheets]
        printed = [(name, getattr(gpu, name)) for gpu in gpus for name in gpu.cites]
        if not self.incomplete and any(reading is values.CUT for _, reading in printed):
            self.incomplete = "its last value may be cut"
        if self.incomplete and all(
            name in IDENTITY or each is values.CUT for name, each in printed
        ):
            return piece(form, self.first, self.last, Snapshot(), NO_READING)
        if len(gpus) == self.attached:  # The whole list, which is in the order of the index.
            gpus = [replace(gpu, index=index) for index, gpu in enumerate(gpus)]
        versions: dict[str, Any] = {
            name: values.reading(cell, values.version) for name, cell in self.versions.items()
        }
        cites = {name: cell.cite for name, cell in self.versions.items()}
        driver = Driver(source=self.first.cite, cites=cites, state=DriverState.READY, **versions)
        listed = without_masked_uuids(gpus) if gpus or self.attached == 0 else UNTOLD
        snapshot = Snapshot(driver=driver, gpus=listed)
        return piece(form, self.first, self.last, snapshot, self.incomplete)
