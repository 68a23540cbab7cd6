"""What a sensor watches, told from its name: neither ipmitool's lists nor hwmon give a type."""

import re

from nodevet.model.chassis import CELSIUS, RPM, Watches

SUPPLIES = "power supplies"  # The parts for sensors that watch a whole set.
FANS = "fans"

_WORD = re.compile(r"[a-z]+|[0-9]+")
_SUPPLY = re.compile(
    r"\b(?:psu?|p s|power ?supply|pwr ?supply)\b(?: (?:status|stat|fan))?(?: ([0-9]{1,2})\b)?"
)
_SUPPLY_SET = re.compile(r"\b(?:power supplies|(?:power|pwr) (?:unit|redund|resource))")
_REDUNDANCY = re.compile(r"redund|rdndnt")
_ASPECT_OF_A_FAN = re.compile(r"(?<=.)[ _](?:rpm|tach|speed|status|fault|dutycycle)$", re.I)
_INLET = {"inlet", "ambient", "amb", "intake", "panel"}
# Any other word places the sensor inside, where air is warmer: PSU1 Inlet, GPU Inlet, Water Inlet.
_BESIDE_INLET = {
    *("temp", "temperature", "tmp", "t", "air", "sys", "system", "chassis", "sensor"),
    *("front", "fp", "left", "right", "l", "r"),
}
_STATUS = {"status", "stat", "sts", "state"}


def words_of(label: str) -> list[str]:
    return _WORD.findall(label.lower())


def is_redundancy(label: str) -> bool:
    return bool(_REDUNDANCY.search(label.lower()))


def is_supply_status(label: str) -> bool:
    """Whether this is the sensor that tells a supply's presence and failures."""
    rest, count = _SUPPLY.subn("", " ".join(words_of(label)))
    return count == 1 and set(rest.split()) <= _STATUS


def identify(label: str, unit: str = "") -> tuple[Watches, str] | None:
    """What is watched, and the part's name."""
    words = words_of(label)
    name = " ".join(words)
    supply = _SUPPLY.search(name)
    bay = f"PSU {int(supply[1])}" if supply and supply[1] else None
    if "leak" in name and unit != "Amps":
        return Watches.LEAK, label
    if unit == CELSIUS and not supply:
        named = {word for word in words if not word.isdigit()}
        is_inlet = named & _INLET and named <= _INLET | _BESIDE_INLET
        return (Watches.INLET, "inlet") if is_inlet else None
    if unit == RPM or ("fan" in name and unit in ("", "percent", "unspecified")):
        is_set = is_redundancy(label) or name == FANS
        return Watches.FAN, FANS if is_set else bay or _ASPECT_OF_A_FAN.sub("", label)
    if supply or _SUPPLY_SET.search(name):
        return Watches.SUPPLY, SUPPLIES if is_redundancy(label) else bay or SUPPLIES
    return None
