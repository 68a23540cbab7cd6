"""The filesystems that jobs use, and what GPUDirect Storage needs."""

from msgspec import Struct

from nodevet.model.reading import UNTOLD, Reading, Sourced

NETWORK_FILESYSTEMS = ("nfs", "nfs4", "lustre", "beegfs", "gpfs", "wekafs", "ceph", "cifs", "smb3")
DEVICE_MAPPER = "device-mapper"


class Mount(Sourced, frozen=True, kw_only=True):
    """A filesystem on a disk or a server. One that is mounted in several places is listed once."""

    mount: str
    device: str
    filesystem: str
    options: tuple[str, ...] = ()  # Only those that decide how data travels.
    # The NVMe controllers beneath a local one, and what lies between, such as raid0.
    drives: Reading[tuple[str, ...]] = UNTOLD
    layers: tuple[str, ...] = ()
    adapters: tuple[str, ...] = ()  # The PCI functions through which its server is reached.
    # How a network one met statfs. With no error, False means that the call has not returned.
    answers: Reading[bool] = UNTOLD
    error: str = ""  # Such as ESTALE.
    silent_s: float = 0
    lost_targets: Reading[tuple[str, ...]] = UNTOLD  # Lustre's, such as "OST0003 DISCONN".

    @property
    def is_network(self) -> bool:
        return self.filesystem in NETWORK_FILESYSTEMS


class CuFile(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """The settings of cufile.json that decide the path. The defaults are cuFile's."""

    allow_compat_mode: bool = True
    force_compat_mode: bool = False
    p2pdma: bool = False
    p2pdma_raid: bool = False
    has_rdma_addresses: tuple[str, ...] = ()  # The filesystems that do, or "properties" for all.
    denied: tuple[tuple[str, str], ...] = ()  # The denylist's keys, each with one entry.


class Gds(Sourced, frozen=True, kw_only=True, tag=True):
    nvidia_fs: Reading[bool] = UNTOLD  # Whether the module is loaded.
    hooked: Reading[tuple[str, ...]] = UNTOLD  # The storage drivers that have registered with it.
    buffers_mapped: Reading[int] = UNTOLD  # By programs, since it was loaded.
    config_path: str = "/etc/cufile.json"
    config: Reading[CuFile] = UNTOLD  # FAILED where it is malformed.
    # These are read only where the config asks for P2PDMA.
    nvme_multipath: Reading[bool] = UNTOLD
    static_bar1: Reading[bool] = UNTOLD
