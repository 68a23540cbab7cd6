"""A simulated node's drives, filesystems and GPUDirect Storage, before anything happens."""

from nodevet.model.host import NvmeController
from nodevet.model.storage import CuFile, Gds, Mount
from nodevet.sim.pci_bus import SOURCE, Bus
from nodevet.sim.scenario import NodeSpec

SYSTEM_DISK = "/dev/nvme0n1p2"
_SHARES = {
    "nfs": ("/home", "192.0.2.201:/home", "nfs4", ("vers=4.2", "proto=tcp")),
    "nfs-rdma": ("/datasets", "192.0.2.202:/datasets", "nfs", ("vers=3", "proto=rdma")),
    "lustre": ("/scratch", "192.0.2.203@o2ib:/scratch", "lustre", ()),
}


def healthy_drives(bus: Bus) -> tuple[NvmeController, ...]:
    return tuple(
        NvmeController(
            source=SOURCE,
            name=f"nvme{number}",
            pci=address,
            state="live",
            transport="pcie",
            model="Simulated drive",
            serial=f"SIMNVME{number:04}",
            firmware="1.0",
            too_hot=False,
            temperature_c=36 + number * 3 % 7,
            critical_warning=0,
            spare_percent=100,
            used_percent=4 + number % 3,
            media_errors=0,
        )
        for number, address in enumerate((*bus.drives, *bus.data_drives))
    )


def healthy_mounts(spec: NodeSpec, bus: Bus) -> tuple[Mount, ...]:
    system = ("nvme0",) if spec.nvme else ()
    mounts = [Mount(source=SOURCE, mount="/", device=SYSTEM_DISK, filesystem="ext4", drives=system)]
    if drives := tuple(f"nvme{spec.nvme + number}" for number in range(len(bus.data_drives))):
        striped = len(drives) > 1
        mounts.append(
            Mount(
                source=SOURCE,
                mount="/raid",
                device="/dev/md0" if striped else f"/dev/{drives[0]}n1",
                filesystem="xfs",
                drives=drives,
                layers=("raid0",) * striped,
            )
        )
    for share in dict.fromkeys(spec.shares):
        mount, device, filesystem, options = _SHARES[share]
        mounts.append(
            Mount(
                source=SOURCE,
                mount=mount,
                device=device,
                filesystem=filesystem,
                options=options,
                adapters=tuple(bus.nics[:1]),
                answers=True,
                lost_targets=() if share == "lustre" else mounts[0].lost_targets,
            )
        )
    return tuple(sorted(mounts, key=lambda each: each.mount))


def healthy_gds(spec: NodeSpec) -> Gds:
    if not spec.gds:
        return Gds(source=SOURCE, nvidia_fs=False, config=CuFile())
    hooked = ("nvme", "nvme_rdma", "lnet", "rpcrdma")
    return Gds(source=SOURCE, nvidia_fs=True, hooked=hooked, buffers_mapped=4096, config=CuFile())
