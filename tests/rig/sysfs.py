"""Writes a simulated node's /sys, /proc and kernel log, spelt as Linux spells them."""

import contextlib
import os
import shutil
import struct

from msgspec.structs import replace

from nodevet.model.cpus import format_list
from nodevet.model.gpu import Gpu, GpuProcess
from nodevet.model.pci import GENERATION_BY_GTS
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from tests.rig.storage import write_drive, write_gds, write_mounts

SPEEDS = {generation: f"{gts} GT/s PCIe" for gts, generation in GENERATION_BY_GTS.items()}
PORT_STATES = {
    PortState.DOWN: "1: DOWN",
    PortState.INIT: "2: INIT",
    PortState.ARMED: "3: ARMED",
    PortState.ACTIVE: "4: ACTIVE",
}
PHYSICAL_STATES = {"Polling": 2, "Disabled": 3, "LinkUp": 5}
AER_FILES = {"correctable": "COR", "nonfatal": "NONFATAL", "fatal": "FATAL"}


class Writer:
    def __init__(self, root):
        self.root = root
        self.written = []

    def file(self, path, value, spell=str):
        """A reading that is missing has no file."""
        if isinstance(value, Missing):
            return
        content = spell(value)
        data = content if isinstance(content, bytes) else f"{content}\n".encode()
        self._place(path).write_bytes(data)

    def link(self, path, target):
        self.point(path, os.path.relpath(self.root / target, (self.root / path).parent))

    def point(self, path, relative):
        self._place(path).symlink_to(relative)

    def _place(self, path):
        place = self.root / path
        place.parent.mkdir(parents=True, exist_ok=True)
        self.written.append(place)
        return place

    def erase(self):
        """Takes back all that it wrote, and the folders that this leaves empty."""
        classes = self.root / "sys/class"
        for path in reversed(self.written):
            # A class device's folder is made with its link, and may hold no file.
            own = [path.resolve()] if path.parent.parent == classes and path.is_symlink() else []
            path.unlink(missing_ok=True)
            for folder in (*own, path.parent):
                with contextlib.suppress(OSError):
                    os.removedirs(folder)


class Layout:
    """One folder that shows node after node. Only the parts that differ are written again."""

    def __init__(self, root, booted):
        self.root, self._booted, self._shown = root, booted, {}

    def show(self, world, extra=None):
        """`extra` holds more files, by path."""
        parts = dict(parts_of(world, self._booted))
        parts["extra"] = write_files, extra or {}
        for key, (part, out) in reversed(list(self._shown.items())):
            if parts.get(key) != part:
                out.erase()
                del self._shown[key]
        (self.root / "sys/class").mkdir(parents=True, exist_ok=True)
        for key, part in parts.items():
            if key not in self._shown:
                self._shown[key] = part, (out := Writer(self.root))
                part[0](out, *part[1:])


def write_tree(root, world, booted):
    Layout(root, booted).show(world)


def parts_of(world, booted):
    """Each part's key, its writer, and all that its files depend on."""
    node, folders = world.snapshot, {}
    for device in node.pci:
        above = folders.get(device.parent, f"sys/devices/pci{device.address[:7]}")
        folders[device.address] = f"{above}/{device.address}"
        yield device.address, (write_pci, folders[device.address], device)
    for nic in node.nics:
        yield nic.name, (write_nic, folders[nic.pci], nic)
    for drive in node.nvme:
        yield drive.name, (write_nvme, folders[drive.pci], drive)
    storage = Snapshot(mounts=node.mounts, disks=node.disks, nvme=node.nvme)
    yield "mounts", (write_mounts, storage, folders)
    yield "gds", (write_gds, node.gds)
    yield "edac", (write_edac, node.memory_controllers)
    yield "numa", (write_numa, node.numa_nodes)
    gpus = tuple(Gpu(minor=gpu.minor, processes=gpu.processes) for gpu in node.gpus)
    host = replace(node, gpus=gpus, pci=(), nics=(), nvme=(), mounts=(), memory_controllers=())
    yield "host", (write_host, host, booted)
    yield "processes", (write_processes, host)
    yield "log", (write_log, tuple(world.log))


