"""The names under which printed readings are filed, and the field that each one fills.

Every form of nvidia-smi's output files its text under the names that --query-gpu uses, so that
they all mean the same thing. Names for what --query-gpu lacks follow its style.
"""

from typing import Any

from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import Cell
from nodevet.evidence.state.smi_values import NOT_REPORTED, Parser, whole
from nodevet.model.gpu import (
    ClockReason,
)
from nodevet.model.reading import Reading

mebibytes = whole("MiB", 1 << 20)
_LOWEST_LIMIT_C = 40


def _at_least(lowest: int) -> Parser[Reading[int]]:
    """Boards without a sensor can print 0, and newer ones a distance where a limit once was."""

    def parse(cell: Cell) -> Reading[int] | None:
        degrees = values.degrees(cell)
        return degrees if degrees is None or lowest <= degrees < 200 else NOT_REPORTED

    return parse


def _architecture(cell: Cell) -> str | None:
    return (values.words(cell) or "").removesuffix(" Lovelace") or None


def _generation(cell: Cell) -> int | None:
    return whole()(cell.closed(cell.text))  # One digit, which cannot be cut.


def _lanes(cell: Cell) -> int | None:
    return whole("x")(cell if cell.text == "1" else cell.closed(cell.text))  # Only 16 can be cut.


_limit = _at_least(_LOWEST_LIMIT_C)
IDENTITY: dict[str, tuple[Any, ...]] = {  # The model's field: its parser, and names by preference.
    "pci": (values.address, "pci.bus_id"),
    "device_id": (values.device_id, "pci.device_id"),
    "name": (values.words, "name"),
    "uuid": (values.uuid, "uuid"),
    "serial": (values.serial, "serial"),
    "part_number": (values.words, "part_number"),
    "module_id": (whole(), "module_id"),
    "minor": (whole(), "minor_number"),
    "vbios": (values.words, "vbios_version"),
    "architecture": (_architecture, "architecture"),
    "mig_enabled": (values.flag, "mig.mode.current"),
    "persistence": (values.flag, "persistence_mode"),
}
HEALTH: dict[str, tuple[Any, ...]] = {
    "temperature_c": (values.degrees, "temperature.gpu"),
    "thermal_margin_c": (values.degrees, "temperature.gpu.tlimit"),
    "slowdown_margin_c": (values.degrees, "temperature.slowdown_tlimit"),
    "max_operating_c": (_limit, "temperature.max_operating"),
    "slowdown_c": (_limit, "temperature.slowdown"),
    "shutdown_c": (_limit, "temperature.shutdown"),
    "memory_temperature_c": (_at_least(1), "temperature.memory"),
    "memory_max_c": (_limit, "temperature.memory_max"),
    "fan_percent": (whole("%"), "fan.speed"),
    "power_w": (values.watts, "power.draw", "power.draw.average", "power.draw.instant"),
    "power_limit_w": (values.watts, "enforced.power.limit", "power.limit"),
    "default_power_limit_w": (values.watts, "power.default_limit"),
    "sm_clock_mhz": (whole("MHz"), "clocks.current.sm"),
    "max_sm_clock_mhz": (whole("MHz"), "clocks.max.sm"),
    "memory_clock_mhz": (whole("MHz"), "clocks.current.memory"),
    "utilization_percent": (whole("%"), "utilization.gpu"),
    "memory_total_bytes": (mebibytes, "memory.total"),
    "memory_used_bytes": (mebibytes, "memory.used"),
    "bar1_bytes": (mebibytes, "bar1.total"),
    "ecc_enabled": (values.flag, "ecc.mode.current"),
    "ecc_enabled_after_reset": (values.flag, "ecc.mode.pending"),
    "sram_threshold_exceeded": (
        values.flag,
        "ecc.sram_threshold_exceeded",
    ),
    "rows_remapped_correctable": (values.error_count, "remapped_rows.correctable"),
    "rows_remapped_uncorrectable": (values.error_count, "remapped_rows.uncorrectable"),
    "remap_pending": (values.flag, "remapped_rows.pending"),
    "remap_failed": (values.flag, "remapped_rows.failure"),
    "pages_retired_single_bit": (values.error_count, "retired_pages.sbe"),
    "pages_retired_double_bit": (values.error_count, "retired_pages.dbe"),
    "retirement_pending": (values.flag, "retired_pages.pending"),
    "memory_unrepairable": (values.flag, "ecc.unrepairable_memory"),
    "pcie_generation": (_generation, "pcie.link.gen.current", "pcie.link.gen.gpucurrent"),
    "pcie_max_generation": (_generation, "pcie.link.gen.max"),
    "pcie_own_generation": (_generation, "pcie.link.gen.gpumax"),
    "pcie_width": (_lanes, "pcie.link.width.current"),
    "pcie_max_width": (_lanes, "pcie.link.width.max"),
    "pcie_replays": (values.error_count, "pcie.replays"),
}
ECC = {
    "ecc_corrected": "ecc.errors.corrected.volatile",
    "ecc_uncorrected": "ecc.errors.uncorrected.volatile",
    "ecc_corrected_lifetime": "ecc.errors.corrected.aggregate",
    "ecc_uncorrected_lifetime": "ecc.errors.uncorrected.aggregate",
}
ECC_PARTS = ("sram", "sram.parity", "sram.secded", "dram")
REPAIRS = ("ecc.channel_repair_pending", "ecc.tpc_repair_pending")
RESETS = {"reset_status.drain_and_reset_recommended": 4, "reset_status.reset_required": 1}
RECOVERY_ACTIONS = {
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
}
REASONS = "clocks_event_reasons"
REASON_BITS = {
    "gpu_idle": ClockReason.IDLE,
    "applications_clocks_setting": ClockReason.APPLICATION_CLOCKS,
    "sw_power_cap": ClockReason.SW_POWER_CAP,
    "sync_boost": ClockReason.SYNC_BOOST,
    "display_clocks_setting": ClockReason.DISPLAY_CLOCK,
    "sw_thermal_slowdown": ClockReason.SW_THERMAL,
    "hw_slowdown": ClockReason.HW_SLOWDOWN,
    "hw_thermal_slowdown": ClockReason.HW_THERMAL,
    "hw_power_brake_slowdown": ClockReason.POWER_BRAKE,
}
FABRIC_PROBLEMS = {  # What each line says when it is raised, and our name for that.
    "bandwidth": {"degraded": "degraded bandwidth"},
    "route_recovery_in_progress": {"true": "route recovery in progress"},
    "route_unhealthy": {"true": "route unhealthy"},
    "access_timeout_recovery": {"true": "access timeout recovery"},
    "summary": {"unhealthy": "unhealthy", "limited capacity": "limited capacity"},
}

KEYS = frozenset(
    (
        "index",
        *(key for _, *keys in (IDENTITY | HEALTH).values() for key in keys),
        *(
            f"{kind}.{part}"
            for kind in ECC.values()
            for part in ("total", "device_memory", *ECC_PARTS)
        ),
        *(f"{REASONS}.{reason}" for reason in ("active", *REASON_BITS)),
        *(f"fabric.health.{line}" for line in (*FABRIC_PROBLEMS, "incorrect_configuration")),
        *("fabric.state", "fabric.status", "fabric.cliqueid", "fabric.clusteruuid"),
        *("pstate", "gpu_recovery_action", *REPAIRS, *RESETS),
    )
)
