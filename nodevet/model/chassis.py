"""Fans, power supplies, inlet temperature and coolant leaks."""

from collections.abc import Iterator
from enum import Enum

from nodevet.model.reading import UNTOLD, Missing, Reading, Sourced

RPM = "RPM"
CELSIUS = "degrees C"


class Watches(Enum):
    FAN = "fan"
    SUPPLY = "supply"
    INLET = "inlet"
    LEAK = "leak"


class Condition(Enum):
    """What a sensor says of its part. Of several, the first here tells most."""

    INSUFFICIENT = "insufficient"  # Too few fans or supplies of a redundant set are left.
    NO_INPUT = "no-input"  # Before FAILED, which some BMCs add when the cord is pulled.
    FAILED = "failed"
    CRITICAL = "critical"  # Past a limit.
    BAD_INPUT = "bad-input"
    MISMATCHED = "mismatched"
    FAILING = "failing"
    DEGRADED = "degraded"  # Past a limit that only warns.
    ASSERTED = "asserted"  # What this means is the maker's choice.
    NOT_REDUNDANT = "not-redundant"
    GOOD = "good"
    EMPTY = "empty"  # Nothing is fitted.

    @property
    def rank(self) -> int:
        return list(Condition).index(self)

    @property
    def is_trouble(self) -> bool:
        return self not in (Condition.GOOD, Condition.EMPTY)


class Sensor(Sourced, frozen=True, kw_only=True):
    label: str  # As the BMC or the driver has it. Not always unique.
    watches: Watches
    part: str  # PSU 2, FAN3, inlet: a part may have several sensors.
    condition: Condition
    shown: str  # The reading in its source's words.
    value: Reading[float] = UNTOLD
    unit: str = ""
    code: int | None = None  # The BMC's number for it, by which the event log refers to it.


class SensorEvent(Sourced, frozen=True, kw_only=True):
    """A trouble in the BMC's event log."""

    label: str
    watches: Watches
    part: str
    condition: Condition
    shown: str
    code: int | None = None
    stamp: str = ""
    age_s: float | None = None  # By the BMC's clock. In a saved log, before its newest entry.
    ended: bool = False  # A later entry takes it back.


class Chassis(Sourced, frozen=True, kw_only=True, tag=True):
    sensors: tuple[Sensor, ...] = ()  # Those that gave a reading.
    events: Reading[tuple[SensorEvent, ...]] = UNTOLD
    gap: Missing | None = None  # Why there may be more sensors than these.


_METRICS = {
    (Watches.FAN, RPM): "chassis.fan_rpm",
    (Watches.INLET, CELSIUS): "chassis.temperature_c",
}


def sensor_readings(chassis: Chassis) -> Iterator[tuple[str, str, object]]:
    """The metric, the sensor's name and its reading."""
    seen: dict[str, int] = {}
    for sensor in chassis.sensors:
        if metric := _METRICS.get((sensor.watches, sensor.unit)):
            count = seen[sensor.label] = seen.get(sensor.label, 0) + 1
            yield metric, sensor.label if count == 1 else f"{sensor.label} #{count}", sensor.value
