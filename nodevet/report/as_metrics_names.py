"""The Prometheus name of each recorded number. Dashboards depend on these: add, never change."""

from typing import NamedTuple


class Name(NamedTuple):
    name: str  # After "nodevet_".
    scale: float = 1  # From the catalogue's unit to the base unit.
    parts: tuple[str, ...] = ()  # The labels that Series.part is split into.


_MEGA, _PERCENT, _GIGABITS = 1e6, 0.01, 1e9 / 8

NAMES = {
    "gpu.temperature_c": Name("gpu_temperature_celsius"),
    "gpu.memory_temperature_c": Name("gpu_memory_temperature_celsius"),
    "gpu.power_w": Name("gpu_power_watts"),
    "gpu.power_limit_w": Name("gpu_power_limit_watts"),
    "gpu.sm_clock_mhz": Name("gpu_sm_clock_hertz", _MEGA),
    "gpu.memory_clock_mhz": Name("gpu_memory_clock_hertz", _MEGA),
    "gpu.utilization_percent": Name("gpu_utilization_ratio", _PERCENT),
    "gpu.memory_used_bytes": Name("gpu_memory_used_bytes"),
    "gpu.memory_total_bytes": Name("gpu_memory_size_bytes"),
    "gpu.fan_percent": Name("gpu_fan_speed_ratio", _PERCENT),
    "gpu.pcie_generation": Name("gpu_pcie_generation"),
    "gpu.pcie_width": Name("gpu_pcie_lanes"),
    "gpu.pcie_replays": Name("gpu_pcie_replays_total"),
    "gpu.ecc_corrected": Name("gpu_ecc_corrected_errors_total"),
    "gpu.ecc_uncorrected": Name("gpu_ecc_uncorrected_errors_total"),
    "gpu.rows_remapped_correctable": Name("gpu_correctable_remapped_rows_total"),
    "gpu.rows_remapped_uncorrectable": Name("gpu_uncorrectable_remapped_rows_total"),
    "gpu.remap_pending": Name("gpu_row_remap_pending"),
    "gpu.remap_failed": Name("gpu_row_remap_failed"),
    "gpu.slowdown": Name("gpu_slowdown", parts=("reason",)),
    "nvlink.up": Name("nvlink_up", parts=("link",)),
    "nvlink.errors": Name("nvlink_errors_total", parts=("link", "kind")),
    "nvlink.sent_bytes": Name("nvlink_transmit_bytes_total", parts=("link",)),
    "nvlink.received_bytes": Name("nvlink_receive_bytes_total", parts=("link",)),
    "ib.active": Name("ib_port_active"),
    "ib.rate_gbps": Name("ib_port_rate_bytes_per_second", _GIGABITS),
    "ib.errors": Name("ib_port_errors_total", parts=("kind",)),
    "ib.sent_bytes": Name("ib_port_transmit_bytes_total"),
    "ib.received_bytes": Name("ib_port_receive_bytes_total"),
    "ib.transmit_wait": Name("ib_port_transmit_wait_ticks_total"),
    "host.memory_available_bytes": Name("host_memory_available_bytes"),
    "host.memory_corrected": Name("host_memory_corrected_errors_total", parts=("controller",)),
    "host.io_stall_percent": Name("host_io_stall_ratio", _PERCENT),
    "host.iowait_s": Name("host_iowait_seconds_total"),
    "chassis.fan_rpm": Name("chassis_fan_speed_rpm", parts=("sensor",)),
    "chassis.temperature_c": Name("chassis_temperature_celsius", parts=("sensor",)),
}
