"""The BMC's event log, from `ipmitool sel list` or `sel elist`."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.evidence.ipmi_states import condition_of
from nodevet.model.chassis import CELSIUS, RPM, Condition, Sensor, SensorEvent, Watches
from nodevet.model.chassis_names import SUPPLIES, identify

_RECORD = re.compile(r"[0-9a-f]{1,4}", re.I)
_STAMP = re.compile(
    r"([0-9]{1,4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,4}) ([0-9]{1,2}):([0-9]{2}):([0-9]{2})( [AP]M)?"
)
_SENSOR = re.compile(
    r"(Fan|Power Supply|Power Unit|Temperature|Cooling Device|Voltage|Other|Chassis)?"
    r" ?(.*?) ?(?:#0x([0-9a-fA-F]{2}))?"
)
_WATCHES = {
    "Fan": Watches.FAN,
    "Power Supply": Watches.SUPPLY,
    "Power Unit": Watches.SUPPLY,
    "Temperature": Watches.INLET,
}
_PRESENCE = ("presence detected", "device present")


class Entry(NamedTuple):
    source: str
    stamp: str
    sensor: str
    state: str
    asserted: bool


def parse_entry(line: str, source: str) -> Entry | None:
    cells = [" ".join(cell.split()) for cell in line.split("|")]
    if len(cells) < 5 or not _RECORD.fullmatch(cells[0]):
        return None
    stamp = f"{cells[1]} {cells[2]}"
    if not (_STAMP.match(stamp) or cells[1] == "Pre-Init"):
        return None
    asserted = not any(cell.startswith("Deasserted") for cell in cells[5:])
    return Entry(source, stamp, cells[3], cells[4].removesuffix("()").strip(), asserted)


def parse_stamp(text: str, day_first: bool = False) -> float | None:
    """On the BMC's own clock, whose zone does not matter: only differences are used."""
    if not (match := _STAMP.match(text)):
        return None
    month, day, year, hour, minute, second = map(int, match.groups()[:6])
    if len(match[1]) == 4:
        year, month, day = month, day, year
    elif day_first:
        month, day = day, month
    if len(match[1]) < 4 and len(match[3]) < 4:
        year += 1900 if year >= 70 else 2000
    if match[7]:
        hour = hour % 12 + (12 if match[7] == " PM" else 0)
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def _times(entries: Sequence[Entry]) -> list[float | None]:
    """Dates follow the locale. The reading that keeps the log valid, in order and short wins."""

    def strangeness(times: list[float | None]) -> tuple[int, int, float]:
        known = [time for time in times if time is not None]
        steps = [later - earlier for earlier, later in pairwise(known)]
        return -len(known), sum(step < 0 for step in steps), sum(map(abs, steps))

    readings = ([parse_stamp(e.stamp, day_first) for e in entries] for day_first in (False, True))
    times = min(readings, key=strangeness)
    for index in range(1, len(times)):  # Before its clock is set, a BMC logs no date.
        times[index] = times[index] or times[index - 1]
    return times


def events_of(
    entries: Sequence[Entry], sensors: Iterable[Sensor], now: float | None = None
) -> tuple[SensorEvent, ...]:
    """The latest of each trouble. `sensors` give names to the numbers in `sel list`."""
    by_code = {sensor.code: sensor for sensor in sensors if sensor.code is not None}
    times = _times(entries)
    if now is None and times:
        now = times[-1]
    troubles: dict[str, dict[str, SensorEvent]] = {}
    for entry, time in zip(entries, times, strict=True):
        if not (event := _event(entry, by_code)):
            continue
        own, state = troubles.setdefault(entry.sensor, {}), entry.state.lower()
        if not event.condition.is_trouble:
            # A part that is taken out takes its troubles with it. One that is put in may have some.
            if entry.asserted != state.startswith(_PRESENCE):
                own.update({key: replace(each, ended=True) for key, each in own.items()})
        elif entry.asserted:
            own[state] = replace(event, age_s=None if now is None or time is None else now - time)
        elif state in own:
            own[state] = replace(own[state], ended=True)
    return tuple(event for own in troubles.values() for event in own.values())


def _event(entry: Entry, by_code: dict[int, Sensor]) -> SensorEvent | None:
    match = _SENSOR.fullmatch(entry.sensor)
    assert match
    typed, label, code = _WATCHES.get(match[1]), match[2], int(match[3], 16) if match[3] else None
    known = by_code.get(code) if code is not None else None
    found: tuple[Watches, str] | None
    if known and known.watches in (typed, Watches.LEAK):
        label, found = known.label, (known.watches, known.part)
    else:
        label = label or entry.sensor
        found = _identify(label, typed)
    condition = condition_of(entry.state, label, found[0]) if found else None
    if found is None or condition is None:
        return None
    if match[1] == "Power Unit" and condition is Condition.NO_INPUT:
        return None  # The whole node lost power, and has it again.
    return SensorEvent(
        source=entry.source,
        label=label,
        watches=found[0],
        part=found[1],
        condition=condition,
        shown=entry.state,
        code=code,
        stamp=entry.stamp,
    )


def _identify(label: str, typed: Watches | None) -> tuple[Watches, str] | None:
    found = identify(label, {Watches.INLET: CELSIUS, Watches.FAN: RPM, None: ""}.get(typed, ""))
    if found and found[0] is Watches.LEAK:
        return found
    if typed is Watches.SUPPLY and "#0x" in label:
        return typed, label
    if found and found[0] is typed:
        return found
    return (typed, SUPPLIES) if typed is Watches.SUPPLY else None
