"""The numbers that are recorded over time: their names, their units and where each comes from."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from nodevet.model.chassis import sensor_readings
from nodevet.model.gpu import Gpu
from nodevet.model.rdma import Nic, Port, PortState
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot

HOST = "host"


class Metric(NamedTuple):
    kind: Literal["gauge", "counter"]
    unit: str
    meaning: str
    trend: bool = False  # Rules over time read it, so a History must hold it.


class Series(NamedTuple):
    metric: str
    device: str  # A GPU's UUID, or a port's adapter GUID and number: these outlive renumbering.
    part: str = ""  # A link's number, a counter's name, both as "3:crc", or a sensor's name.


_GPU_FIELDS = {
    "temperature_c": Metric("gauge", "C", "Core temperature", trend=True),
    "memory_temperature_c": Metric("gauge", "C", "Memory temperature"),
    "power_w": Metric("gauge", "W", "Power drawn", trend=True),
    "power_limit_w": Metric("gauge", "W", "Enforced power limit"),
    "sm_clock_mhz": Metric("gauge", "MHz", "SM clock", trend=True),
    "memory_clock_mhz": Metric("gauge", "MHz", "Memory clock"),
    "utilization_percent": Metric("gauge", "%", "Share of time that a kernel ran", trend=True),
    "memory_used_bytes": Metric("gauge", "B", "Memory in use", trend=True),
    "memory_total_bytes": Metric("gauge", "B", "Memory fitted"),
    "fan_percent": Metric("gauge", "%", "Fan speed asked for"),
    "pcie_generation": Metric("gauge", "", "PCIe generation"),
    "pcie_width": Metric("gauge", "lanes", "PCIe width"),
    "pcie_replays": Metric("counter", "", "PCIe packets resent", trend=True),
    "ecc_corrected": Metric("counter", "", "Corrected ECC errors since reset", trend=True),
    "ecc_uncorrected": Metric("counter", "", "Uncorrected ECC errors since reset"),
    "rows_remapped_correctable": Metric("counter", "", "Rows remapped after corrected errors"),
    "rows_remapped_uncorrectable": Metric("counter", "", "Rows remapped after uncorrected errors"),
    "remap_pending": Metric("gauge", "", "1 while a row waits to be remapped"),
    "remap_failed": Metric("gauge", "", "1 once a row could not be remapped"),
}
_SLOWDOWN_BITS = {"power-cap": 0x4, "hardware": 0x8, "thermal": 0x60, "power-brake": 0x80}

METRICS = {
    **{f"gpu.{name}": metric for name, metric in _GPU_FIELDS.items()},
    "gpu.slowdown": Metric("gauge", "", "1 while this reason holds the clocks down", trend=True),
    "nvlink.up": Metric("gauge", "", "1 while the link is up or asleep", trend=True),
    "nvlink.errors": Metric("counter", "", "Errors on the link, by kind", trend=True),
    "nvlink.sent_bytes": Metric("counter", "B", "Data sent over the link", trend=True),
    "nvlink.received_bytes": Metric("counter", "B", "Data received over the link"),
    "ib.active": Metric("gauge", "", "1 while the port is active", trend=True),
    "ib.rate_gbps": Metric("gauge", "Gb/s", "The active port's rate"),
    "ib.errors": Metric("counter", "", "Errors on the port, by kind", trend=True),
    "ib.sent_bytes": Metric("counter", "B", "Data sent from the port", trend=True),
    "ib.received_bytes": Metric("counter", "B", "Data received at the port"),
    "ib.transmit_wait": Metric("counter", "ticks", "Time spent waiting for credit", trend=True),
    "host.memory_available_bytes": Metric("gauge", "B", "Host memory available"),
    "host.memory_corrected": Metric("counter", "", "Corrected errors in host memory"),
    "host.io_stall_percent": Metric("gauge", "%", "Share of time with I/O waiting", trend=True),
    "host.iowait_s": Metric("counter", "s", "CPU time spent idle with I/O waiting", trend=True),
    "chassis.fan_rpm": Metric("gauge", "rpm", "Fan speed"),
    "chassis.temperature_c": Metric("gauge", "C", "Inlet temperature"),
}


def gpu_key(gpu: Gpu) -> str:
    return value_or(gpu.uuid, None) or value_or(gpu.pci, None) or gpu.label


def port_key(nic: Nic, port: Port) -> str:
    return f"{value_or(nic.guid, None) or value_or(nic.pci, None) or nic.name}/{port.number}"


def device_labels(snapshot: Snapshot) -> dict[str, str]:
    """What an operator calls each series' device today."""
    gpus = {gpu_key(gpu): gpu.label for gpu in value_or(snapshot.gpus, ())}
    nics = value_or(snapshot.nics, ())
    return {HOST: HOST, **gpus, **{port_key(n, p): n.port_label(p) for n in nics for p in n.ports}}


def samples_of(snapshot: Snapshot) -> dict[Series, float]:
    """A reading that is missing has no sample."""
    found = ((series, value) for series, value in _readings(snapshot))
    return {series: value + 0 for series, value in found if isinstance(value, int | float)}


def _readings(snapshot: Snapshot) -> Iterator[tuple[Series, object]]:
    for gpu in value_or(snapshot.gpus, ()):
        yield from gpu_readings(gpu)
    for nic in value_or(snapshot.nics, ()):
        for port in nic.ports:
            yield from port_readings(nic, port)
    yield Series("host.memory_available_bytes", HOST), snapshot.host.memory_available_bytes
    yield Series("host.io_stall_percent", HOST), snapshot.host.io_stall_percent
    yield Series("host.iowait_s", HOST), snapshot.host.iowait_s
    for controller in value_or(snapshot.memory_controllers, ()):
        yield Series("host.memory_corrected", HOST, controller.name), controller.corrected
    if not isinstance(snapshot.chassis, Missing):
        for metric, sensor, reading in sensor_readings(snapshot.chassis):
            yield Series(metric, HOST, sensor), reading


def gpu_readings(gpu: Gpu) -> Iterator[tuple[Series, object]]:
    key = gpu_key(gpu)
    for name in _GPU_FIELDS:
        yield Series(f"gpu.{name}", key), getattr(gpu, name)
    if not isinstance(gpu.clock_reasons, Missing):
        for reason, bits in _SLOWDOWN_BITS.items():
            yield Series("gpu.slowdown", key, reason), bool(gpu.clock_reasons & bits)
    for link in value_or(gpu.nvlinks, ()):
        number = str(link.index)
        if not isinstance(link.state, Missing):
            yield Series("nvlink.up", key, number), link.is_up
        yield Series("nvlink.sent_bytes", key, number), link.sent_bytes
        yield Series("nvlink.received_bytes", key, number), link.received_bytes
        for name, count in value_or(link.errors, ()):
            yield Series("nvlink.errors", key, f"{number}:{name}"), count


def port_readings(nic: Nic, port: Port) -> Iterator[tuple[Series, object]]:
    key = port_key(nic, port)
    if not isinstance(port.state, Missing):
        yield Series("ib.active", key), port.state is PortState.ACTIVE
    if port.state is PortState.ACTIVE:
        yield Series("ib.rate_gbps", key), port.rate_gbps
    yield Series("ib.sent_bytes", key), port.sent_bytes
    yield Series("ib.received_bytes", key), port.received_bytes
    yield Series("ib.transmit_wait", key), port.transmit_wait
    for name, count in value_or(port.errors, ()):
        yield Series("ib.errors", key, name), count
