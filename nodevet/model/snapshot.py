"""Everything known about one node at one moment."""

from typing import Any

from msgspec import Struct

from nodevet.model.chassis import Chassis
from nodevet.model.events import KernelLog
from nodevet.model.gpu import Driver, Gpu
from nodevet.model.host import Disk, Host, MemoryController, NumaNode, NvmeController
from nodevet.model.load import Load
from nodevet.model.pci import PciDevice
from nodevet.model.probes import ProbeRun
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD, Reading
from nodevet.model.storage import Gds, Mount
from nodevet.model.wiring import StatedWiring


class Stall(Struct, frozen=True, kw_only=True):
    """A read that had not returned when time ran out."""

    area: str  # driver, gpu, pci, nic, nvme, disk, log, ...
    name: str  # The GPU's index, the address, the adapter's name, the mount point.
    call: str
    seconds: float
    timeout_s: float
    queued: bool = False  # Nothing has moved since an earlier call blocked, so it may only wait.


class Input(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file, or a stretch of one, and what it was taken for."""

    name: str
    format: str | None  # None where nothing was recognised.
    lines: tuple[int, int] | None = None  # The first and the last.
    incomplete: str = ""  # How it shows that it was cut short.


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    hostname: str | None = None
    time: float | None = None
    boot_id: str | None = None
    simulated: bool = False
    timeout_s: float | None = None  # Set when the readings were taken against a deadline.
    # Sections that list every such part of the node. Only these can prove that one is absent.
    complete: frozenset[str] = frozenset()

    driver: Driver = Driver()
    gpus: Reading[tuple[Gpu, ...]] = UNTOLD
    pci: Reading[tuple[PciDevice, ...]] = UNTOLD
    nics: Reading[tuple[Nic, ...]] = UNTOLD
    nvme: Reading[tuple[NvmeController, ...]] = UNTOLD
    memory_controllers: Reading[tuple[MemoryController, ...]] = UNTOLD
    disks: Reading[tuple[Disk, ...]] = UNTOLD
    mounts: Reading[tuple[Mount, ...]] = UNTOLD
    gds: Reading[Gds] = UNTOLD
    numa_nodes: Reading[tuple[NumaNode, ...]] = UNTOLD
    wiring: Reading[StatedWiring] = UNTOLD
    chassis: Reading[Chassis] = UNTOLD
    host: Host = Host()
    log: Reading[KernelLog] = UNTOLD
    probes: tuple[ProbeRun, ...] = ()
    load: Load | None = None
    inputs: tuple[Input, ...] = ()
    settings: dict[str, Any] | None = None  # Those under which a capture was taken.
    history: bytes | None = None  # What the agent had recorded by then, as the capture holds it.
    stalls: tuple[Stall, ...] = ()
    crashes: tuple[str, ...] = ()  # Readers of ours that died.