def write_files(out, files):
    for path, text in files.items():
        out.file(path, text)


def write_nvme(out, pci_folder, drive):
    folder = class_entry(out, pci_folder, "nvme", drive.name)
    for name in ("state", "transport", "model", "serial"):
        out.file(f"{folder}/{name}", getattr(drive, name))
    out.file(f"{folder}/firmware_rev", drive.firmware)
    write_drive(out, folder, drive)


def write_edac(out, controllers):
    for controller in controllers:
        folder = f"sys/devices/system/edac/mc/{controller.name}"
        out.file(f"{folder}/ce_count", controller.corrected)
        out.file(f"{folder}/ue_count", controller.uncorrected)
        for number, label in enumerate(controller.failed_dimms):
            out.file(f"{folder}/dimm{number}/dimm_label", label)
            out.file(f"{folder}/dimm{number}/dimm_ue_count", 1)


def write_log(out, log):
    records = (f"4,{n},{round(line.uptime_s * 1e6)},-;{line.text}" for n, line in enumerate(log))
    out.file("dev/kmsg", "\n".join(records))


def copy_changes(fresh, root):
    """Returns what makes one tree like another, with no file ever absent or half written."""

    def listing(top):
        found = {}
        for folder, folders, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in folders + files):
                if os.path.islink(path):
                    content = os.readlink(path)
                else:
                    content = (top / path).read_bytes() if os.path.isfile(path) else None
                found[os.path.relpath(path, top)] = content
        return found

    new, old = listing(fresh), listing(root)
    changed = [path for path in new if path not in old or new[path] != old[path]]
    gone = [path for path in old if path not in new and path.startswith(("sys", "proc", "dev/nv"))]

    def apply():
        for path in changed:
            if path == "dev/kmsg" and path in old and new[path].startswith(old[path]):
                with open(root / path, "ab") as log:
                    log.write(new[path][len(old[path]) :])
            elif os.path.lexists(fresh / path):  # Unless it has moved with its folder.
                os.replace(fresh / path, root / path)
        for path in gone:
            if old[path] is None and not (root / path).is_fifo():
                shutil.rmtree(root / path, ignore_errors=True)
            else:
                (root / path).unlink(missing_ok=True)

    return apply


def write_pci(out, folder, device):
    out.file(f"{folder}/vendor", device.vendor, "{:#06x}".format)
    out.file(f"{folder}/device", device.device, "{:#06x}".format)
    out.file(f"{folder}/class", device.class_code, "{:#06x}00".format)
    out.file(f"{folder}/numa_node", value_or(device.numa_node, -1))
    out.file(f"{folder}/current_link_speed", device.generation, SPEEDS.get)
    out.file(f"{folder}/max_link_speed", device.max_generation, SPEEDS.get)
    out.file(f"{folder}/current_link_width", device.width)
    out.file(f"{folder}/max_link_width", device.max_width)
    out.file(f"{folder}/config", config_space(device), bytes)
    out.file(f"sys/bus/pci/slots/{device.slot}/address", device.slot, lambda _: device.address[:-2])
    number = int(device.address.replace(":", "").replace(".", ""), 16)
    if value_or(device.iommu, "off") != "off":
        out.file(f"sys/kernel/iommu_groups/{number}/type", device.iommu)
        out.link(f"{folder}/iommu_group", f"sys/kernel/iommu_groups/{number}")
    for vector, cpu in enumerate(value_or(device.interrupt_cpus, ())):
        out.file(f"{folder}/msi_irqs/{number}{vector:03}", "msix")
        out.file(f"proc/irq/{number}{vector:03}/effective_affinity_list", cpu)
    for name, total in AER_FILES.items():
        if not isinstance(counts := getattr(device, f"aer_{name}"), Missing):
            causes = {"Undefined": 0, **counts.causes, f"TOTAL_ERR_{total}": counts.total}
            out.file(f"{folder}/aer_dev_{name}", "\n".join(f"{k} {v}" for k, v in causes.items()))
    out.link(f"sys/bus/pci/devices/{device.address}", folder)
    if not isinstance(device.driver, Missing):
        out.link(f"sys/bus/pci/drivers/{device.driver}/{device.address}", folder)
        out.link(f"{folder}/driver", f"sys/bus/pci/drivers/{device.driver}")
    if device.virtual_function:
        out.link(f"{folder}/physfn", folder)


