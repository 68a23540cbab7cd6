"""What we read, under dcgm-exporter's names, units and labels."""

from collections.abc import Mapping

from nodevet.model.gpu import Gpu
from nodevet.model.metrics import METRICS, Series, gpu_key
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_metrics_sheet import Sheet

_MIB = 1 << 20
DCGM_NAMES = {
    "gpu.sm_clock_mhz": "SM_CLOCK",
    "gpu.memory_clock_mhz": "MEM_CLOCK",
    "gpu.temperature_c": "GPU_TEMP",
    "gpu.memory_temperature_c": "MEMORY_TEMP",
    "gpu.power_w": "POWER_USAGE",
    "gpu.power_limit_w": "ENFORCED_POWER_LIMIT",
    "gpu.utilization_percent": "GPU_UTIL",
    "gpu.fan_percent": "FAN_SPEED",
    "gpu.memory_used_bytes": "FB_USED",
    "gpu.memory_total_bytes": "FB_TOTAL",
    "gpu.pcie_generation": "PCIE_LINK_GEN",
    "gpu.pcie_width": "PCIE_LINK_WIDTH",
    "gpu.pcie_replays": "PCIE_REPLAY_COUNTER",
    "gpu.ecc_corrected": "ECC_SBE_VOL_TOTAL",
    "gpu.ecc_uncorrected": "ECC_DBE_VOL_TOTAL",
    "gpu.rows_remapped_correctable": "CORRECTABLE_REMAPPED_ROWS",
    "gpu.rows_remapped_uncorrectable": "UNCORRECTABLE_REMAPPED_ROWS",
    "gpu.remap_pending": "ROW_REMAP_PENDING",
    "gpu.remap_failed": "ROW_REMAP_FAILURE",
}


def add_dcgm_readings(
    sheet: Sheet, snapshot: Snapshot, gpu: Gpu, samples: Mapping[Series, float]
) -> None:
    key, labels = gpu_key(gpu), _labels(snapshot, gpu)
    for metric, name in DCGM_NAMES.items():
        if (value := samples.get(Series(metric, key))) is None:
            continue
        kind, unit, meaning, _ = METRICS[metric]
        if unit == "B":
            value, unit = value // _MIB, "MiB"
        meaning += f", in {unit}." if unit else "."
        # prometheus-client would put "_total" after a counter's name.
        stated = "unknown" if kind == "counter" else kind
        sheet.add(f"DCGM_FI_DEV_{name}", meaning, value, labels, kind=stated)
    total = samples.get(Series("gpu.memory_total_bytes", key))
    used = samples.get(Series("gpu.memory_used_bytes", key))
    if total is not None and used is not None:
        sheet.add(
            "DCGM_FI_DEV_FB_FREE", "Memory not in use, in MiB.", (total - used) // _MIB, labels
        )


def add_dcgm_xid(sheet: Sheet, snapshot: Snapshot, gpu: Gpu, code: int) -> None:
    labels = {**_labels(snapshot, gpu), "err_code": str(code)}
    sheet.add("DCGM_FI_DEV_XID_ERRORS", "The latest Xid of this boot, or 0.", code, labels)


def _labels(snapshot: Snapshot, gpu: Gpu) -> dict[str, str]:
    index = "" if gpu.index is None else str(gpu.index)
    pci = value_or(gpu.pci, "")
    return {
        "gpu": index,
        "UUID": value_or(gpu.uuid, ""),
        "pci_bus_id": pci and pci.upper().rjust(len("00000000:00:00.0"), "0"),
        "device": index and f"nvidia{index}",
        "modelName": value_or(gpu.name, ""),
        # dcgm-exporter renamed this label, and dashboards of both ages are in use.
        "Hostname": snapshot.hostname or "",
        "hostname": snapshot.hostname or "",
        "DCGM_FI_DRIVER_VERSION": value_or(snapshot.driver.version, ""),
    }
