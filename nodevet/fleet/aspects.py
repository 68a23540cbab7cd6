"""How each aspect of a configuration is worded and compared. An unlisted one goes by its key."""

from typing import NamedTuple


class Aspect(NamedTuple):
    words: str
    unit: str = ""
    slack: float = 0  # The share by which a figure may differ.
    # It tells where a part sits, so it means nothing once a lost part has renumbered the rest.
    by_place: bool = False
    by_model: bool = False  # Its parts are models, and one says nothing about another.


COUNTS = ("gpus", "nics")
DOMAIN = "nvlink_domain"
_ASPECTS = {
    "gpus": Aspect("GPUs"),
    "nics": Aspect("RDMA adapters"),
    "nvswitches": Aspect("NVSwitches"),
    "driver": Aspect("driver"),
    "kernel": Aspect("kernel"),
    "bios": Aspect("BIOS"),
    "cpus": Aspect("CPUs"),
    "memory_gib": Aspect("memory", " GiB", slack=0.02),  # Firmware keeps a little for itself.
    "numa_nodes": Aspect("NUMA nodes"),
    "gpu_model": Aspect("GPU model"),
    "vbios": Aspect("VBIOS"),
    "ecc": Aspect("ECC"),
    "mig": Aspect("MIG"),
    "power_limit_w": Aspect("power limit", " W"),
    "nic_model": Aspect("HCA model"),
    "nic_firmware": Aspect("HCA firmware"),
    "nvme_firmware": Aspect("NVMe firmware", by_model=True),
    "acs": Aspect("ACS"),
    "iommu": Aspect("IOMMU"),
    "numa": Aspect("NUMA node", by_place=True),
    "nearest_nic": Aspect("nearest NIC", by_place=True),
    "nvlink_peers": Aspect("NVLinks to", by_place=True),
    "nvlinks_up": Aspect("NVLinks up"),
    "c2c_links_up": Aspect("C2C links up"),
    "nvlink_mbps": Aspect("NVLink rate", " MB/s"),
    "pcie_link": Aspect("PCIe link"),
    "pcie_uplink": Aspect("PCIe uplink"),
    "port_rate": Aspect("port"),
    "link_layer": Aspect("link layer"),
}


def aspect_of(key: str) -> Aspect:
    return _ASPECTS.get(key) or Aspect(key.replace("_", " "))
