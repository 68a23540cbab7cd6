"""A line of `ipmitool sdr elist`, `sdr type`, `sdr list` or `sensor`."""

import re
from typing import NamedTuple

from nodevet.evidence.ipmi_states import REDUNDANCY_STATES, SUPPLY_STATES, condition_of, states_in
from nodevet.model.chassis import CELSIUS, RPM, Condition, Sensor, Watches
from nodevet.model.chassis_names import identify, is_redundancy, is_supply_status
from nodevet.model.reading import UNTOLD

_NUMBER = r"-?[0-9]{1,9}(?:[.,][0-9]{1,3})?"  # The decimal mark follows the locale.
_ANALOG = re.compile(rf"({_NUMBER}) (degrees [CF]|[A-Za-z%]+)")
_CODE = re.compile(r"[0-9A-F]{2}h", re.I)
_ENTITY = re.compile(r"([0-9]{1,3})\.([0-9]{1,3})")
_BITS = re.compile(r"0x([0-9a-f]{2})(?:[0-9a-f]{2})?", re.I)
_STATUS = re.compile(r"ok|ns|na|[lu]?(?:nc|cr|nr)")
_LIMITS = {"nc": "non-critical", "cr": "critical", "nr": "non-recoverable"}
_SIDES = {"l": "below the lower", "u": "above the upper", "": "past the"}
_SUPPLY_ENTITY = 10


class Row(NamedTuple):
    form: str
    label: str
    status: str
    reading: str
    code: int | None = None
    bay: int | None = None  # Where the BMC says that the sensor belongs to a supply.
    undecoded: bool = False  # Bits, in a list that does not say what they stand for.


def parse_row(line: str) -> Row | None:
    label, *cells = (" ".join(cell.split()) for cell in line.split("|"))
    if not label:
        return None
    if len(cells) == 4 and _CODE.fullmatch(cells[0]) and (entity := _ENTITY.fullmatch(cells[2])):
        bay = int(entity[2]) if int(entity[1]) == _SUPPLY_ENTITY else None
        row = Row("sdr elist", label, cells[1], cells[3], int(cells[0][:2], 16), bay)
    elif len(cells) == 2 and (_ANALOG.fullmatch(cells[0]) or cells[1] == "ns"):
        row = Row("sdr", label, cells[1], cells[0])
    elif len(cells) == 2 and _BITS.fullmatch(cells[0]):
        # This is the raw reading, into which only some BMCs copy a supply's state.
        states = _decode(label, cells[0]) if is_supply_status(label) else ""
        row = Row("sdr", label, cells[1], states, undecoded=not states)
    elif len(cells) == 9:
        row = _row_with_limits(label, *cells)
    else:
        return None
    return row if _STATUS.fullmatch(row.status) else None


def _row_with_limits(label: str, value: str, unit: str, status: str, *limits: str) -> Row:
    if unit == "discrete" and _BITS.fullmatch(status):
        states = _decode(label, status)
        is_empty = is_supply_status(label) and status.startswith("0x00")
        return Row("sensor", label, "ok", states, undecoded=not (states or is_empty))
    if status in _LIMITS and all(limit == "na" for limit in limits):
        status = "ok"  # A discrete sensor with a value, whose state was taken for limit flags.
    return Row("sensor", label, status, f"{value} {unit}")


def _decode(label: str, text: str) -> str:
    bits = int(text[2:4], 16)
    if is_redundancy(label):
        return states_in(bits, REDUNDANCY_STATES)
    # Without the presence bit, this may be another type of sensor under a supply's name.
    return states_in(bits, SUPPLY_STATES) if is_supply_status(label) and bits & 1 else ""


def sensor_of(row: Row, source: str) -> Sensor | None:
    """None for a sensor that has no reading, or that watches something else."""
    if row.status in ("ns", "na") or row.undecoded:
        return None
    analog = _ANALOG.match(row.reading)
    value, unit = (float(analog[1].replace(",", ".")), analog[2]) if analog else (None, "")
    if value is not None and unit == "degrees F":
        value, unit = round((value - 32) / 1.8, 1), CELSIUS
    label, found = row.label, identify(row.label, unit)
    if row.bay is not None and (found is None or found[0] is Watches.INLET):
        label = f"PS{row.bay} {label}"  # Dell calls every supply's sensor "Status".
        found = identify(label, unit)
    if found is None:
        return None
    watches, part = found
    states = row.reading[analog.end() if analog else 0 :].strip(", ")
    conditions = [condition_of(state.strip(), label, watches) for state in states.split(",")]
    limit = _limit_passed(row.status, watches, unit)
    told = [each for each in (*conditions, limit) if each]
    if Condition.EMPTY in told and not any(each.is_trouble for each in told):
        told = [Condition.EMPTY]
    is_idle = value == 0 if watches is Watches.FAN else is_supply_status(label) and not row.reading
    words = (
        f"{value:g} {unit}" if analog else "",
        states,
        f"{_SIDES[row.status[:-2]]} {_LIMITS[row.status[-2:]]} limit" if limit else "",
    )
    return Sensor(
        source=source,
        label=label,
        watches=watches,
        part=part,
        condition=min(
            told, key=lambda each: each.rank, default=Condition.EMPTY if is_idle else Condition.GOOD
        ),
        shown=", ".join(filter(None, words)) or "no state",
        value=UNTOLD if value is None else value,
        unit=unit,
        code=row.code,
    )


def _limit_passed(status: str, watches: Watches, unit: str) -> Condition | None:
    if status == "ok":
        return None
    if not status.endswith("nc"):
        return Condition.CRITICAL
    # Old releases print the "running" or "present" bit of HPE's fans and supplies as this flag.
    is_real = unit in (RPM, CELSIUS) or watches is Watches.LEAK or status == "unc"
    return Condition.DEGRADED if is_real else None
