"""Readers of saved device state: nvidia-smi and the InfiniBand tools."""

from collections.abc import Iterable
from importlib import import_module

from nodevet.evidence.pieces import Format, Piece, Text


def _format(module: str, *marks: str) -> Format:
    """The reader is imported only when a text holds one of its marks."""

    def read(text: Text) -> Iterable[Piece]:
        pieces: Iterable[Piece] = import_module(f"{__name__}.{module}").read(text)
        return pieces

    return Format(marks, read)


FORMATS: tuple[Format, ...] = (
    _format("smi_table", "NVIDIA-SMI", "MiB /", "Default |", "Off |", "ERR!"),
    _format(
        "smi_messages",
        "NVIDIA-SMI",
        "initialize NVML",
        "Unable to determine the",
        "GPU is lost",
        "No devices were found",
        "infoROM is corrupted",
    ),
    _format(
        "smi_query",
        *("NVSMI LOG", "Attached GPUs", "GPU 0000", "Product Name", "GPU UUID", "VBIOS Version"),
        *("RAM Correctable", "RAM Uncorrectable", "SRAM Threshold", "Double Bit", "ECC Mode"),
        *("Remapp", "Repair Pending", "Unrepairable Memory", "Pending Page"),
        *("Slowdown", "Current Temp", "Power Limit", "FB Memory", "Replays Since"),
        *("Link Width", "PCIe Generation", "Recovery Action", "Reset Required", "Fabric\n"),
    ),
    _format("smi_xml", "<nvidia_smi_log", "<gpu id="),
    _format(
        "smi_csv",
        *("--query-gpu", "driver_version", "vbios_version", "pci.bus_id", "gpu_bus_id", "pstate"),
        *("temperature.", "utilization.gpu", "memory.total", "memory.used", "fan.speed"),
        *("power.draw", "power.limit", "pcie.link.", "clocks.", "_reasons.", "fabric.stat"),
        *("ecc.errors.", "ecc.mode.", "remapped_rows.", "retired_pages.", "mig.mode."),
        *("gpu_recovery_action", "reset_status.", "name, uuid", "index, uuid"),
        *("TEMPERATURE.GPU", "Temperature.Gpu", "MEMORY.", "Memory.Total", "Memory.Used"),
    ),
    _format("smi_nvlink", "(UUID:", "Link 0:", "all links are in"),
    _format("ibstat", "CA '", "CA: '", "Physical state:", "ibpanic:"),
    _format("ibstatus", "Infiniband device"),
    _format("ibv_devinfo", "hca_id:"),
)
