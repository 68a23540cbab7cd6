"""Reads one GPU. Field values are batched, and single calls only stand in for those that fail."""

import ctypes
import time
from collections.abc import Iterator
from typing import Any

import pynvml as nv
from msgspec.structs import replace

from nodevet.agent.collectors.nvml import fabric, links, memory
from nodevet.agent.collectors.nvml.gate import PASSING_CODES, Device, FieldKey, call, then
from nodevet.agent.collectors.tasks import entering
from nodevet.model.gpu import ClockReason, Gpu, GpuProcess
from nodevet.model.pci import pci_address
from nodevet.model.reading import Missing, Reading, Why, is_missing, value_or

_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
FIELDS: tuple[FieldKey, ...] = (
    nv.NVML_FI_DEV_MEMORY_TEMP,
    nv.NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
    nv.NVML_FI_DEV_POWER_CURRENT_LIMIT,
    nv.NVML_FI_DEV_POWER_DEFAULT_LIMIT,
    nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER,
    nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    *memory.FIELDS,
    *links.FIELDS,
)
_SLOWDOWN_REREADS = 2
_SLOWDOWN_PAUSE_S = 0.1
_MOST_IDLE_BYTES = 1 << 30


def read_gpu(index: int) -> Iterator[Gpu]:
    """Yields after each stage, so that a hang loses only what comes later."""
    gpu = Gpu(source="NVML", index=index)
    handle = call("nvmlDeviceGetHandleByIndex", index)
    if isinstance(handle, Missing):
        yield replace(gpu, trouble=_without_handle(handle))
        return
    device = Device(handle)
    pci = device.get("PciInfo")
    gpu = replace(
        gpu, pci=then(pci, _bus_address), device_id=then(pci, lambda p: int(p.pciDeviceId) >> 16)
    )
    yield gpu
    yield (gpu := _with_identity(device, gpu))
    gpu = with_activity(device, gpu)
    if trouble := [reason for reason in (device.lost, core_failure(gpu)) if reason is not None]:
        yield replace(gpu, trouble=trouble[0])
        return
    yield gpu
    fields = device.fields(FIELDS)
    gpu = memory.with_memory_health(device, with_limits(device, gpu, fields), fields)
    yield gpu
    gpu = fabric.once_registered(device, links.with_links(device, gpu, fields))
    gpu = with_processes(device, gpu)
    yield gpu
    yield replace(gpu, inforom_valid=_inforom_valid(device), trouble=device.lost)


def _without_handle(error: Missing) -> Missing:
    if error.why is Why.DENIED:
        return Missing(Why.DENIED, "the GPU is withheld from us", "run as root, outside any job")
    if error.why is Why.UNSUPPORTED:  # That must not read as a GPU with no ECC and no NVLink.
        return Missing(Why.ABSENT, "NVML gives no handle for the GPU", "check again")
    return replace(error, why=Why.LOST) if error.why is Why.FAILED else error


def _bus_address(info: Any) -> Reading[str]:
    return pci_address(info.busId) or Missing(Why.FAILED, "NVML gives no PCI address")


def core_failure(gpu: Gpu) -> Missing | None:
    """A dead GPU often answers "unknown error" rather than "lost". One such reading is not that."""
    core = (gpu.temperature_c, gpu.power_w, gpu.memory_total_bytes, gpu.utilization_percent)
    failed = [r for r in core if isinstance(r, Missing) and r.why is Why.FAILED]
    if len(failed) >= 2 or (failed and all(isinstance(reading, Missing) for reading in core)):
        return replace(failed[0], why=Why.LOST)
    if all(is_missing(reading, Why.DENIED) for reading in core):
        return Missing(Why.DENIED, "the GPU is withheld from us", "run as root, outside any job")
    unread = [reading for reading in core if isinstance(reading, Missing)]
    if len(unread) == len(core):
        return next((reading for reading in unread if reading.code in PASSING_CODES), None)
    return None


def _with_identity(device: Device, gpu: Gpu) -> Gpu:
    return replace(
        gpu,
        uuid=device.get("UUID"),
        name=device.get("Name"),
        serial=device.get("Serial"),
        part_number=device.get("BoardPartNumber"),
        module_id=device.get("ModuleId", ctypes.c_uint()),  # pynvml's default is shared by threads.
        minor=device.get("MinorNumber"),
        vbios=device.get("VbiosVersion"),
        architecture=then(
            device.get("Architecture"), lambda n: _ARCHITECTURES.get(n, f"number {n}")
        ),
    )


def with_activity(device: Device, gpu: Gpu) -> Gpu:
    usage = _memory_usage(device)
    sensor = nv.NVML_TEMPERATURE_GPU
    busy = then(device.get("UtilizationRates"), lambda rates: int(rates.gpu))
    return replace(
        gpu,
        utilization_percent=busy,
        # Straight after utilisation, because a link's speed means something only under load.
        pcie_generation=device.get("CurrPcieLinkGeneration"),
        pcie_width=device.get("CurrPcieLinkWidth"),
        temperature_c=device.either(device.get("TemperatureV", sensor), "Temperature", sensor),
        power_w=then(device.get("PowerUsage"), _watts),
        memory_total_bytes=then(usage, lambda info: int(info.total)),
        memory_used_bytes=then(usage, lambda info: int(info.used)),
        sm_clock_mhz=device.get("ClockInfo", nv.NVML_CLOCK_SM),
        memory_clock_mhz=device.get("ClockInfo", nv.NVML_CLOCK_MEM),
        clock_reasons=_steady_clock_reasons(device),
        fan_percent=device.get("FanSpeed"),
    )