def config_space(device):
    """Only 64 bytes where ACS is unread, which is what a user other than root gets."""
    if not device.responds:
        return b"\xff" * 64
    header = struct.pack("<HH", device.vendor, device.device)
    if isinstance(device.acs_redirect, Missing):
        return header.ljust(64, b"\0")
    aer = struct.pack("<I", 0x148 << 20 | 0x2_0001)
    acs = struct.pack("<IHH", 0x1_000D, 0x5F, 0x1D if device.acs_redirect else 0)
    return (header.ljust(0x100, b"\0") + aer.ljust(0x48, b"\0") + acs).ljust(4096, b"\0")


def cpu_mask(cpus):
    digits = f"{sum(1 << cpu for cpu in cpus):0128x}"
    return ",".join(digits[at : at + 8] for at in range(0, len(digits), 8))


def write_numa(out, numa_nodes):
    for numa in numa_nodes:
        folder = f"sys/devices/system/node/node{numa.number}"
        out.file(f"{folder}/cpulist", numa.cpus, format_list)
        out.file(f"{folder}/cpumap", numa.cpus, cpu_mask)
        out.file(f"{folder}/meminfo", f"Node {numa.number} MemTotal: {numa.memory_bytes >> 10} kB")
        for cpu in numa.cpus:
            topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
            out.file(f"{topology}/physical_package_id", numa.socket)
            out.file(f"{topology}/core_id", cpu)
            out.file(f"{topology}/thread_siblings_list", cpu)


def class_entry(out, pci_folder, kind, name):
    folder = f"{pci_folder}/{kind}/{name}"
    out.link(f"sys/class/{kind}/{name}", folder)
    out.point(f"{folder}/device", f"../../../{os.path.basename(pci_folder)}")
    return folder


