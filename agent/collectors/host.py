"""Reads the machine's identity, kernel, CPUs and memory."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.agent.collectors.processes import (
    are_running,
    psutil_for,
    sees_all_processes,
)
from nodevet.agent.collectors.tree import DirectoryTree, Tree, unexpected
from nodevet.agent.collectors.visibility import in_container, sees_all_gpus
from nodevet.model.host import Host
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

_DMI = "sys/class/dmi/id"
_HYPERVISORS = re.compile("QEMU|KVM|VMware|Virtual Machine|Xen|OpenStack|Google Compute|Hypervisor")
_NO_PRESSURE = Missing(
    Why.ABSENT, "there is no /proc/pressure/io", "boot with psi=1, or run nodevet agent"
)
_IOWAIT_SLIP_S = 3
_most_waited: dict[str, float] = {}  # By root.


class Boot(NamedTuple):
    hostname: str | None
    boot_id: str | None


def read_boot(tree: Tree) -> Iterator[Boot]:
    names = (tree.text(path) for path in ("proc/sys/kernel/hostname", "etc/hostname"))
    if isinstance(tree, DirectoryTree) and not tree.is_this_machine and tree.exists("proc/1/ns"):
        # A mounted /proc answers with the name of the container that reads it.
        names = (tree.text(path) for path in ("etc/hostname", "proc/sys/kernel/hostname"))
    hostname = next((name for name in names if value_or(name, "")), UNTOLD)
    yield Boot(
        value_or(hostname, None), value_or(tree.text("proc/sys/kernel/random/boot_id"), None)
    )


def read_host(tree: Tree) -> Iterator[Host]:
    host = Host(
        source="procfs",
        vendor=tree.text(f"{_DMI}/sys_vendor"),
        product=tree.text(f"{_DMI}/product_name"),
        serial=tree.text(f"{_DMI}/product_serial"),
        bios=tree.text(f"{_DMI}/bios_version"),
        kernel=tree.text("proc/sys/kernel/osrelease"),
        uptime_s=uptime_s(tree),
        modules=_modules(tree),
        nvidia_module_version=tree.text("sys/module/nvidia/version"),
        memlock_bytes=_memlock(tree),
        in_container=in_container(tree),
        sees_all_gpus=sees_all_gpus(tree),
    )
    host = _with_io_pressure(tree, replace(host, virtual=_is_virtual(tree, host)))
    yield host
    if isinstance(tree, DirectoryTree):
        host = _with_resources(tree, host)
    fabric_manager, imex = are_running(tree, "nv-fabricmanager", "nvidia-imex")
    banner = tree.text("proc/driver/nvidia/version")
    yield replace(
        host,
        open_kernel_module=banner if isinstance(banner, Missing) else "Open Kernel" in banner,
        imex_running=imex,
        sees_all_processes=sees_all_processes(tree),
        fabric_manager_running=fabric_manager,
    )


def uptime_s(tree: Tree) -> Reading[float]:
    text = tree.text("proc/uptime")
    if isinstance(text, Missing):
        return text
    match = re.match(r"[0-9]{1,12}(\.[0-9]+)?", text)
    return float(match[0]) if match else unexpected("proc/uptime", text)


def boot_time(tree: Tree) -> float | None:
    if match := re.search(r"^btime ([0-9]{1,11})$", value_or(tree.text("proc/stat"), ""), re.M):
        return float(match[1])
    uptime = uptime_s(tree)
    live = isinstance(tree, DirectoryTree) and not isinstance(uptime, Missing)
    return time.time() - value_or(uptime, 0) if live else None


def _memlock(tree: Tree) -> Reading[int]:
    limits = tree.text("proc/self/limits")
    if isinstance(limits, Missing):
        return limits
    match = re.search(r"^Max locked memory +\S+ +(unlimited|[0-9]{1,20})", limits, re.M)
    if not match:
        return unexpected("proc/self/limits", limits)
    return -1 if match[1] == "unlimited" else int(match[1])


def _modules(tree: Tree) -> Reading[tuple[str, ...]]:
    text = tree.text("proc/modules")
    if isinstance(text, str):
        return tuple(line.split()[0] for line in text.splitlines() if line.strip())
    names = tree.names("sys/module")
    return names if isinstance(names, Missing) else tuple(names)


def _is_virtual(tree: Tree, host: Host) -> Reading[bool]:
    cpu = value_or(tree.data("proc/cpuinfo", 8192), b"")  # The first CPU is enough.
    if flags := re.search(rb"^flags\s*:(.*)$", cpu, re.M):
        return b"hypervisor" in flags[1].split()
    if isinstance(host.product, Missing):
        return host.product
    if host.vendor == "Amazon EC2":
        return "metal" not in host.product
    return bool(_HYPERVISORS.search(f"{value_or(host.vendor, '')} {host.product}"))


def _with_io_pressure(tree: Tree, host: Host) -> Host:
    number = r"([0-9]{1,3}\.[0-9]+)"
    text = value_or(tree.text("proc/pressure/io"), "")
    if match := re.search(rf"^some .*avg60={number} avg300={number}", text, re.M):
        return replace(host, io_stall_percent=float(match[1]), io_stall_5m_percent=float(match[2]))
    return replace(host, io_stall_percent=_NO_PRESSURE, io_stall_5m_percent=_NO_PRESSURE)


def _with_resources(tree: DirectoryTree, host: Host) -> Host:
    psutil = psutil_for(tree)
    try:
        memory = psutil.virtual_memory()
        host = replace(
            host, memory_total_bytes=memory.total, memory_available_bytes=memory.available
        )
    except (OSError, LookupError, ValueError):
        reason = Missing(Why.ABSENT, "/proc/meminfo is absent or incomplete")
        host = replace(host, memory_total_bytes=reason, memory_available_bytes=reason)
    try:
        # cpu_count() would ask this machine's libc, whatever the root.
        times = psutil.cpu_times(percpu=True)
        waited = _steadied(tree, sum(cpu.iowait for cpu in times)) if times else UNTOLD
        return replace(host, cpus=len(times) or UNTOLD, iowait_s=waited)
    except (OSError, LookupError, ValueError, TypeError, AttributeError):
        return replace(host, cpus=Missing(Why.ABSENT, "/proc/stat is absent or incomplete"))


def _steadied(tree: DirectoryTree, waited_s: float) -> float:
    """The kernel's iowait can slip back, which in a counter would mean that it began again at 0."""
    if not 0 < _most_waited.get(tree.root, 0) - waited_s < _IOWAIT_SLIP_S:
        _most_waited[tree.root] = waited_s
    return round(_most_waited[tree.root], 2)
