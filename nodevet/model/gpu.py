"""GPUs, their links and their driver."""

from enum import Enum, IntFlag

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Missing, Reading, Sourced


class ClockReason(IntFlag):
    """NVML's clock event bits."""

    IDLE = 0x1
    APPLICATION_CLOCKS = 0x2
    SW_POWER_CAP = 0x4
    HW_SLOWDOWN = 0x8
    SYNC_BOOST = 0x10
    SW_THERMAL = 0x20
    HW_THERMAL = 0x40
    POWER_BRAKE = 0x80
    DISPLAY_CLOCK = 0x100


class LinkState(Enum):
    UP = "up"
    ASLEEP = "asleep"  # Idle power saving: the link wakes on demand.
    DOWN = "down"
    BLOCKED = "blocked"  # Trained, but closed to traffic.


class FarEnd(Enum):
    GPU = "gpu"
    CPU = "cpu"
    SWITCH = "switch"


class NvLink(Sourced, frozen=True, kw_only=True):
    index: int
    state: Reading[LinkState] = UNTOLD
    speed_mbps: Reading[int] = UNTOLD  # Megabytes a second, one way.
    far_end: Reading[FarEnd] = UNTOLD
    far_pci: Reading[str] = UNTOLD
    errors: Reading[tuple[tuple[str, int], ...]] = UNTOLD  # Counter name and count.
    sent_bytes: Reading[int] = UNTOLD
    received_bytes: Reading[int] = UNTOLD

    @property
    def is_up(self) -> bool:
        return self.state in (LinkState.UP, LinkState.ASLEEP)


class C2cLink(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int
    up: Reading[bool] = UNTOLD
    speed_mbps: Reading[int] = UNTOLD


class FabricState(Enum):
    NOT_STARTED = "not started"
    IN_PROGRESS = "in progress"
    COMPLETED = "completed"


class Fabric(Struct, frozen=True, kw_only=True, tag=True, omit_defaults=True):
    """The GPU's registration with the NVSwitch fabric, on Hopper and later."""

    state: FabricState
    error: str = ""  # Why registration failed, once it has completed.
    problems: tuple[str, ...] = ()  # Health flags that are raised.
    cluster: str = ""
    clique: int | None = None


class GpuProcess(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pid: int
    memory_bytes: Reading[int] = UNTOLD
    name: Reading[str] = UNTOLD
    user: Reading[str] = UNTOLD
    cpus: Reading[tuple[int, ...]] = UNTOLD  # Those that it may run on.
    memory_nodes: Reading[tuple[int, ...]] = UNTOLD  # Those that it may allocate from.


class Gpu(Sourced, frozen=True, kw_only=True):
    index: int | None = None
    trouble: Missing | None = None  # Set when the GPU as a whole is lost, withheld or timed out.

    pci: Reading[str] = UNTOLD
    device_id: Reading[int] = UNTOLD
    name: Reading[str] = UNTOLD
    uuid: Reading[str] = UNTOLD
    serial: Reading[str] = UNTOLD
    part_number: Reading[str] = UNTOLD
    module_id: Reading[int] = UNTOLD
    minor: Reading[int] = UNTOLD
    vbios: Reading[str] = UNTOLD
    architecture: Reading[str] = UNTOLD
    numa_node: Reading[int] = UNTOLD  # The nearest, where evidence gives it with no PCI device.

    temperature_c: Reading[int] = UNTOLD
    max_operating_c: Reading[int] = UNTOLD
    slowdown_c: Reading[int] = UNTOLD
    shutdown_c: Reading[int] = UNTOLD
    thermal_margin_c: Reading[int] = UNTOLD  # Degrees left below the operating maximum.
    slowdown_margin_c: Reading[int] = UNTOLD  # The margin at which hardware cuts the clocks: -2.
    memory_temperature_c: Reading[int] = UNTOLD
    memory_max_c: Reading[int] = UNTOLD
    fan_percent: Reading[int] = UNTOLD

    power_w: Reading[float] = UNTOLD
    power_limit_w: Reading[float] = UNTOLD
    default_power_limit_w: Reading[float] = UNTOLD
    sm_clock_mhz: Reading[int] = UNTOLD
    max_sm_clock_mhz: Reading[int] = UNTOLD
    memory_clock_mhz: Reading[int] = UNTOLD
    clock_reasons: Reading[int] = UNTOLD  # A mask of ClockReason.
    utilization_percent: Reading[int] = UNTOLD

    memory_total_bytes: Reading[int] = UNTOLD
    memory_used_bytes: Reading[int] = UNTOLD
    bar1_bytes: Reading[int] = UNTOLD
    ecc_enabled: Reading[bool] = UNTOLD
    ecc_enabled_after_reset: Reading[bool] = UNTOLD
    ecc_corrected: Reading[int] = UNTOLD  # Since the driver loaded or the GPU was reset.
    ecc_uncorrected: Reading[int] = UNTOLD
    ecc_corrected_lifetime: Reading[int] = UNTOLD
    ecc_uncorrected_lifetime: Reading[int] = UNTOLD
    sram_threshold_exceeded: Reading[bool] = UNTOLD
    rows_remapped_correctable: Reading[int] = UNTOLD
    rows_remapped_uncorrectable: Reading[int] = UNTOLD
    remap_pending: Reading[bool] = UNTOLD
    remap_failed: Reading[bool] = UNTOLD
    pages_retired_single_bit: Reading[int] = UNTOLD
    pages_retired_double_bit: Reading[int] = UNTOLD
    retirement_pending: Reading[bool] = UNTOLD
    repair_pending: Reading[bool] = UNTOLD  # A spare memory channel or TPC awaits a reset.
    memory_unrepairable: Reading[bool] = UNTOLD

    pcie_generation: Reading[int] = UNTOLD
    pcie_max_generation: Reading[int] = UNTOLD  # Already capped by the slot.
    pcie_own_generation: Reading[int] = UNTOLD  # What the GPU could do in a better slot.
    pcie_width: Reading[int] = UNTOLD
    pcie_max_width: Reading[int] = UNTOLD
    pcie_replays: Reading[int] = UNTOLD

    mig_enabled: Reading[bool] = UNTOLD
    persistence: Reading[bool] = UNTOLD
    recovery_action: Reading[int] = UNTOLD  # nvmlDeviceGpuRecoveryAction_t; 0 is none.
    inforom_valid: Reading[bool] = UNTOLD
    fabric: Reading[Fabric] = UNTOLD
    nvlinks: Reading[tuple[NvLink, ...]] = UNTOLD
    c2c_links: Reading[tuple[C2cLink, ...]] = UNTOLD
    processes: Reading[tuple[GpuProcess, ...]] = UNTOLD

    @property
    def label(self) -> str:
        if self.index is not None:
            return f"GPU {self.index}"
        return "GPU" if isinstance(self.pci, Missing) else f"GPU {self.pci}"


class DriverState(Enum):
    READY = "ready"
    NO_LIBRARY = "no-library"
    NOT_LOADED = "not-loaded"
    MISMATCH = "mismatch"
    BROKEN = "broken"


class Driver(Sourced, frozen=True, kw_only=True):
    state: Reading[DriverState] = UNTOLD
    error: str = ""  # NVML's own words for a state other than ready.
    version: Reading[str] = UNTOLD
    library_version: Reading[str] = UNTOLD
    cuda_version: Reading[str] = UNTOLD
