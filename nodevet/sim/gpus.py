"""A simulated node's healthy, idle GPUs."""

from nodevet.model.gpu import (
    C2cLink,
    ClockReason,
    Fabric,
    FabricState,
    FarEnd,
    Gpu,
    LinkState,
    NvLink,
)
from nodevet.model.reading import Missing, Reading, T, Why
from nodevet.sim.pci_bus import SOURCE, Bus
from nodevet.sim.scenario import NodeSpec

UNSUPPORTED = Missing(Why.UNSUPPORTED, "the GPU does not report it")
_RETIRES_PAGES = ("Pascal", "Volta", "Turing")
_HAS_FABRIC = ("Hopper", "Blackwell")
_HAS_MARGIN = ("Ada", *_HAS_FABRIC)
_COUNTERS = {
    "Hopper": ("replay", "recovery", "crc"),
    "Blackwell": ("receive", "integrity", "recovery", "symbol"),
}
_OLDER_COUNTERS = ("replay", "recovery", "crc", "data-crc")
# On the DGX-1 mesh P100s have one link on every edge, and V100s a second on these.
_DOUBLED = ({0, 3}, {1, 2}, {2, 3}, {4, 7}, {5, 6}, {6, 7}, {0, 4}, {1, 5})


def _only_if(supported: bool, value: T) -> Reading[T]:
    return value if supported else UNSUPPORTED


def healthy_gpu(spec: NodeSpec, bus: Bus, index: int) -> Gpu:
    retires = spec.ecc and spec.architecture in _RETIRES_PAGES
    remaps = spec.ecc and not retires
    newer = spec.architecture in _HAS_MARGIN
    on_fabric = spec.wiring == "switch" and spec.architecture in _HAS_FABRIC
    temperature = 31 + index % 5
    c2c = tuple(C2cLink(index=n, up=True, speed_mbps=44712) for n in range(spec.c2c_links))
    return Gpu(
        source=SOURCE,
        index=index,
        pci=bus.gpus[index],
        device_id=spec.gpu_id,
        name=spec.gpu_name,
        uuid=f"GPU-51b00000-0000-4000-8000-{index + 1:012x}",
        serial=f"99900000{index + 1:05}",
        part_number="692-00000-0000-000",
        module_id=index + 1,
        minor=index,
        vbios="96.00.74.00.01",
        architecture=spec.architecture,
        temperature_c=temperature,
        max_operating_c=_only_if(not newer, 85),
        slowdown_c=_only_if(not newer, 89),
        shutdown_c=_only_if(not newer, 92),
        thermal_margin_c=_only_if(newer, 87 - temperature),
        slowdown_margin_c=_only_if(newer, -2),
        memory_temperature_c=_only_if(remaps, temperature + 6),
        memory_max_c=_only_if(remaps, 95),
        fan_percent=UNSUPPORTED,
        power_w=spec.power_w / 10,
        power_limit_w=float(spec.power_w),
        default_power_limit_w=float(spec.power_w),
        sm_clock_mhz=345,
        max_sm_clock_mhz=1980,
        memory_clock_mhz=2619,
        clock_reasons=int(ClockReason.IDLE),
        utilization_percent=0,
        memory_total_bytes=spec.memory_gib << 30,
        memory_used_bytes=1 << 20,
        bar1_bytes=1 << (spec.memory_gib - 1).bit_length() << 30,
        ecc_enabled=_only_if(spec.ecc, True),
        ecc_enabled_after_reset=_only_if(spec.ecc, True),
        ecc_corrected=_only_if(spec.ecc, 0),
        ecc_uncorrected=_only_if(spec.ecc, 0),
        ecc_corrected_lifetime=_only_if(spec.ecc, 0),
        ecc_uncorrected_lifetime=_only_if(spec.ecc, 0),
        sram_threshold_exceeded=_only_if(remaps, False),
        rows_remapped_correctable=_only_if(remaps, 0),
        rows_remapped_uncorrectable=_only_if(remaps, 0),
        remap_pending=_only_if(remaps, False),
        remap_failed=_only_if(remaps, False),
        pages_retired_single_bit=_only_if(retires, 0),
        pages_retired_double_bit=_only_if(retires, 0),
        retirement_pending=_only_if(retires, False),
        repair_pending=_only_if(remaps, False),
        memory_unrepairable=_only_if(spec.architecture in _HAS_FABRIC, False),
        pcie_generation=spec.pcie_generation,
        pcie_max_generation=spec.pcie_generation,
        pcie_own_generation=spec.pcie_generation,
        pcie_width=spec.pcie_width,
        pcie_max_width=16,
        pcie_replays=0,
        mig_enabled=_only_if(remaps, False),
        persistence=True,
        recovery_action=0,
        inforom_valid=_only_if(spec.ecc, True),
        fabric=_only_if(on_fabric, Fabric(state=FabricState.COMPLETED, cluster="0" * 32, clique=0)),
        nvlinks=_links(spec, bus, index),
        c2c_links=_only_if(bool(c2c), c2c),
        processes=(),
    )


def _peers(spec: NodeSpec, index: int) -> list[int]:
    """The GPU at the far end of each link."""
    others = [other for other in range(spec.gpus) if other != index]
    if spec.wiring == "pairs":
        return [index ^ 1] * spec.nvlinks if index ^ 1 < spec.gpus else []
    if spec.wiring == "mesh":
        return [other for other in others for _ in range(spec.nvlinks // len(others))]
    if spec.wiring == "cube-mesh":
        edges = [other for other in others if other // 4 == index // 4 or other == index ^ 4]
        return edges + [
            other for other in edges if spec.nvlinks == 6 and {index, other} in _DOUBLED
        ]
    return []


def _links(spec: NodeSpec, bus: Bus, index: int) -> tuple[NvLink, ...]:
    hidden = Missing(Why.UNSUPPORTED, "the link's far end is hidden from this host")
    ends: list[Reading[str]] = [bus.gpus[peer] for peer in _peers(spec, index)]
    if spec.wiring == "switch":
        switches = bus.nvswitches
        if len(switches) > 6:  # Two boards, each with half of the GPUs and half of the switches.
            switches = switches[:6] if index < spec.gpus // 2 else switches[6:]
        ends = [switches[n % len(switches)] if switches else hidden for n in range(spec.nvlinks)]
    counters = _COUNTERS.get(spec.architecture, _OLDER_COUNTERS)
    up = (
        NvLink(
            source=SOURCE,
            index=number,
            state=LinkState.UP,
            speed_mbps=spec.nvlink_mbps,
            far_end=FarEnd.SWITCH if spec.wiring == "switch" else FarEnd.GPU,
            far_pci=end,
            errors=tuple((name, 0) for name in counters),
            sent_bytes=1 << 30,
            received_bytes=1 << 30,
        )
        for number, end in enumerate(ends)
    )
    idle = range(len(ends), spec.nvlinks)
    return (*up, *(NvLink(source=SOURCE, index=number, state=LinkState.DOWN) for number in idle))
