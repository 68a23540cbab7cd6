"""Turns a simulated node into the table that nvml.c answers from."""

from nodevet.model.gpu import DriverState, FarEnd, LinkState
from nodevet.model.reading import Missing, Why, value_or
from tests.rig.library import constant

DRIVER = -1
RESERVED_BYTES = 512 << 20
ERRORS = {
    Why.UNSUPPORTED: "NOT_SUPPORTED",
    Why.ABSENT: "FUNCTION_NOT_FOUND",
    Why.DENIED: "NO_PERMISSION",
    Why.LOST: "GPU_IS_LOST",
    Why.FAILED: "UNKNOWN",
}
INIT_ERRORS = {
    DriverState.NOT_LOADED: "DRIVER_NOT_LOADED",
    DriverState.MISMATCH: "LIB_RM_VERSION_MISMATCH",
    DriverState.BROKEN: "UNKNOWN",
}
LINK_STATES = {
    LinkState.UP: "ACTIVE",
    LinkState.ASLEEP: "SLEEP",
    LinkState.DOWN: "INACTIVE",
    LinkState.BLOCKED: "ACTIVE_TRAFFIC_DISABLED",
}
FAR_ENDS = {FarEnd.GPU: "GPU", FarEnd.CPU: "IBMNPU", FarEnd.SWITCH: "SWITCH"}
COUNTER_CALLS = {
    "replay": "REPLAY",
    "recovery": "RECOVERY",
    "crc": "CRC_FLIT",
    "data-crc": "CRC_DATA",
}
COUNTER_FIELDS = {
    "Hopper": {"replay": "ERROR_DL_REPLAY", "recovery": "ERROR_DL_RECOVERY", "crc": "ERROR_DL_CRC"},
    "Blackwell": {
        "receive": "COUNT_RCV_ERRORS",
        "integrity": "COUNT_LOCAL_LINK_INTEGRITY_ERRORS",
        "recovery": "COUNT_LINK_RECOVERY_EVENTS",
        "symbol": "COUNT_SYMBOL_ERRORS",
    },
}
HEALTH_FLAGS = {
    "degraded bandwidth": "DEGRADED_BW",
    "route recovery in progress": "ROUTE_RECOVERY",
    "route unhealthy": "ROUTE_UNHEALTHY",
    "access timeout recovery": "ACCESS_TIMEOUT_RECOVERY",
}


def error(name):
    return constant(f"NVML_ERROR_{name}")


def spell(*values):
    for value in values:
        if isinstance(value, Missing):
            return f"!{value.code or error(ERRORS[value.why])}"
    return " ".join(value if isinstance(value, str) else str(int(value)) for value in values)


def scaled(reading, factor):
    return reading if isinstance(reading, Missing) else reading * factor


def pci_numbers(address, device_id=0):
    domain, bus, device = (int(part, 16) for part in address.partition(".")[0].split(":"))
    return domain, bus, device, device_id << 16 | 0x10DE


def nvml_table(world):
    node = world.snapshot
    major, minor = node.driver.cuda_version.split(".")
    table = {
        (DRIVER, "DriverVersion"): node.driver.version,
        (DRIVER, "NVMLVersion"): node.driver.library_version,
        (DRIVER, "CudaDriverVersion"): spell(int(major) * 1000 + int(minor) * 10),
        (DRIVER, "Count"): spell(len(node.gpus)),
    }
    if node.driver.state in INIT_ERRORS:
        table[DRIVER, "answer:nvmlInitWithFlags"] = spell(error(INIT_ERRORS[node.driver.state]))
    for gpu in node.gpus:
        for part in (calls, fields, links, fabric):
            table.update({(gpu.index, key): value for key, value in part(gpu)})
        if gpu.trouble is not None:
            table[gpu.index, "answer:*"] = spell(gpu.trouble)[1:]
    for fault in world.call_faults:
        index = next((gpu.index for gpu in node.gpus if gpu.pci == fault.pci), DRIVER)
        if fault.delay_ms:
            table[index, f"delay:{fault.call}"] = spell(fault.delay_ms)
        if fault.answer in ("block", "crash"):
            table[index, f"answer:{fault.call}"] = fault.answer
        elif fault.answer not in ("", "absent"):
            table[index, f"answer:{fault.call}"] = spell(error(fault.answer))
    return table


