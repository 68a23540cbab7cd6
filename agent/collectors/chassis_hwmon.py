"""Reads one chip of /sys/class/hwmon. Only the channels that matter are touched."""

import os
import re
from collections.abc import Iterator

from nodevet.agent.collectors.tree import Tree
from nodevet.model.chassis import CELSIUS, RPM, Condition, Sensor, Watches
from nodevet.model.chassis_names import identify
from nodevet.model.reading import UNTOLD, value_or

_NOT_THE_CHASSIS = re.compile(r"coretemp|k10temp|nvme|drivetemp|mlx|amdgpu|nouveau|radeon|i915|xe$")
_CHANNEL = re.compile(r"((?:fan|temp|in)[0-9]+)_input")
# Chips power up with arbitrary minimums, which put every empty header in alarm.
_DELIBERATE_MINIMUM_RPM = range(100, 5001)
_SUPPLY_ALARM = re.compile(r"(?:in|curr|power|temp)[0-9]+_l?crit_alarm")


class _Chip:
    def __init__(self, tree: Tree, folder: str, driver: str) -> None:
        self._tree, self._folder = tree, folder
        self.files = value_or(tree.names(folder), [])
        self.channels = [match[1] for file in self.files if (match := _CHANNEL.fullmatch(file))]
        # hwmon's own numbers change from boot to boot.
        device = os.path.basename(value_or(tree.link(f"{folder}/device"), ""))
        self.name = device if device.startswith(driver) else f"{driver} {device}".strip()
        self.source = f"/{folder}"

    def number(self, file: str) -> int | None:
        if file not in self.files:
            return None
        return value_or(self._tree.number(f"{self._folder}/{file}"), None)

    def label(self, channel: str) -> str:
        if f"{channel}_label" not in self.files:
            return ""
        return value_or(self._tree.text(f"{self._folder}/{channel}_label"), "")[:64]

    def each(self, kind: str) -> list[str]:
        ours = (channel for channel in self.channels if channel.startswith(kind))
        return [channel for channel in ours if self.number(f"{channel}_enable") != 0]


def read_chip(tree: Tree, folder: str) -> Iterator[Sensor]:
    driver = value_or(tree.text(f"{folder}/name"), "")[:64]
    if not driver or _NOT_THE_CHASSIS.match(driver):
        return
    chip = _Chip(tree, folder, driver)
    fans = chip.each("fan")
    # PMBus also serves voltage regulators, which have no fan.
    mains = next((each for each in chip.each("in") if fans and chip.label(each) == "vin"), None)
    supply = f"PSU {chip.name}" if mains else None
    yield from filter(None, (_fan(chip, channel, supply) for channel in fans))
    if mains and supply:
        yield from filter(None, [_supply(chip, mains, supply)])
    else:
        yield from filter(None, (_inlet(chip, channel) for channel in chip.each("temp")))


def _fan(chip: _Chip, channel: str, supply: str | None) -> Sensor | None:
    rpm, minimum = chip.number(f"{channel}_input"), chip.number(f"{channel}_min")
    alarms = {chip.number(f"{channel}_{name}") for name in ("alarm", "min_alarm")} - {None}
    words = [] if rpm is None else [f"{rpm} {RPM}"]
    if chip.number(f"{channel}_fault"):
        condition, words = Condition.FAILED, [*words, "fault flag set"]
    elif rpm is None:
        return None
    elif minimum and minimum in _DELIBERATE_MINIMUM_RPM and rpm < minimum and alarms != {0}:
        condition, words = Condition.CRITICAL, [*words, f"below the minimum of {minimum}"]
    else:
        condition = Condition.GOOD if rpm else Condition.EMPTY
    label = f"{chip.name} {chip.label(channel) or channel}"
    return Sensor(
        source=chip.source,
        label=label,
        watches=Watches.FAN,
        part=supply or label,
        condition=condition,
        shown=", ".join(words),
        value=UNTOLD if rpm is None else rpm,
        unit=RPM,
    )


def _supply(chip: _Chip, mains: str, part: str) -> Sensor | None:
    low = [f"{mains}_lcrit_alarm", f"{mains}_min_alarm"]
    files = dict.fromkeys([*low, *filter(_SUPPLY_ALARM.fullmatch, chip.files)])
    flags = {file: flag for file in files if (flag := chip.number(file)) is not None}
    raised = [file for file, flag in flags.items() if flag]
    if not flags:
        return None
    if set(raised) & set(low):
        is_dead = chip.number(f"{mains}_input") == 0
        condition = Condition.NO_INPUT if is_dead else Condition.BAD_INPUT
    else:
        condition = Condition.CRITICAL if raised else Condition.GOOD
    return Sensor(
        source=chip.source,
        label=chip.name,
        watches=Watches.SUPPLY,
        part=part,
        condition=condition,
        shown=", ".join(raised) or "no alarm",
    )


def _inlet(chip: _Chip, channel: str) -> Sensor | None:
    label = chip.label(channel)
    found = identify(label, CELSIUS)
    if not found or found[0] is not Watches.INLET or chip.number(f"{channel}_fault"):
        return None
    if (millidegrees := chip.number(f"{channel}_input")) is None:
        return None
    # A chip's limits may be what it powered up with, so they only ever warn.
    is_high = any(
        (limit := chip.number(f"{channel}_{name}")) and 20_000 < limit <= millidegrees
        for name in ("max", "crit")
    )
    return Sensor(
        source=chip.source,
        label=f"{chip.name} {label}",
        watches=Watches.INLET,
        part=found[1],
        condition=Condition.DEGRADED if is_high else Condition.GOOD,
        shown=f"{millidegrees / 1000:g} {CELSIUS}{', above the upper limit' if is_high else ''}",
        value=millidegrees / 1000,
        unit=CELSIUS,
    )
