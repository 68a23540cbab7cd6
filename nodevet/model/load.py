"""What happened to the node while a load ran."""

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Reading


class GpuLoad(Struct, frozen=True, kw_only=True, omit_defaults=True):
    device: str
    pci: str | None = None
    watched_s: float = 0
    busy_s: Reading[float] = UNTOLD
    peak_utilization_percent: Reading[int] = UNTOLD
    peak_temperature_c: Reading[int] = UNTOLD
    peak_power_w: Reading[float] = UNTOLD
    lowest_busy_clock_mhz: Reading[int] = UNTOLD
    throttled_s: Reading[dict[str, float]] = UNTOLD  # By the name of a ClockReason.


class Growth(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An error counter that rose, or a link that dropped."""

    device: str
    pci: str | None = None
    metric: str  # As in the database.
    part: str = ""  # The link or the counter, where the device has several.
    count: int


class Load(Struct, frozen=True, kw_only=True, omit_defaults=True):
    program: str  # Never the whole command line, which may hold secrets.
    seconds: float
    exit_code: int | None = None  # Negative for a signal. None for our own probes.
    meant_for_gpus: bool = True  # False for a probe that leaves them idle by design.
    gpus: Reading[tuple[GpuLoad, ...]] = UNTOLD
    growth: tuple[Growth, ...] = ()
    drops: tuple[Growth, ...] = ()
    compared: tuple[str, ...] = ()  # The metrics that were read both before and after.
