"""What the kernel log says has happened."""

from enum import Enum

from msgspec import Struct


class Kind(Enum):
    XID = "xid"
    SXID = "sxid"
    FELL_OFF_BUS = "fell-off-bus"
    INIT_FAILED = "init-failed"
    RESET_REQUIRED = "reset-required"
    API_MISMATCH = "api-mismatch"
    DRIVER_LOAD = "driver-load"
    NIC_FAILED = "mlx5-health"
    NIC_RECOVERED = "mlx5-recovered"
    NIC_CABLE = "mlx5-cable"
    NIC_POWER = "mlx5-power"
    NIC_TX_TIMEOUT = "mlx5-tx-timeout"
    PCIE_LIMITED = "pcie-limited"
    AER = "aer"
    MCE = "mce"
    EDAC = "edac"
    NVME = "nvme"
    INJECTED = "injected"  # Looks like a fault, but a program wrote it, not the kernel.


class Grade(Enum):
    """How serious the line itself says that it is."""

    UNSTATED = "unstated"
    CORRECTED = "corrected"
    NONFATAL = "non-fatal"
    FATAL = "fatal"
    FOLLOW_ON = "follow-on"  # The driver names an earlier error as the cause.
    DETAIL = "detail"  # Says more about another line, and is no new error.
    RECOVERED = "recovered"


class Moment(Struct, frozen=True, omit_defaults=True):
    """Where a line stands in its log."""

    order: int
    source: str
    line: int | None = None
    boot: int = 0  # Counts up with each boot that the log spans.
    uptime_s: float | None = None
    time: float | None = None  # Seconds since the epoch.
    stamp: str = ""  # The log's own spelling of the time.

    @property
    def cite(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def seconds_after(self, earlier: "Moment") -> float | None:
        if self.uptime_s is not None and earlier.uptime_s is not None and self.boot == earlier.boot:
            return self.uptime_s - earlier.uptime_s
        if self.time is not None and earlier.time is not None:
            return self.time - earlier.time
        return None


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A burst of like lines about one device."""

    kind: Kind
    code: int | None = None
    pci: str | None = None
    device: str | None = None  # For parts with no address in the line: a DIMM, an NVMe name.
    grade: Grade = Grade.UNSTATED
    demand: int | None = None  # The recovery action that an Xid 154 asks for.
    text: str  # The first line of the burst.
    count: int = 1
    first: Moment
    last: Moment
    uuid: str | None = None  # Which GPU sat at that address, as the driver logged it.
    serial: str | None = None


class KernelLog(Struct, frozen=True, kw_only=True, tag=True, omit_defaults=True):
    events: tuple[Event, ...] = ()
    boot: int = 0  # The boot that the rest of the snapshot describes.
    gap: str = ""  # Why part of this boot is missing; empty when the log is whole.
