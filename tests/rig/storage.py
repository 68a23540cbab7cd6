"""Writes a simulated node's drives, mounts and nvidia-fs. storage.c answers for the kernel."""

import errno
import json
import os
import re
import struct

from nodevet.model.reading import Missing, value_or
from nodevet.model.storage import DEVICE_MAPPER, CuFile
from tests.rig.library import preloadable

LUSTRE_TARGETS = ("MDT0000", "OST0000", "OST0001", "OST0002", "OST0003")


def preloaded():
    return preloadable("storage")


def write_drive(out, folder, drive):
    out.file(f"{folder}/hwmon9/temp1_alarm", drive.too_hot, "{:d}".format)
    out.file(f"{folder}/hwmon9/temp1_input", drive.temperature_c, lambda c: c * 1000 - 150)
    log = b""
    if not isinstance(drive.critical_warning, Missing):
        bits, kelvin = drive.critical_warning | 2 * drive.too_hot, drive.temperature_c + 273
        log = struct.pack("<BHBBB", bits, kelvin, drive.spare_percent, 10, drive.used_percent)
        log = log.ljust(160, b"\0") + drive.media_errors.to_bytes(16, "little")
        log = log.ljust(512, b"\0")
    out.file(f"dev/{drive.name}", log, bytes)
    block_device(out, f"{folder}/{drive.name}n1")


def block_device(out, folder):
    (out.root / folder).mkdir(parents=True, exist_ok=True)
    out.link(f"sys/class/block/{os.path.basename(folder)}", folder)
    return folder


def write_mounts(out, node, folders):
    """`folders` are those of the PCI functions."""
    mounts = {mount.mount: mount for mount in node.mounts}
    lines = []
    for disk in node.disks:
        options = (
            "ro" if disk.read_only else "rw",
            *getattr(mounts.get(disk.mount), "options", ()),
        )
        lines.append(("259:2", disk.mount, disk.filesystem, disk.device, options))
    routes = ["Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"]
    for n, mount in enumerate(node.mounts):
        number = "259:2" if mount.mount == "/" else f"9:{n}"
        if mount.is_network:
            number = write_server(out, mount)
            routes += write_route(out, mount, f"ib{n}", folders)
        elif place := write_stack(out, mount, n):
            out.link(f"sys/dev/block/{number}", place)
        if all(disk.mount != mount.mount for disk in node.disks):
            lines.append(
                (number, mount.mount, mount.filesystem, mount.device, ("rw", *mount.options))
            )
    table = (
        f"{n + 20} 1 {number} / {escaped(mount)} rw,relatime shared:1 - {kind} {escaped(device)} "
        + ",".join(options)
        for n, (number, mount, kind, device, options) in enumerate(lines)
    )
    out.file("proc/1/mountinfo", "\n".join(table))
    out.file("proc/1/net/route", "\n".join(routes))


def escaped(path):
    return path.replace(" ", "\\040")


def write_stack(out, mount, n):
    """Returns the place of the topmost block device."""
    links = (out.root / f"sys/class/block/{drive}n1" for drive in value_or(mount.drives, ()))
    below = [os.path.relpath(link.resolve(), out.root.resolve()) for link in links if link.exists()]
    if mount.drives == ():
        below = [block_device(out, f"sys/devices/platform/host0/block/sd{chr(97 + n)}")]
    for layer in reversed(mount.layers):
        name = f"dm-{n}" if layer == DEVICE_MAPPER else f"md{n}"
        folder = block_device(out, f"sys/devices/virtual/block/{name}")
        if layer != DEVICE_MAPPER:
            out.file(f"{folder}/md/level", layer)
        for member in below:
            out.link(f"{folder}/slaves/{os.path.basename(member)}", member)
        below = [folder]
    return below[0] if below else None


def write_server(out, mount):
    """Returns the folder's device number, which shows that it is the mount itself."""
    folder = mount.mount.lstrip("/")
    state = getattr(errno, mount.error) if mount.error else 0 if mount.answers is True else -1
    out.file(f"{folder}/.server", errno.EACCES if isinstance(mount.answers, Missing) else state)
    if not isinstance(mount.lost_targets, Missing):
        name, states = mount.device.rpartition("/")[2], dict(map(str.split, mount.lost_targets))
        for target in LUSTRE_TARGETS:
            kind, server = ("mdc", "mds") if target.startswith("MDT") else ("osc", "ost")
            client = f"proc/fs/lustre/{kind}/{name}-{target}-{kind}-ffff9a3c41b2e800"
            state = states.get(target, "FULL")
            out.file(f"{client}/{server}_server_uuid", f"{name}-{target}_UUID\t{state}")
    number = (out.root / folder).stat().st_dev
    return f"{os.major(number)}:{os.minor(number)}"


def write_route(out, mount, interface, folders):
    server = re.match(r"[0-9.]{7,}", mount.device)
    if not (server and mount.adapters and mount.adapters[0] in folders):
        return []
    (out.root / (folder := f"{folders[mount.adapters[0]]}/net/{interface}")).mkdir(parents=True)
    out.link(f"sys/class/net/{interface}", folder)
    to = bytes(map(int, reversed(server[0].split(".")))).hex().upper()
    return [f"{interface}\t{to}\t00000000\t0005\t0\t0\t0\tFFFFFFFF\t0\t0\t0"]


def write_gds(out, gds):
    if gds.nvidia_fs:
        out.file("proc/driver/nvidia-fs/modules", "\n".join(f"{m}: (null)" for m in gds.hooked))
        mapped = f"Mmap\t\t\t\t: n={gds.buffers_mapped} ok={gds.buffers_mapped} err=0 munmap=0"
        out.file("proc/driver/nvidia-fs/stats", f"GDS Version: 1.14.0.30\n{mapped}")
    out.file("sys/module/nvme_core/parameters/multipath", gds.nvme_multipath, "NY".__getitem__)
    out.file(
        "proc/driver/nvidia/params",
        gds.static_bar1,
        lambda on: f'RegistryDwords: "{"RMForceStaticBar1=1;RmForceDisableIomapWC=1;" * on}"',
    )
    config = gds.config
    if isinstance(config, Missing):
        out.file("etc/cufile.json", '{\n  "properties": {\n    "allow_compat_mode" true')
    elif gds.nvidia_fs or config != CuFile():
        properties = {
            "allow_compat_mode": config.allow_compat_mode,
            "force_compat_mode": config.force_compat_mode,
            "use_pci_p2pdma": config.p2pdma,
            "rdma_dev_addr_list": ["192.0.2.1"] * bool(config.has_rdma_addresses),
        }
        denylist = {key: [e for k, e in config.denied if k == key] for key, _ in config.denied}
        text = json.dumps({"properties": properties, "denylist": denylist}, indent=4)
        out.file("etc/cufile.json", text.replace("{", '{\n    // "force_compat_mode": true', 1))
