"""Builds the snapshot of a simulated node before anything happens to it."""

from nodevet.model.gpu import Driver, DriverState
from nodevet.model.host import Disk, Host, MemoryController, NumaNode
from nodevet.model.pci import MELLANOX
from nodevet.model.rdma import ERROR_COUNTER_CEILINGS, ETHERNET, LINK_UP, Nic, Port, PortState
from nodevet.model.snapshot import Snapshot
from nodevet.sim.gpus import healthy_gpu
from nodevet.sim.pci_bus import SOURCE, Bus, cpus_of_node
from nodevet.sim.scenario import NodeSpec
from nodevet.sim.storage import SYSTEM_DISK, healthy_drives, healthy_gds, healthy_mounts

UPTIME_S = 3 * 86400.0


def healthy_node(spec: NodeSpec) -> Snapshot:
    bus = Bus(spec)
    functions = [
        (f"{card[:-1]}{function}", function == 0 and card in bus.nics)
        for card in (*bus.nics, *bus.far_nics)
        for function in range(spec.nic_functions)
    ]
    return Snapshot(
        hostname=spec.hostname,
        boot_id="51b00000-0000-4000-8000-00000000b007",
        simulated=True,
        complete=frozenset({"gpus", "pci", "nics"}),
        driver=Driver(
            source=SOURCE,
            state=DriverState.READY,
            version=spec.driver,
            library_version=f"12.{spec.driver}",
            cuda_version="12.8",
        ),
        gpus=tuple(healthy_gpu(spec, bus, index) for index in range(spec.gpus)),
        pci=tuple(bus.devices[address] for address in sorted(bus.devices)),
        numa_nodes=_numa_nodes(spec),
        nics=tuple(_nic(spec, number, *function) for number, function in enumerate(functions)),
        nvme=healthy_drives(bus),
        mounts=healthy_mounts(spec, bus),
        gds=healthy_gds(spec),
        memory_controllers=tuple(
            MemoryController(source=SOURCE, name=f"mc{socket}", corrected=0, uncorrected=0)
            for socket in range(spec.sockets)
        ),
        disks=(
            Disk(
                mount="/",
                device=SYSTEM_DISK,
                filesystem="ext4",
                read_only=False,
                total_bytes=1 << 40,
                free_bytes=1 << 39,
                free_inodes=1 << 20,
            ),
        ),
        host=_host(spec),
    )


def _numa_nodes(spec: NodeSpec) -> tuple[NumaNode, ...]:
    count = spec.sockets * spec.numa_per_socket
    with_cpus = (
        NumaNode(
            source=SOURCE,
            number=number,
            cpus=cpus_of_node(spec, number),
            memory_bytes=(1 << 40) // spec.numa_per_socket,
            socket=number // spec.numa_per_socket,
        )
        for number in range(count)
    )
    gpu_memory = (
        NumaNode(source=SOURCE, number=count + n, cpus=(), memory_bytes=spec.memory_gib << 30)
        for n in range(spec.gpus if spec.c2c_links else 0)
    )
    return (*with_cpus, *gpu_memory)


def _host(spec: NodeSpec) -> Host:
    return Host(
        source=SOURCE,
        vendor=spec.vendor,
        product=spec.product,
        serial="SIM0000001",
        bios="1.0",
        kernel="6.8.0",
        uptime_s=UPTIME_S,
        virtual=spec.virtual,
        cpus=spec.sockets * spec.cpus_per_socket,
        memory_total_bytes=spec.sockets << 40,
        memory_available_bytes=spec.sockets << 39,
        io_stall_percent=0.0,
        io_stall_5m_percent=0.0,
        iowait_s=0.0,
        modules=("nvidia", "nvidia_uvm", "nvidia_peermem", "mlx5_core", "mlx5_ib", "nvme"),
        nvidia_module_version=spec.driver,
        open_kernel_module=spec.architecture not in ("Pascal", "Volta"),
        memlock_bytes=-1,
        imex_running=spec.wiring == "switch" and bool(spec.c2c_links),
        sees_all_gpus=True,
        sees_all_processes=True,
        fabric_manager_running=spec.wiring == "switch" and not spec.c2c_links,
    )


def _nic(spec: NodeSpec, number: int, address: str, cabled: bool) -> Nic:
    roce = spec.link_layer == ETHERNET
    guid = f"51b0:0000:0000:{number + 1:04x}"
    gids = [f"fe80:0000:0000:0000:{guid}"]
    if roce and cabled:
        gids.append(f"0000:0000:0000:0000:0000:ffff:c000:02{number + 1:02x}")
    port = Port(
        source=SOURCE,
        number=1,
        state=PortState.ACTIVE if cabled else PortState.DOWN,
        physical_state=LINK_UP if cabled else "Disabled",
        link_layer=spec.link_layer,
        rate_gbps=spec.rate_gbps if cabled else 10.0,
        lid=number + 10 if cabled and not roce else 0,
        sm_lid=int(cabled and not roce),
        gids=tuple(gids),
        errors=tuple((name, 0) for name in ERROR_COUNTER_CEILINGS),
        sent_bytes=0,
        received_bytes=0,
        transmit_wait=987654321,
    )
    return Nic(
        source=SOURCE,
        name=f"mlx5_{number}" if spec.nic_vendor == MELLANOX else f"rdmap{number}s0",
        pci=address,
        model=spec.nic_model,
        board="MT_0000000838",
        firmware="28.41.1000",
        guid=guid,
        ports=(port,),
    )
