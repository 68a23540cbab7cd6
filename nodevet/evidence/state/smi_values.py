"""What nvidia-smi prints in the place of one reading: a value, N/A, or an error."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeAlias

from nodevet.evidence.state.blocks import Cell
from nodevet.model.pci import pci_address
from nodevet.model.reading import Missing, Reading, T, Why

Parser: TypeAlias = Callable[[Cell], T | None]

CUT = Missing(Why.ABSENT, "the evidence is cut short here")
NOT_REPORTED = Missing(Why.UNSUPPORTED, "the GPU does not report it")
CORRUPTED_INFOROM = 14
UNKNOWN_ERROR = 999

_DENIED = Missing(Why.DENIED, "nvidia-smi was denied access", "run nvidia-smi as root")
_DROPPED = Missing(Why.ABSENT, "this nvidia-smi does not report it")
_ABSENCES = {
    "n/a": NOT_REPORTED,
    "not supported": NOT_REPORTED,
    "invalid argument": NOT_REPORTED,
    "requested functionality has been deprecated": _DROPPED,
    "deprecated": _DROPPED,
    "function not found": _DROPPED,
    "insufficient permissions": _DENIED,
    "no permission": _DENIED,
    "gpu access blocked by the operating system": _DENIED,
}
_ERRORS = (  # How each message starts, with NVML's code for it.
    ("gpu is lost", Why.LOST, 15),
    ("gpu requires reset", Why.LOST, 16),
    ("insufficient external power", Why.LOST, 8),
    ("unable to communicate with gpu because it is insufficiently powered", Why.LOST, 8),
    ("interrupt request issue", Why.LOST, 11),
    ("the nvidia kernel module detected an issue with gpu interrupts", Why.LOST, 11),
    ("corrupted inforom", Why.FAILED, CORRUPTED_INFOROM),
    ("unknown error", Why.FAILED, UNKNOWN_ERROR),
    ("err!", Why.FAILED, UNKNOWN_ERROR),
)
# Spreadsheets group digits, and pad them with decimals.
_WHOLE = re.compile(r"(-?[0-9]{1,20}|[0-9]{1,3}(?:[,. '\u2019][0-9]{3}){1,6})(?:[.,]0{1,2})?")
_DECIMAL = re.compile(r"([0-9]{1,6}|[0-9]{1,3}[,. '\u2019][0-9]{3})(?:[.,]([0-9]{1,2}))?")
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_VERSION = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,2}")
_MAX_QUOTED = 80


@lru_cache(maxsize=1024)
def absence(text: str) -> Missing | None:
    """Why there is no value, if that is what the text says."""
    message = text.strip("[]<> ")
    said = message.lower()
    for start, why, code in _ERRORS:
        if said.startswith(start):
            return Missing(why, message[:_MAX_QUOTED], code=code)
    return _ABSENCES.get(said)


def reading(cell: Cell, parse: Parser[T]) -> Reading[T]:
    if (missing := absence(cell.text)) is not None:
        return missing
    if (value := parse(cell)) is not None:
        return value
    if cell.open:
        return CUT
    return Missing(Why.FAILED, f"{cell.cite} has {cell.text[:_MAX_QUOTED]!r}, which is new to us")


def _without_unit(cell: Cell, unit: str) -> str:
    """Empty for a number that may be cut, which only its unit can rule out."""
    if unit and cell.text.endswith(unit):
        return cell.text.removesuffix(unit).rstrip()
    return "" if cell.open and cell.text != "0" else cell.text


def whole(unit: str = "", scale: int = 1) -> Parser[int]:
    def parse(cell: Cell) -> int | None:
        match = _WHOLE.fullmatch(_without_unit(cell, unit))
        return int(re.sub(r"[^-0-9]", "", match[1])) * scale if match else None

    return parse


def degrees(cell: Cell) -> int | None:
    """The newest drivers print fractions."""
    is_whole = re.fullmatch("[2-9][0-9]", cell.text)  # Nothing is ten times as hot.
    text = (
        _without_unit(cell.closed(cell.text) if is_whole else cell, "C")
        .removesuffix("°")
        .replace(",", ".")
    )
    return round(float(text)) if re.fullmatch(r"[-+]?[0-9]{1,3}(?:\.[0-9]+)?", text) else None


def error_count(cell: Cell) -> int | None:
    """Digits that may be cut still prove that many errors. `cite_count` says so."""
    count = whole()(cell.closed(cell.text))
    return None if count is None or count < 0 else count


def cite_count(cell: Cell) -> str:
    unsure = cell.open and error_count(cell)
    return f"{cell.cite}, at least: the line may be cut" if unsure else cell.cite


def watts(cell: Cell) -> float | None:
    has_all_decimals = re.search(r"\.[0-9]{2}$", cell.text)
    match = _DECIMAL.fullmatch(cell.text if has_all_decimals else _without_unit(cell, "W"))
    return float(f"{re.sub(r'[^0-9]', '', match[1])}.{match[2] or 0}") if match else None


def one_of(meanings: Mapping[str, T]) -> Parser[T]:
    return lambda cell: meanings.get(cell.text.lower())


def words(cell: Cell) -> str | None:
    return None if cell.open else cell.text[:_MAX_QUOTED] or None


def serial(cell: Cell) -> str | None:
    """A spreadsheet rounds it to 1.65E+12, and people mask it."""
    return words(cell) if cell.text.isalnum() and cell.text.strip("xX0") else None


def uuid(cell: Cell) -> str | None:
    return cell.text if _UUID.fullmatch(cell.text) else None


def version(cell: Cell) -> str | None:
    match = _VERSION.match(cell.text)
    return match[0] if match and not cell.open else None


def address(cell: Cell) -> str | None:
    return pci_address(cell.text) if "." in cell.text else None


def device_id(cell: Cell) -> int | None:
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{4})10de", cell.text, re.I)
    return int(match[1], 16) if match else None


def mask(cell: Cell) -> int | None:
    match = re.fullmatch(r"0x([0-9a-f]{1,16})", cell.text, re.I)
    return int(match[1], 16) if match and (len(match[1]) == 16 or not cell.open) else None


flag = one_of(
    dict.fromkeys(("yes", "enabled", "on", "true", "1"), True)
    | dict.fromkeys(("no", "disabled", "off", "false", "0"), False)
)
