"""A drill's readings as plain text, with no judgement of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from nodevet.model.gpu import Fabric, FarEnd, Gpu
from nodevet.model.pci import Role
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.report.page import Page, name_range
from nodevet.sim.healthy import UPTIME_S, healthy_node
from nodevet.sim.live import LiveNode
from nodevet.sim.scenario import Scenario
from nodevet.tui.drills_storage import write_storage
from nodevet.tui.drills_tables import shown, write_table

_SPAN_S = 10  # Traffic is measured, and errors are watched, over this long.
_BOOT_LINES = 2


def write_evidence(page: Page, node: LiveNode, at_s: float) -> None:
    now, earlier = node.snapshot(at_s), node.snapshot(at_s - _SPAN_S)
    gpus = value_or(now.gpus, ())
    before = {gpu.pci: gpu for gpu in value_or(earlier.gpus, ())}
    heads: Sequence[str]
    heads = ("GPU", "PCI", "busy", "temp", "power", "job", "ECC corr", "uncorr", "remapped")
    jobs = {each.gpu: each.slurm_job for each in node.workloads(now)}
    write_table(page, "GPUs", heads, [_gpu_row(gpu, jobs.get(str(gpu.uuid), "-")) for gpu in gpus])
    if _has_storage(node.scenario):
        write_storage(page, now)
    heads = ("GPU", "up", "link down", "slowest", "sending", "fabric")
    rows = [_link_row(gpu, before.get(gpu.pci, gpu)) for gpu in gpus if gpu.nvlinks != ()]
    write_table(page, "NVLinks", heads, rows)
    errors = [line for gpu in gpus for line in _errors(gpu, before.get(gpu.pci, gpu))]
    for line in errors or ["no link has counted an error"] * bool(rows):
        page.line(line, "  ", "    ")
    _write_far_ends(page, now, healthy_node(node.scenario.node))
    _write_ports(page, now)
    page.gap()
    page.line("", "Kernel log (seconds since the drill began)", style="heading")
    lines = node.log(at_s)[_BOOT_LINES:]
    for text, group in groupby(lines, key=lambda line: line.text):
        first, *repeats = group
        times = f" [{len(repeats) + 1} times]" if repeats else ""
        page.line(text + times, f"  {first.uptime_s - UPTIME_S:+6.0f}  ")
    if not lines:
        page.line("nothing since the driver loaded", "  ")


def _has_storage(scenario: Scenario) -> bool:
    """More than a system disk that nothing happens to."""
    spec = scenario.node
    changed = any(each.part.startswith(("nvme", "mount", "gds")) for each in scenario.changes)
    return bool(spec.data_drives or spec.shares or spec.gds or changed)


def _gpu_row(gpu: Gpu, job: str) -> list[str]:
    rows = (gpu.rows_remapped_correctable, gpu.rows_remapped_uncorrectable)
    remapped = shown(rows[0], lambda count: str(count + value_or(rows[1], 0)))
    flags = {"pending": gpu.remap_pending, "failed": gpu.remap_failed}
    return [
        str(gpu.index),
        shown(gpu.pci),
        shown(gpu.utilization_percent, "{}%".format),
        shown(gpu.temperature_c, "{} C".format),
        shown(gpu.power_w, "{:.0f} W".format),
        job,
        shown(gpu.ecc_corrected),
        shown(gpu.ecc_uncorrected),
        ", ".join([remapped, *(name for name, raised in flags.items() if raised is True)]),
    ]


def _link_row(gpu: Gpu, before: Gpu) -> list[str]:
    if isinstance(gpu.nvlinks, Missing):
        return [str(gpu.index), *[shown(gpu.nvlinks)] * 5]
    old = {link.index: link for link in value_or(before.nvlinks, ())}
    up = [(link, old.get(link.index, link)) for link in gpu.nvlinks if link.is_up]
    speeds = [value_or(link.speed_mbps, 0) for link, _ in up]
    sent = sum(value_or(link.sent_bytes, 0) - value_or(was.sent_bytes, 0) for link, was in up)
    return [
        str(gpu.index),
        str(len(up)),
        ",".join(str(link.index) for link in gpu.nvlinks if not link.is_up) or "-",
        f"{min(speeds) / 1000:.1f} GB/s" if speeds else "-",
        f"{sent / _SPAN_S / 1e9:.0f} GB/s",
        gpu.fabric.state.value if isinstance(gpu.fabric, Fabric) else shown(gpu.fabric),
    ]


def _errors(gpu: Gpu, before: Gpu) -> Iterator[str]:
    earlier = {link.index: dict(value_or(link.errors, ())) for link in value_or(before.nvlinks, ())}
    for link in value_or(gpu.nvlinks, ()):
        old = earlier.get(link.index, {})
        counts = [
            f"{name} {count} (+{count - old.get(name, count)})"
            for name, count in value_or(link.errors, ())
            if count
        ]
        if counts:
            yield f"{gpu.label} link {link.index} errors (rise in {_SPAN_S} s): {', '.join(counts)}"


def _up_to(gpus: Iterable[Gpu], end: FarEnd) -> Counter[object]:
    links = (link for gpu in gpus for link in value_or(gpu.nvlinks, ()))
    return Counter(link.far_pci for link in links if link.is_up and link.far_end is end)


def _write_far_ends(page: Page, node: Snapshot, healthy: Snapshot) -> None:
    gpus = value_or(node.gpus, ())
    if _up_to(gpus, FarEnd.GPU):
        rows = [
            [gpu.label, *(str(_up_to([gpu], FarEnd.GPU)[peer.pci] or "-") for peer in gpus)]
            for gpu in gpus
        ]
        write_table(page, "Links up between GPUs", ["", *(gpu.label for gpu in gpus)], rows)
    switches = [each.address for each in value_or(node.pci, ()) if each.role is Role.NVSWITCH]
    linked, wired = (_up_to(value_or(each.gpus, ()), FarEnd.SWITCH) for each in (node, healthy))
    rows = [[switch, f"{linked[switch]} of {wired[switch]}"] for switch in switches]
    write_table(page, "NVSwitches", ("PCI", "links up"), rows)
    if switches:
        running = shown(node.host.fabric_manager_running, lambda on: "yes" if on else "no")
        page.line(f"nv-fabricmanager running: {running}", "  ")


def _write_ports(page: Page, node: Snapshot) -> None:
    alike: dict[tuple[str, ...], list[str]] = {}
    for nic in value_or(node.nics, ()):
        for port in nic.ports:
            counts = (f"{name} {count}" for name, count in value_or(port.errors, ()) if count)
            readings = (
                shown(port.state, lambda state: str(state.value)),
                shown(port.rate_gbps, "{:g} Gb/s".format),
                ", ".join(counts) or "0",
            )
            alike.setdefault(readings, []).append(nic.port_label(port))
    rows = [(name_range(names, 16), *readings) for readings, names in alike.items()]
    write_table(page, "Network ports", ("port", "state", "rate", "errors"), rows)