def calls(gpu):
    limit = "TemperatureThreshold:{}".format
    architecture = constant(f"NVML_DEVICE_ARCH_{gpu.architecture.upper()}")
    rows = (gpu.rows_remapped_correctable, gpu.rows_remapped_uncorrectable)
    processes = [gpu.processes]
    if not isinstance(gpu.processes, Missing):
        processes = [n for p in gpu.processes for n in (p.pid, value_or(p.memory_bytes, 1 << 30))]
    readings = {
        "PciInfo": pci_numbers(gpu.pci, gpu.device_id),
        "Name": gpu.name,
        "UUID": gpu.uuid,
        "Serial": gpu.serial,
        "BoardPartNumber": gpu.part_number,
        "VbiosVersion": gpu.vbios,
        "ModuleId": gpu.module_id,
        "MinorNumber": gpu.minor,
        "Architecture": architecture,
        f"Temperature:{constant('NVML_TEMPERATURE_GPU')}": gpu.temperature_c,
        limit(constant("NVML_TEMPERATURE_THRESHOLD_GPU_MAX")): gpu.max_operating_c,
        limit(constant("NVML_TEMPERATURE_THRESHOLD_SLOWDOWN")): gpu.slowdown_c,
        limit(constant("NVML_TEMPERATURE_THRESHOLD_SHUTDOWN")): gpu.shutdown_c,
        limit(constant("NVML_TEMPERATURE_THRESHOLD_MEM_MAX")): gpu.memory_max_c,
        "MarginTemperature": gpu.thermal_margin_c,
        "FanSpeed": gpu.fan_percent,
        "PowerUsage": scaled(gpu.power_w, 1000),
        "EnforcedPowerLimit": scaled(gpu.power_limit_w, 1000),
        "PowerManagementDefaultLimit": scaled(gpu.default_power_limit_w, 1000),
        f"ClockInfo:{constant('NVML_CLOCK_SM')}": gpu.sm_clock_mhz,
        f"ClockInfo:{constant('NVML_CLOCK_MEM')}": gpu.memory_clock_mhz,
        f"MaxClockInfo:{constant('NVML_CLOCK_SM')}": gpu.max_sm_clock_mhz,
        "CurrentClocksEventReasons": gpu.clock_reasons,
        "CurrentClocksThrottleReasons": gpu.clock_reasons,
        "UtilizationRates": gpu.utilization_percent,
        "MemoryInfo": (gpu.memory_total_bytes, gpu.memory_used_bytes, RESERVED_BYTES),
        "BAR1MemoryInfo": gpu.bar1_bytes,
        "EccMode": (gpu.ecc_enabled, gpu.ecc_enabled_after_reset),
        "TotalEccErrors:corrected:volatile": gpu.ecc_corrected,
        "TotalEccErrors:uncorrected:volatile": gpu.ecc_uncorrected,
        "TotalEccErrors:corrected:aggregate": gpu.ecc_corrected_lifetime,
        "TotalEccErrors:uncorrected:aggregate": gpu.ecc_uncorrected_lifetime,
        "SramThresholdExceeded": gpu.sram_threshold_exceeded,
        "RemappedRows": (*rows, gpu.remap_pending, gpu.remap_failed),
        "RetiredPages:single": gpu.pages_retired_single_bit,
        "RetiredPages:double": gpu.pages_retired_double_bit,
        "RetiredPagesPendingStatus": gpu.retirement_pending,
        "RepairStatus": gpu.repair_pending,
        "UnrepairableMemory": gpu.memory_unrepairable,
        "CurrPcieLinkGeneration": gpu.pcie_generation,
        "MaxPcieLinkGeneration": gpu.pcie_max_generation,
        "GpuMaxPcieLinkGeneration": gpu.pcie_own_generation,
        "CurrPcieLinkWidth": gpu.pcie_width,
        "MaxPcieLinkWidth": gpu.pcie_max_width,
        "PcieReplayCounter": gpu.pcie_replays,
        "MigMode": (gpu.mig_enabled, gpu.mig_enabled),
        "PersistenceMode": gpu.persistence,
        "InforomValid": gpu.inforom_valid,
        "ComputeRunningProcesses": tuple(processes),
        "GraphicsRunningProcesses": (),
    }
    for key, value in readings.items():
        yield key, spell(*value) if isinstance(value, tuple) else spell(value)