def write_nic(out, pci_folder, nic):
    folder = class_entry(out, pci_folder, "infiniband", nic.name)
    out.file(f"{folder}/hca_type", nic.model)
    out.file(f"{folder}/board_id", nic.board)
    out.file(f"{folder}/fw_ver", nic.firmware)
    out.file(f"{folder}/node_guid", nic.guid)
    if nic.manages_nvswitches:
        out.file(
            f"{pci_folder}/vpd", b"\x82\x10\x00ConnectX-7 VA\x10MLX:MN=MLNX:SMDL=SW_MNG", bytes
        )
    for port in nic.ports:
        at = f"{folder}/ports/{port.number}"
        out.file(f"{at}/state", port.state, PORT_STATES.get)
        out.file(f"{at}/phys_state", port.physical_state, lambda s: f"{PHYSICAL_STATES[s]}: {s}")
        out.file(f"{at}/link_layer", port.link_layer)
        out.file(f"{at}/rate", port.rate_gbps, "{:g} Gb/sec (4X NDR)".format)
        out.file(f"{at}/lid", port.lid, hex)
        out.file(f"{at}/sm_lid", port.sm_lid, hex)
        for slot, gid in enumerate((*port.gids, ":".join(["0000"] * 8))):
            out.file(f"{at}/gids/{slot}", gid)
        for name, count in value_or(port.errors, ()):
            out.file(f"{at}/counters/{name}", count)
        out.file(f"{at}/counters/port_xmit_data", port.sent_bytes, lambda n: n // 4)
        out.file(f"{at}/counters/port_rcv_data", port.received_bytes, lambda n: n // 4)
        out.file(f"{at}/counters/port_xmit_wait", port.transmit_wait)


def write_host(out, node, booted):
    host = node.host
    out.file("sys/class/dmi/id/sys_vendor", host.vendor)
    out.file("sys/class/dmi/id/product_name", host.product)
    out.file("sys/class/dmi/id/product_serial", host.serial)
    out.file("sys/class/dmi/id/bios_version", host.bios)
    out.file("sys/module/nvidia/version", host.nvidia_module_version)
    out.file("proc/sys/kernel/hostname", node.hostname)
    out.file("proc/sys/kernel/osrelease", host.kernel)
    out.file("proc/sys/kernel/random/boot_id", node.boot_id)
    module = "Open Kernel Module" if host.open_kernel_module else "Kernel Module"
    out.file(
        "proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {module}  {node.driver.version}"
    )
    memlock = "unlimited" if host.memlock_bytes == -1 else host.memlock_bytes
    out.file("proc/self/limits", f"Max locked memory         {memlock}   {memlock}   bytes")
    out.file("proc/uptime", f"{host.uptime_s:.2f} 1000.00")
    out.file("proc/modules", "\n".join(f"{name} 4096 0 - Live 0x0" for name in host.modules))
    out.file("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu sse2" + " hypervisor" * host.virtual)
    waited = {"": round(host.iowait_s * 100), 0: round(host.iowait_s * 100)}
    cpus = [f"cpu{n} 1 0 1 100 {waited.get(n, 0)} 0 0 0 0 0" for n in ("", *range(host.cpus))]
    out.file("proc/stat", "\n".join([*cpus, f"btime {booted:.0f}"]))
    total, free = host.memory_total_bytes >> 10, host.memory_available_bytes >> 10
    sizes = {"MemTotal": total, "MemFree": free, "MemAvailable": free}
    sizes |= dict.fromkeys(("Buffers", "Cached", "Shmem", "Active", "Inactive"), 0)
    out.file("proc/meminfo", "\n".join(f"{name}: {size} kB" for name, size in sizes.items()))
    if not isinstance(host.io_stall_percent, Missing):
        shares = f"avg60={host.io_stall_percent:.2f} avg300={host.io_stall_5m_percent:.2f}"
        full = "full avg10=0.00 avg60=0.00 avg300=0.00 total=0"
        out.file("proc/pressure/io", f"some avg10=0.00 {shares} total=1\n{full}")
    if not host.sees_all_gpus:
        out.file(".dockerenv", "")
    for gpu in node.gpus:
        out.file(f"dev/nvidia{gpu.minor}", "")


def write_processes(out, node):
    names = {1: "systemd"}
    if node.host.sees_all_processes:
        names[2] = "kthreadd"
    if node.host.fabric_manager_running:
        names[900] = "nv-fabricmanage"
    if node.host.imex_running:
        names[901] = "nvidia-imex"
    jobs = {p.pid: p for gpu in node.gpus for p in value_or(gpu.processes, ())}
    names |= {pid: value_or(job.name, "python3") for pid, job in jobs.items()}
    for pid, name in names.items():
        out.file(f"proc/{pid}/comm", name)
        out.file(f"proc/{pid}/stat", f"{pid} ({name}) S 1 " + "0 " * 48)
        job = jobs.get(pid, GpuProcess(pid=pid))
        cpus = format_list(value_or(job.cpus, range(node.host.cpus)))
        nodes = format_list(numa.number for numa in node.numa_nodes)
        allowed = f"Cpus_allowed_list:\t{cpus}\nMems_allowed_list:\t{nodes}"
        out.file(f"proc/{pid}/status", f"Name:\t{name}\nUid:\t1500\t1500\t1500\t1500\n{allowed}")
        bound = format_list(value_or(job.memory_nodes, ()))
        out.file(
            f"proc/{pid}/numa_maps", f"00400000 {f'bind:{bound}' if bound else 'default'} N0=1"
        )
    out.file("etc/passwd", "trainer:x:1500:1500::/home/trainer:/bin/sh")
