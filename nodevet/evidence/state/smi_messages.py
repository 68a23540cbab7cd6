"""The errors that nvidia-smi prints beside its output, or in the place of it."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import ADDRESS, NO_READING, Cell, piece, rows
from nodevet.model.gpu import Driver, DriverState, Gpu
from nodevet.model.pci import pci_address
from nodevet.model.reading import UNTOLD, Missing, Why, is_missing
from nodevet.model.snapshot import Snapshot

_FORM = "nvidia-smi error"
_HANDLE = re.compile(
    r"Unable to determine the device handle for (?:GPU|gpu)? ?"
    rf"(?:([0-9]{{1,3}}): )?(?:({ADDRESS}): ?|\S{{0,48}}: )?(.*)"  # People redact the address.
)
_LOST = re.compile(r"(?:Unable|Failed) to [^:]{1,80}: (GPU is lost.*)")
_START = re.compile(r"Failed to initialize NVML: ?(.*)")
_NO_DRIVER = re.compile(r"NVIDIA-SMI has failed because it couldn.t communicate")
_NO_LIBRARY = re.compile(r"NVIDIA-SMI couldn.t find (?:libnvidia-ml|nvml)")
_NO_RIGHTS = "NVIDIA-SMI has failed because you are not"
_NO_DEVICES = re.compile(r"^\W{0,3}No devices were found")
_INFOROM = re.compile(rf"infoROM is corrupted at gpu ({ADDRESS})")
_LIBRARY = re.compile(r"NVML library version: (.*)")
_STAMP = re.compile(r"\b[0-9]{2}:[0-9]{2}:[0-9]{2}|\[ ?[0-9]+\.[0-9]+\]")
_MESSAGE = re.compile(r"Unable to|Failed to|NVIDIA-SMI|No devices were|infoROM is")
_STATES = {
    "driver/library version mismatch": DriverState.MISMATCH,
    "rm has detected an nvml/rm version mismatch": DriverState.MISMATCH,
    "driver not loaded": DriverState.NOT_LOADED,
}
_WITHOUT_LIBRARY = Missing(
    Why.ABSENT, "nvidia-smi did not find libnvidia-ml.so", "run it on the host, with the driver"
)
_DENIED = Missing(Why.DENIED, "nvidia-smi was denied access", "run it as root, outside any job")


def read(text: Text) -> Iterator[Piece]:
    pieces: dict[str, Piece] = {}  # A loop repeats its message.
    mismatch: str | None = None
    for row in rows(text):
        if mismatch and (match := _LIBRARY.match(row.text)):
            pieces[mismatch] = _with_library(pieces[mismatch], row.holding(match[1]))
        mismatch = None
        start = _MESSAGE.search(row.text)
        # In a log, the message may be months old, or come from one broken container.
        if not start or _STAMP.search(row.text, 0, start.start()) or row.text in pieces:
            continue
        if (told := _snapshot(row)) is not None:
            pieces[row.text] = piece(
                _FORM, row, row, told, NO_READING if told == Snapshot() else ""
            )
            mismatch = row.text if told.driver.state is DriverState.MISMATCH else None
    return iter(pieces.values())


def _with_library(found: Piece, cell: Cell) -> Piece:
    version = values.reading(cell, values.version)
    driver = replace(
        found.snapshot.driver, library_version=version, cites={"library_version": cell.cite}
    )
    return found._replace(snapshot=replace(found.snapshot, driver=driver))


def _snapshot(row: Cell) -> Snapshot | None:
    text = row.text
    if match := _HANDLE.search(text):
        return _without_handle(row, match[1], match[2], match[3])
    if match := _START.search(text):
        return _not_started(row, match[1])
    if match := _LOST.search(text):
        where = re.search(ADDRESS, text)
        return _without_handle(row, None, where[0] if where else None, match[1])
    if match := _INFOROM.search(text):
        return _answered(
            row, Gpu(source=row.cite, pci=pci_address(match[1]) or UNTOLD, inforom_valid=False)
        )
    if _NO_DRIVER.search(text):
        error = "nvidia-smi cannot communicate with the driver"
        return _unanswered(Driver(source=row.cite, state=DriverState.NOT_LOADED, error=error))
    if _NO_LIBRARY.search(text):
        return _unanswered(Driver(source=row.cite, state=_WITHOUT_LIBRARY))
    if _NO_RIGHTS in text:
        return _unanswered(Driver(source=row.cite, state=_DENIED))
    return _answered(row) if _NO_DEVICES.search(text) else None


def _answered(row: Cell, *gpus: Gpu) -> Snapshot:
    return Snapshot(driver=Driver(source=row.cite, state=DriverState.READY), gpus=gpus)


def _unanswered(driver: Driver) -> Snapshot:
    return Snapshot(
        driver=driver, gpus=driver.state if isinstance(driver.state, Missing) else UNTOLD
    )


def _without_handle(
    row: Cell, index: str | None, address: str | None, reason: str
) -> Snapshot | None:
    said = values.absence(reason.rstrip("`'\"."))
    if said is None and (row.open or not reason or not (index or address)):
        return Snapshot() if row.open else None
    if is_missing(said, Why.DENIED):
        trouble = _DENIED
    else:
        detail = f"no device handle: {values.words(row.closed(reason))}"
        trouble = Missing(Why.LOST, detail, code=None if said is None else said.code)
    pci = pci_address(address or "") or UNTOLD
    return _answered(
        row, Gpu(source=row.cite, index=int(index) if index else None, pci=pci, trouble=trouble)
    )


def _not_started(row: Cell, reason: str) -> Snapshot:
    reason = reason.rstrip("`'\".")
    said = values.absence(reason)
    state = next(
        (state for start, state in _STATES.items() if reason.lower().startswith(start)), None
    )
    if is_missing(said, Why.DENIED):
        return _unanswered(Driver(source=row.cite, state=_DENIED))
    if "library not found" in reason.lower():
        return _unanswered(Driver(source=row.cite, state=_WITHOUT_LIBRARY))
    if state is None and said is None and (row.open or not reason):
        return Snapshot()
    error = values.words(row.closed(reason)) or ""
    return _unanswered(Driver(source=row.cite, state=state or DriverState.BROKEN, error=error))
