"""Turns one GPU's printed readings into the model, whichever form they were printed in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import Cell
from nodevet.evidence.state.smi_keys import (
    ECC,
    ECC_PARTS,
    FABRIC_PROBLEMS,
    HEALTH,
    IDENTITY,
    KEYS,
    REASON_BITS,
    REASONS,
    RECOVERY_ACTIONS,
    REPAIRS,
    RESETS,
    mebibytes,
)
from nodevet.evidence.state.smi_values import Parser, one_of, whole
from nodevet.model.gpu import (
    ClockReason,
    Fabric,
    FabricState,
    Gpu,
    GpuProcess,
)
from nodevet.model.reading import UNTOLD, Missing, Reading, T, Why, is_missing, value_or

_SLOWDOWNS = (
    ClockReason.HW_SLOWDOWN
    | ClockReason.SW_THERMAL
    | ClockReason.HW_THERMAL
    | ClockReason.POWER_BRAKE
)
_active = one_of({"active": True, "not active": False})
_fabric_state = one_of({state.value: state for state in FabricState})
_CORE = ("temperature_c", "power_w", "memory_total_bytes", "utilization_percent")


@dataclass
class Sheet:
    """All that was printed about one GPU."""

    start: Cell
    cells: dict[str, Cell] = field(default_factory=dict)
    errors: list[Cell] = field(default_factory=list)  # In the place of any reading, wanted or not.
    processes: list[dict[str, Cell]] = field(default_factory=list)
    processes_end: Cell | None = None  # Set once the whole list has been seen.

    def put(self, key: str | None, cell: Cell) -> None:
        if key:
            self.cells[key] = cell
        if (missing := values.absence(cell.text)) is not None and missing.code:
            self.errors.append(cell)

    def put_section(self, prefix: str, cell: Cell) -> None:
        """One N/A can stand for a whole section."""
        if values.absence(cell.text) is not None:
            for key in KEYS:
                if key.startswith(prefix):
                    self.put(key, cell)

    def get(self, key: str, parse: Parser[T]) -> Reading[T]:
        return values.reading(self.cells[key], parse) if key in self.cells else UNTOLD


_Found = tuple[Any, Cell | None]  # A reading, and the cell to cite for it.


def _best(sheet: Sheet, parse: Parser[Any], *keys: str) -> _Found:
    """The first of these that has a value, or else the first that is there."""
    found: _Found = UNTOLD, None
    for key in keys:
        if cell := sheet.cells.get(key):
            reading = values.reading(cell, parse)
            if not isinstance(reading, Missing):
                return reading, cell
            found = found if found[1] else (reading, cell)
    return found


def _ecc(sheet: Sheet, kind: str) -> _Found:
    total = _best(sheet, values.error_count, f"{kind}.total")
    if isinstance(total[0], int):
        return total
    memory = _best(sheet, values.error_count, f"{kind}.dram", f"{kind}.device_memory")
    parts = [_best(sheet, values.error_count, f"{kind}.{part}") for part in ECC_PARTS[:-1]]
    counts = [part for part in (*parts, memory) if isinstance(part[0], int)]
    if errors := sum(count for count, _ in counts):
        return errors, max(counts, key=lambda part: part[0])[1]
    # A zero must cover the main memory, and no part may have failed to answer.
    failed = (part for part in parts if is_missing(part[0], Why.FAILED, Why.LOST, Why.DENIED))
    return next(failed, memory if memory[1] else total)


def _clock_reasons(sheet: Sheet) -> _Found:
    printed = _best(sheet, values.mask, f"{REASONS}.active")
    if isinstance(printed[0], int):
        return printed
    told = {bit: _best(sheet, _active, f"{REASONS}.{name}") for name, bit in REASON_BITS.items()}
    raised = {bit: cell for bit, (active, cell) in told.items() if active is True}
    if slowdowns := [bit for bit in raised if bit & _SLOWDOWNS]:
        return sum(raised), raised[slowdowns[-1]]
    for bit in (ClockReason.HW_SLOWDOWN, ClockReason.SW_THERMAL):  # Both must be seen to be clear.
        if told[bit][0] == UNTOLD:
            return printed
    hardware, cell = told[ClockReason.HW_SLOWDOWN]
    return (hardware if isinstance(hardware, Missing) else sum(raised)), cell


def _any_raised(sheet: Sheet, meanings: dict[str, Any], clear: object) -> _Found:
    flags = {key: _best(sheet, values.flag, key) for key in meanings}
    for key, (raised, cell) in flags.items():
        if raised is True:
            return meanings[key], cell
    if all(raised != UNTOLD for raised, _ in flags.values()):
        lowered = (cell for raised, cell in flags.values() if raised is False)
        if cell := next(lowered, None):
            return clear, cell
    return next(each for each in flags.values() if isinstance(each[0], Missing))


def _recovery_action(sheet: Sheet) -> _Found:
    action = _best(sheet, one_of(RECOVERY_ACTIONS), "gpu_recovery_action")
    older = _any_raised(sheet, RESETS, 0)
    return (
        older
        if isinstance(action[0], Missing) and (isinstance(older[0], int) or not action[1])
        else action
    )


def _fabric(sheet: Sheet) -> _Found:
    state, cell = _best(sheet, _fabric_state, "fabric.state")
    if isinstance(state, Missing):
        return state, cell
    if state is not FabricState.COMPLETED:
        return Fabric(state=state), cell
    status = sheet.cells.get("fabric.status")
    said = status.text.lower().strip("[]").removeprefix("nvml_") if status else ""
    if status is None or (status.open and said != "success"):
        return values.CUT, cell
    problems = {
        name: sheet.cells[key]
        for line, names in FABRIC_PROBLEMS.items()
        if isinstance(name := sheet.get(key := f"fabric.health.{line}", one_of(names)), str)
    }
    setup = "fabric.health.incorrect_configuration"
    if value_or(sheet.get(setup, values.words), "none").lower() not in ("none", "false"):
        problems["incorrect configuration"] = sheet.cells[setup]
    fabric = Fabric(
        state=state,
        error="" if said in ("success", "n/a") else values.words(status) or "",
        problems=tuple(problems),
        cluster=value_or(sheet.get("fabric.clusteruuid", values.words), "").replace("-", ""),
        clique=value_or(sheet.get("fabric.cliqueid", whole()), None),
    )
    return fabric, status if fabric.error else next(iter(problems.values()), cell)


def _processes(sheet: Sheet) -> _Found:
    if sheet.processes_end is None:
        return UNTOLD, None
    listed = (Sheet(sheet.start, cells) for cells in sheet.processes)
    processes = tuple(
        GpuProcess(
            pid=pid, name=each.get("name", values.words), memory_bytes=each.get("memory", mebibytes)
        )
        for each in listed
        if isinstance(pid := each.get("pid", whole()), int)
    )
    return processes, sheet.processes_end


def _trouble(sheet: Sheet, found: dict[str, _Found]) -> _Found:
    """As on a live node: the driver says so, or more than one core reading fails."""
    for cell in sheet.errors:
        if is_missing(said := values.absence(cell.text), Why.LOST):
            return said, cell
    core = [*(found[name] for name in _CORE), _best(sheet, values.words, "pstate")]
    failed = [
        each
        for each in core
        if is_missing(each[0], Why.FAILED) and each[0].code == values.UNKNOWN_ERROR
    ]
    silent = all(isinstance(found[name][0], Missing) and found[name][1] for name in _CORE)
    if len(failed) >= 2 or (failed and silent):
        error, where = failed[0]
        return replace(error, why=Why.LOST, detail=f"{error.detail} for its core readings"), where
    if all(is_missing(found[name][0], Why.DENIED) for name in _CORE):
        return found[_CORE[0]]
    return None, None


def _inforom(sheet: Sheet) -> _Found:
    for cell in sheet.errors:
        if (
            said := values.absence(cell.text)
        ) is not None and said.code == values.CORRUPTED_INFOROM:
            return False, cell
    return UNTOLD, None


_DERIVED: dict[str, Callable[[Sheet], _Found]] = {
    "clock_reasons": _clock_reasons,
    "repair_pending": lambda sheet: _any_raised(sheet, dict.fromkeys(REPAIRS, True), False),
    "recovery_action": _recovery_action,
    "fabric": _fabric,
    "inforom_valid": _inforom,
    "processes": _processes,
}


def gpu_of(sheet: Sheet) -> Gpu:
    found = {name: _best(sheet, *how) for name, how in (IDENTITY | HEALTH).items()}
    found |= {name: _ecc(sheet, kind) for name, kind in ECC.items()}
    found |= {name: derive(sheet) for name, derive in _DERIVED.items()}
    found["trouble"] = _trouble(sheet, found)
    return Gpu(
        source=sheet.start.cite,
        cites={name: values.cite_count(cell) for name, (_, cell) in found.items() if cell},
        index=value_or(sheet.get("index", whole()), None),
        **{name: reading for name, (reading, _) in found.items()},
    )
