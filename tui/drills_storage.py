"""A drill's readings of drives, mounts and GPUDirect Storage, with no judgement of them."""

from nodevet.model.host import NvmeController
from nodevet.model.pci import PciDevice
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.model.storage import CuFile, Gds, Mount
from nodevet.report.page import Page, name_range
from nodevet.topology.graph import Graph, Part, PathClass
from nodevet.tui.drills_tables import shown, write_table


def write_storage(page: Page, node: Snapshot) -> None:
    mounts, graph = value_or(node.mounts, ()), Graph(node)
    rows = [_mount_row(mount, graph) for mount in mounts]
    write_table(page, "Filesystems", ("mount", "type", "options", "on", "statfs"), rows)
    for mount in (mount for mount in mounts if mount.filesystem == "lustre"):
        lost = shown(mount.lost_targets, lambda lost: ", ".join(lost) or "none")
        page.line(f"{mount.mount}: targets that are not connected: {lost}", "  ", "    ")
    waits = (node.host.io_stall_percent, node.host.io_stall_5m_percent)
    minute, five = (shown(share, "{:.0f}%".format) for share in waits)
    page.line(f"tasks waited for I/O for {minute} of the last minute, {five} of five", "  ", "    ")
    rows = [_drive_row(drive, graph) for drive in value_or(node.nvme, ())]
    heads = ("drive", "link", "temp", "warning", "spare", "worn", "media errors")
    write_table(page, "NVMe drives", heads, rows)
    gds = value_or(node.gds, Gds())
    if gds.nvidia_fs is True or value_or(gds.config, CuFile()) != CuFile():
        _write_gds(page, gds, graph)


def _mount_row(mount: Mount, graph: Graph) -> list[str]:
    adapters = [part.label for part in map(graph.part_at, mount.adapters) if part]
    beneath = " ".join([*mount.layers, name_range([*value_or(mount.drives, ()), *adapters])])
    answer = mount.error or shown(mount.answers, lambda well: "answers" if well else "no answer")
    options = ",".join(mount.options) or "-"
    return [mount.mount, mount.filesystem, options, beneath, answer if mount.is_network else "-"]


def _drive_row(drive: NvmeController, graph: Graph) -> list[str]:
    link = graph.link_of(value_or(drive.pci, ""))
    return [
        drive.name,
        f"Gen{link.generation} x{link.width}" if link else "-",
        shown(drive.temperature_c, "{} C".format),
        shown(drive.critical_warning, "{:#04x}".format),
        shown(drive.spare_percent, "{}%".format),
        shown(drive.used_percent, "{}%".format),
        shown(drive.media_errors),
    ]


def _write_gds(page: Page, gds: Gds, graph: Graph) -> None:
    page.gap()
    page.line("", "GPUDirect Storage", style="heading")
    page.line(shown(gds.nvidia_fs, lambda on: "yes" if on else "no"), "  nvidia_fs loaded: ")
    page.line(shown(gds.hooked, ", ".join) or "none", "  drivers registered with it: ")
    config = gds.config
    if isinstance(config, Missing):
        page.line(config.detail, "  ")
    else:
        switches = {
            "allow_compat_mode": config.allow_compat_mode,
            "force_compat_mode": config.force_compat_mode,
            "use_pci_p2pdma": config.p2pdma,
        }
        words = [f"{name}={str(on).lower()}" for name, on in switches.items()]
        words += (f"denylist.{key}={entry}" for key, entry in config.denied)
        page.line(", ".join(words), "  cufile.json: ", "    ")
    rows = [_port_row(drive, graph) for drive in graph.drives]
    heads = ("drive", "port", "ACS redirect", "IOMMU", "on its switch")
    write_table(page, "PCIe ports above the drives", heads, rows)


def _port_row(drive: Part, graph: Graph) -> list[str]:
    device = graph.pci.devices.get(drive.pci or "", PciDevice(address=""))
    port = graph.pci.devices.get(device.parent or "", PciDevice(address="-"))
    near = [gpu.label for gpu in graph.gpus if graph.path(gpu, drive) is PathClass.PIX]
    redirect = shown(port.acs_redirect, lambda on: "on" if on else "off")
    return [drive.label, port.address, redirect, shown(device.iommu), name_range(near) or "-"]