def _memory_usage(device: Device) -> Any:
    # Only the second version leaves the driver's own reserve out of "used".
    return device.either(device.get("MemoryInfo", nv.nvmlMemory_v2), "MemoryInfo")


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _steady_clock_reasons(device: Device) -> Reading[int]:
    """Hardware slowdown blips when the clocks change, so it counts only if it holds."""

    def read() -> Reading[int]:
        newer = device.get("CurrentClocksEventReasons")
        mask: Reading[int] = device.either(newer, "CurrentClocksThrottleReasons")
        return mask

    reasons = read()
    causes = ClockReason.HW_SLOWDOWN | ClockReason.HW_THERMAL | ClockReason.POWER_BRAKE
    for _ in range(_SLOWDOWN_REREADS):
        if value_or(reasons, 0) & causes != ClockReason.HW_SLOWDOWN:
            break
        entering("")
        time.sleep(_SLOWDOWN_PAUSE_S)
        reasons = read()
    return reasons


def with_limits(device: Device, gpu: Gpu, fields: dict[FieldKey, Reading[int]]) -> Gpu:
    def threshold(kind: int) -> Reading[int]:
        return then(device.get("TemperatureThreshold", kind), _sensor)

    def power_limit(field: int, older_call: str) -> Reading[float]:
        return then(device.either(fields[field], older_call), _watts)

    return replace(
        gpu,
        max_operating_c=threshold(nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX),
        slowdown_c=threshold(nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        shutdown_c=threshold(nv.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN),
        memory_max_c=threshold(nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
        thermal_margin_c=device.get("MarginTemperature"),
        slowdown_margin_c=then(fields[nv.NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT], _signed),
        memory_temperature_c=then(fields[nv.NVML_FI_DEV_MEMORY_TEMP], _sensor),
        power_limit_w=power_limit(nv.NVML_FI_DEV_POWER_CURRENT_LIMIT, "EnforcedPowerLimit"),
        default_power_limit_w=power_limit(
            nv.NVML_FI_DEV_POWER_DEFAULT_LIMIT, "PowerManagementDefaultLimit"
        ),
        max_sm_clock_mhz=device.get("MaxClockInfo", nv.NVML_CLOCK_SM),
        bar1_bytes=then(device.get("BAR1MemoryInfo"), lambda info: int(info.bar1Total)),
        pcie_max_generation=device.get("MaxPcieLinkGeneration"),
        pcie_own_generation=device.get("GpuMaxPcieLinkGeneration"),
        pcie_max_width=device.get("MaxPcieLinkWidth"),
        pcie_replays=device.either(fields[nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER], "PcieReplayCounter"),
        mig_enabled=then(device.get("MigMode"), lambda modes: bool(modes[0])),
        persistence=then(device.get("PersistenceMode"), bool),
        recovery_action=fields[nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION],
    )


def _sensor(degrees: int) -> Reading[int]:
    """Boards without the sensor can answer 0, and newer ones an offset where a limit once was."""
    return degrees if 0 < degrees < 200 else Missing(Why.UNSUPPORTED, "the GPU does not report it")


def _signed(value: int) -> int:
    """Whichever type the driver gives the field."""
    return ctypes.c_int32(value).value


def with_processes(device: Device, gpu: Gpu) -> Gpu:
    processes, used = read_processes(device), gpu.memory_used_bytes
    if processes == () and value_or(used, 0) > _MOST_IDLE_BYTES:  # A job may have just ended.
        used = then(_memory_usage(device), lambda info: int(info.used))
    return replace(gpu, processes=processes, memory_used_bytes=used)


def read_processes(device: Device) -> Reading[tuple[GpuProcess, ...]]:
    found: dict[int, GpuProcess] = {}
    for kind in ("Compute", "Graphics"):
        name = f"{kind}RunningProcesses"
        listed = device.get(f"{name}_v3")
        if isinstance(listed, Missing) and listed.code == nv.NVML_ERROR_INSUFFICIENT_SIZE:
            listed = device.get(f"{name}_v3")  # The list grew between pynvml's two calls.
        listed = device.either(listed, f"{name}_v2")
        if isinstance(listed, Missing):
            if kind == "Graphics" and listed.why in (Why.UNSUPPORTED, Why.ABSENT):
                continue
            return listed
        for entry in listed:
            used = entry.usedGpuMemory
            unknown = Missing(Why.UNSUPPORTED, "the GPU does not report it")
            found[entry.pid] = GpuProcess(
                pid=entry.pid, memory_bytes=unknown if used is None else used
            )
    return tuple(found.values())


def _inforom_valid(device: Device) -> Reading[bool]:
    # Validation reads flash, so it goes last, and is spared once any call has reported the damage.
    if nv.NVML_ERROR_CORRUPTED_INFOROM not in device.error_codes:
        result = device.call("nvmlDeviceValidateInforom")
        if nv.NVML_ERROR_CORRUPTED_INFOROM not in device.error_codes:
            return result if isinstance(result, Missing) else True
    return False
