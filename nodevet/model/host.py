"""The machine around the GPUs."""

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Reading, Sourced


class Disk(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A filesystem that the operating system needs to write to."""

    mount: str
    device: str
    filesystem: str
    read_only: bool  # Of the filesystem itself: a read-only view of a writable one is no fault.
    total_bytes: Reading[int] = UNTOLD
    free_bytes: Reading[int] = UNTOLD
    free_inodes: Reading[int] = UNTOLD


class NvmeController(Sourced, frozen=True, kw_only=True):
    name: str
    pci: Reading[str] = UNTOLD
    state: Reading[str] = UNTOLD
    transport: Reading[str] = UNTOLD
    model: Reading[str] = UNTOLD
    serial: Reading[str] = UNTOLD
    firmware: Reading[str] = UNTOLD
    # From the health log. hwmon tells the first two as well, to any user.
    too_hot: Reading[bool] = UNTOLD
    temperature_c: Reading[int] = UNTOLD
    critical_warning: Reading[int] = UNTOLD  # The bits of the NVMe specification.
    spare_percent: Reading[int] = UNTOLD
    used_percent: Reading[int] = UNTOLD  # Of its rated endurance. It can pass 100.
    media_errors: Reading[int] = UNTOLD  # Over its life.


class MemoryController(Sourced, frozen=True, kw_only=True):
    """EDAC's counts since boot."""

    name: str
    corrected: Reading[int] = UNTOLD
    uncorrected: Reading[int] = UNTOLD
    failed_dimms: tuple[str, ...] = ()


class NumaNode(Sourced, frozen=True, kw_only=True):
    number: int
    cpus: Reading[tuple[int, ...]] = UNTOLD  # Empty for memory alone, such as a GPU's.
    memory_bytes: Reading[int] = UNTOLD
    socket: Reading[int] = UNTOLD


class Host(Sourced, frozen=True, kw_only=True):
    vendor: Reading[str] = UNTOLD
    product: Reading[str] = UNTOLD
    serial: Reading[str] = UNTOLD
    bios: Reading[str] = UNTOLD
    kernel: Reading[str] = UNTOLD
    uptime_s: Reading[float] = UNTOLD
    virtual: Reading[bool] = UNTOLD
    cpus: Reading[int] = UNTOLD
    memory_total_bytes: Reading[int] = UNTOLD
    memory_available_bytes: Reading[int] = UNTOLD
    # The share of about the last minute, and five, in which some task waited for I/O (PSI).
    io_stall_percent: Reading[float] = UNTOLD
    io_stall_5m_percent: Reading[float] = UNTOLD
    iowait_s: Reading[float] = UNTOLD  # Summed over the CPUs, since boot.
    modules: Reading[tuple[str, ...]] = UNTOLD
    nvidia_module_version: Reading[str] = UNTOLD
    open_kernel_module: Reading[bool] = UNTOLD  # NVIDIA's open module, which dma-buf needs.
    memlock_bytes: Reading[int] = UNTOLD  # This process's hard limit; -1 for none.
    in_container: bool = False
    sees_all_gpus: Reading[bool] = UNTOLD  # False where a container or a job withholds some.
    sees_all_processes: Reading[bool] = UNTOLD
    fabric_manager_running: Reading[bool] = UNTOLD
    imex_running: Reading[bool] = UNTOLD