def fields(gpu):
    readings = {
        "ECC_CURRENT": gpu.ecc_enabled,
        "ECC_PENDING": gpu.ecc_enabled_after_reset,
        "ECC_SBE_VOL_TOTAL": gpu.ecc_corrected,
        "ECC_DBE_VOL_TOTAL": gpu.ecc_uncorrected,
        "ECC_SBE_AGG_TOTAL": gpu.ecc_corrected_lifetime,
        "ECC_DBE_AGG_TOTAL": gpu.ecc_uncorrected_lifetime,
        "RETIRED_SBE": gpu.pages_retired_single_bit,
        "RETIRED_DBE": gpu.pages_retired_double_bit,
        "RETIRED_PENDING": gpu.retirement_pending,
        "REMAPPED_COR": gpu.rows_remapped_correctable,
        "REMAPPED_UNC": gpu.rows_remapped_uncorrectable,
        "REMAPPED_PENDING": gpu.remap_pending,
        "REMAPPED_FAILURE": gpu.remap_failed,
        "MEMORY_TEMP": gpu.memory_temperature_c,
        "TEMPERATURE_SLOWDOWN_TLIMIT": gpu.slowdown_margin_c,
        "POWER_CURRENT_LIMIT": scaled(gpu.power_limit_w, 1000),
        "POWER_DEFAULT_LIMIT": scaled(gpu.default_power_limit_w, 1000),
        "PCIE_REPLAY_COUNTER": gpu.pcie_replays,
        "GET_GPU_RECOVERY_ACTION": gpu.recovery_action,
    }
    yield from ((f"{name}:0", spell(value)) for name, value in readings.items())
    if not isinstance(gpu.c2c_links, Missing):
        yield "C2C_LINK_COUNT:0", spell(len(gpu.c2c_links))
        for link in gpu.c2c_links:
            yield f"C2C_LINK_GET_STATUS:{link.index}", spell(link.up)
            yield f"C2C_LINK_GET_MAX_BW:{link.index}", spell(link.speed_mbps)


def links(gpu):
    """Each generation has its own way to tell the same things."""
    if not gpu.nvlinks:
        return
    newer = COUNTER_FIELDS.get(gpu.architecture)
    up = [link for link in gpu.nvlinks if link.is_up]
    yield "NVLINK_LINK_COUNT:0", spell(len(gpu.nvlinks))
    yield (
        "NVSWITCH_CONNECTED_LINK_COUNT:0",
        spell(sum(link.far_end is FarEnd.SWITCH for link in up)),
    )
    if up:
        yield "NVLINK_SPEED_MBPS_COMMON:0", spell(min(link.speed_mbps for link in up))
    for name, counter in COUNTER_CALLS.items():
        total = 0 if newer else sum(dict(link.errors).get(name, 0) for link in up)
        yield f"NVLINK_{counter}_ERROR_COUNT_TOTAL:0", spell(total)
    for link in gpu.nvlinks:
        unread = isinstance(link.state, Missing)
        yield (
            f"NvLinkState:{link.index}",
            spell(link.state if unread else link.state is LinkState.UP),
        )
        if newer:
            state = (
                link.state if unread else constant(f"NVML_NVLINK_STATE_{LINK_STATES[link.state]}")
            )
            yield f"NVLINK_GET_STATE:{link.index}", spell(state)
    for link in up:
        yield from active_link(link, newer, gpu.architecture)


def active_link(link, newer, architecture):
    n = link.index
    hidden = (0xFFFFFFFF, 0xFF, 0xFF, 0)
    far = hidden if isinstance(link.far_pci, Missing) else pci_numbers(link.far_pci)
    yield f"NvLinkRemotePciInfo:{n}", spell(*far)
    far_end = constant(f"NVML_NVLINK_DEVICE_TYPE_{FAR_ENDS[link.far_end]}")
    yield f"NvLinkRemoteDeviceType:{n}", spell(far_end)
    yield f"NVLINK_THROUGHPUT_DATA_TX:{n}", spell(link.sent_bytes >> 10)
    yield f"NVLINK_THROUGHPUT_DATA_RX:{n}", spell(link.received_bytes >> 10)
    if newer:
        yield f"NVLINK_GET_SPEED:{n}", spell(link.speed_mbps)
    for name, count in link.errors:
        if newer:
            yield f"NVLINK_{newer[name]}:{n}", spell(count)
        if architecture != "Blackwell":
            counter = constant(f"NVML_NVLINK_ERROR_DL_{COUNTER_CALLS[name]}")
            yield f"NvLinkErrorCounter:{n}:{counter}", spell(count)


def fabric(gpu):
    if isinstance(gpu.fabric, Missing):
        yield "Fabric", spell(gpu.fabric)
        return
    mask = sum(
        constant(f"NVML_GPU_FABRIC_HEALTH_MASK_{flag}_{str(name in gpu.fabric.problems).upper()}")
        << constant(f"NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_{flag}")
        for name, flag in HEALTH_FLAGS.items()
    )
    health = "UNHEALTHY" if "unhealthy" in gpu.fabric.problems else "HEALTHY"
    summary = constant(f"NVML_GPU_FABRIC_HEALTH_SUMMARY_{health}")
    state = constant(f"NVML_GPU_FABRIC_STATE_{gpu.fabric.state.name}")
    status = error("UNKNOWN") if gpu.fabric.error else 0
    yield "Fabric", spell(state, status, gpu.fabric.clique or 0, mask, summary)
