"""What happened to the node while a load ran."""

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Reading


class UnderLoad(Struct, frozen=True, kw_only=True, tag=True):
    """Means over the time that a GPU was wholly busy."""

    seconds: float
    temperature_c: float
    power_w: float
    sm_clock_mhz: float


class GpuLoad(Struct, frozen=True, kw_only=True, omit_defaults=True):
    device: str
    pci: str | None = None
    watched_s: float = 0
    busy_s: Reading[float] = UNTOLD
    peak_utilization_percent: Reading[float] = UNTOLD
    peak_temperature_c: Reading[float] = UNTOLD
    peak_power_w: Reading[float] = UNTOLD
    under_load: Reading[UnderLoad] = UNTOLD
    # For each part of the gpu.slowdown metric.
    throttled_s: Reading[tuple[tuple[str, float], ...]] = UNTOLD


class Growth(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An error counter that rose, a link that dropped, or lines that the kernel logged."""

    device: str
    pci: str | None = None
    metric: str
    part: str = ""  # The link or the counter, where the device has several.
    count: int


class Load(Struct, frozen=True, kw_only=True, omit_defaults=True):
    program: str  # Never the whole command line, which may hold secrets.
    seconds: float
    exit_code: int | None = None  # Negative for a signal. None for our own probes.
    gpus: Reading[tuple[GpuLoad, ...]] = UNTOLD
    growth: tuple[Growth, ...] = ()
    drops: tuple[Growth, ...] = ()
    logged: Reading[tuple[Growth, ...]] = UNTOLD
    compared: tuple[str, ...] = ()  # The metrics that were read more than once.


_WORDS = {
    "gpu.pcie_replays": "PCIe replays",
    "gpu.ecc_corrected": "corrected ECC errors",
    "gpu.ecc_uncorrected": "uncorrected ECC errors",
    "gpu.rows_remapped_correctable": "rows remapped after corrected errors",
    "gpu.rows_remapped_uncorrectable": "rows remapped after uncorrected errors",
    "nvlink.errors": "NVLink {part} errors",
    "nvlink.up": "NVLink {part} dropped",
    "ib.errors": "{part}",
    "ib.active": "the link dropped",
    "host.memory_corrected": "corrected memory errors on {part}",
    "pcie.aer": "{part} PCIe errors",
    "log.xid": "Xid {part}",
    "log.sxid": "SXid {part}",
}


def growth_words(each: Growth) -> str:
    unlisted = f"{each.metric.removeprefix('log.')} lines"
    return _WORDS.get(each.metric, unlisted).format(part=each.part.replace(":", " "))
