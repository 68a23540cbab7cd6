"""The labels of nvidia-smi -q in lower case, across driver generations, and what each holds."""

from nodevet.evidence.state.smi_keys import REASONS

VERSIONS = {
    "driver version": "version",
    "kmd version": "version",
    "cuda version": "cuda_version",
    "cuda umd version": "cuda_version",
}
# No other tool prints these, so they count wherever they stand.
UNIQUE_LABELS = {
    "gpu current temp": "temperature.gpu",
    "gpu t.limit temp": "temperature.gpu.tlimit",
    "gpu current t.limit temp": "temperature.gpu.tlimit",
    "gpu slowdown t.limit temp": "temperature.slowdown_tlimit",
    "gpu shutdown temp": "temperature.shutdown",
    "gpu slowdown temp": "temperature.slowdown",
    "gpu max operating temp": "temperature.max_operating",
    "memory current temp": "temperature.memory",
    "memory max operating temp": "temperature.memory_max",
    "replays since reset": "pcie.replays",
    "gpu recovery action": "gpu_recovery_action",
    "drain and reset recommended": "reset_status.drain_and_reset_recommended",
    "sram threshold exceeded": "ecc.sram_threshold_exceeded",
    "channel repair pending": "ecc.channel_repair_pending",
    "tpc repair pending": "ecc.tpc_repair_pending",
    "unrepairable memory": "ecc.unrepairable_memory",
    "pending page blacklist": "retired_pages.pending",
    "pending page retirement": "retired_pages.pending",
    "remapping failure occurred": "remapped_rows.failure",
    "applications clocks setting": f"{REASONS}.applications_clocks_setting",
    "sw power cap": f"{REASONS}.sw_power_cap",
    "hw slowdown": f"{REASONS}.hw_slowdown",
    "hw thermal slowdown": f"{REASONS}.hw_thermal_slowdown",
    "hw power brake slowdown": f"{REASONS}.hw_power_brake_slowdown",
    "sync boost": f"{REASONS}.sync_boost",
    "sw thermal slowdown": f"{REASONS}.sw_thermal_slowdown",
    "display clock setting": f"{REASONS}.display_clocks_setting",
}
# dmidecode and ipmitool print some of these too, so they count only within a GPU.
SHARED_LABELS = {
    "product name": "name",
    "product architecture": "architecture",
    "persistence mode": "persistence_mode",
    "serial number": "serial",
    "gpu uuid": "uuid",
    "minor number": "minor_number",
    "vbios version": "vbios_version",
    "board part number": "part_number",
    "module id": "module_id",
    "device id": "pci.device_id",
    "bus id": "pci.bus_id",
    "fan speed": "fan.speed",
    "performance state": "pstate",
    "reset required": "reset_status.reset_required",
}
_POWER = {
    "power draw": "power.draw",
    "average power draw": "power.draw.average",
    "instantaneous power draw": "power.draw.instant",
    "power limit": "power.limit",
    "current power limit": "enforced.power.limit",
    "enforced power limit": "enforced.power.limit",
    "default power limit": "power.default_limit",
}
_IDLE = {"idle": f"{REASONS}.gpu_idle"}
UNDER_HEADING = {
    "mig mode": {"current": "mig.mode.current"},
    "ecc mode": {"current": "ecc.mode.current", "pending": "ecc.mode.pending"},
    "gpu reset status": {"reset required": "reset_status.reset_required"},
    "pcie generation": {
        "max": "pcie.link.gen.max",
        "current": "pcie.link.gen.current",
        "device max": "pcie.link.gen.gpumax",
    },
    "link width": {"max": "pcie.link.width.max", "current": "pcie.link.width.current"},
    "clocks event reasons": _IDLE,
    "clocks throttle reasons": _IDLE,
    "fb memory usage": {"total": "memory.total", "used": "memory.used"},
    "bar1 memory usage": {"total": "bar1.total"},
    "utilization": {"gpu": "utilization.gpu"},
    "temperature": {"gpu": "temperature.gpu"},
    "retired pages": {
        "single bit ecc": "retired_pages.sbe",
        "double bit ecc": "retired_pages.dbe",
        "pending": "retired_pages.pending",
    },
    "remapped rows": {
        "correctable error": "remapped_rows.correctable",
        "uncorrectable error": "remapped_rows.uncorrectable",
        "pending": "remapped_rows.pending",
    },
    "power readings": _POWER,
    "gpu power readings": _POWER,
    "clocks": {"sm": "clocks.current.sm", "memory": "clocks.current.memory"},
    "max clocks": {"sm": "clocks.max.sm"},
    "fabric": {
        "state": "fabric.state",
        "status": "fabric.status",
        "cliqueid": "fabric.cliqueid",
        "clusteruuid": "fabric.clusteruuid",
    },
    "health": {
        "summary": "fabric.health.summary",
        "bandwidth": "fabric.health.bandwidth",
        "route recovery in progress": "fabric.health.route_recovery_in_progress",
        "route unhealthy": "fabric.health.route_unhealthy",
        "access timeout recovery": "fabric.health.access_timeout_recovery",
        "incorrect configuration": "fabric.health.incorrect_configuration",
    },
}
# These divide the section above them, and leave it in force.
SUBDIVISIONS = ("gpu ceiling power limit", "gpu base power")
# A paste may begin just under a heading.
IMPLIED_HEADINGS = {
    "correctable error": "remapped rows",
    "uncorrectable error": "remapped rows",
    "single bit ecc": "retired pages",
    "double bit ecc": "retired pages",
}
# Headings that take a value themselves when the whole section has none.
SECTIONS = {
    "remapped rows": "remapped_rows.",
    "retired pages": "retired_pages.",
    "ecc errors": "ecc.errors.",
    "clocks event reasons": REASONS,
    "clocks throttle reasons": REASONS,
    "fabric": "fabric.",
}
ECC_KINDS = {"single bit": "corrected", "double bit": "uncorrected"}
ECC_PARTS = {  # Before Turing, the heading tells the kind.
    "total": ("", "total"),
    "device memory": ("", "device_memory"),
    "sram correctable": ("corrected", "sram"),
    "sram uncorrectable": ("uncorrected", "sram"),
    "sram uncorrectable parity": ("uncorrected", "sram.parity"),
    "sram uncorrectable sec-ded": ("uncorrected", "sram.secded"),
    "dram correctable": ("corrected", "dram"),
    "dram uncorrectable": ("uncorrected", "dram"),
}
IN_PROCESS = {"process id": "pid", "name": "name", "used gpu memory": "memory"}
# A MIG device repeats these headings with its own share, before the GPU's own.
IN_MIG_DEVICE = (
    "device attributes",
    "shared",
    "ecc errors",
    "volatile",
    "fb memory usage",
    "shared fb memory usage",
    "bar1 memory",
    "bar1 memory usage",
    "shared bar1 memory",
)
