"""Heat, and the slowdowns that heat and power force on a GPU."""

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.registry import gpu_rule
from nodevet.model.findings import Evidence, Severity
from nodevet.model.gpu import ClockReason, Gpu
from nodevet.model.reading import Missing, first_known, value_or

# Some H100s report a margin of zero or less while they are cool.
_COOLEST_PLAUSIBLE_LIMIT_C = 70


def _slowdown(gpu: Gpu, node: Node, what: str, summary: str, severity: Severity) -> Fault:
    evidence = [Evidence(what, "active", "not active", gpu.cite("clock_reasons"))]
    if isinstance(gpu.sm_clock_mhz, int) and isinstance(gpu.max_sm_clock_mhz, int):
        clock = f"{gpu.sm_clock_mhz} of {gpu.max_sm_clock_mhz} MHz"
        evidence.append(Evidence("SM clock", clock, source=gpu.cite("sm_clock_mhz")))
    if isinstance(gpu.temperature_c, int):
        source = gpu.cite("temperature_c")
        evidence.append(Evidence("temperature", f"{gpu.temperature_c} C", source=source))
    return Fault(node.gpu_subject(gpu), summary, evidence, severity)


@gpu_rule("gpu.thermal-slowdown")
def thermal_slowdown(gpu: Gpu, node: Node) -> Outcome:
    if isinstance(gpu.clock_reasons, Missing):
        return gpu.clock_reasons
    if gpu.clock_reasons & ClockReason.HW_THERMAL:
        summary = "heat has cut the clocks by half or more"
        return _slowdown(gpu, node, "hardware thermal slowdown", summary, Severity.FAIL)
    if gpu.clock_reasons & ClockReason.SW_THERMAL:
        summary = "the driver is lowering the clocks to shed heat"
        return _slowdown(gpu, node, "software thermal slowdown", summary, Severity.WARN)
    return PASS


@gpu_rule("gpu.power-brake")
def power_brake(gpu: Gpu, node: Node) -> Outcome:
    if isinstance(gpu.clock_reasons, Missing):
        return gpu.clock_reasons
    if not gpu.clock_reasons & ClockReason.POWER_BRAKE:
        return PASS
    return _slowdown(
        gpu, node, "power brake", "the chassis holds the power brake on", Severity.FAIL
    )


@gpu_rule("gpu.hw-slowdown")
def hardware_slowdown(gpu: Gpu, node: Node) -> Outcome:
    if isinstance(gpu.clock_reasons, Missing):
        return gpu.clock_reasons
    explained = gpu.clock_reasons & (ClockReason.HW_THERMAL | ClockReason.POWER_BRAKE)
    if explained or not gpu.clock_reasons & ClockReason.HW_SLOWDOWN:
        return PASS
    summary = "the hardware has cut the clocks by half or more"
    return _slowdown(gpu, node, "hardware slowdown", summary, Severity.FAIL)


def _past_slowdown_margin(gpu: Gpu, node: Node) -> Fault | None:
    """From Ada on, limits are distances. A margin can lie, so something else must show heat."""
    margin, limit = gpu.thermal_margin_c, gpu.slowdown_margin_c
    if isinstance(margin, Missing) or isinstance(limit, Missing) or margin > min(limit, -1):
        return None
    shedding = value_or(gpu.clock_reasons, 0) & (ClockReason.SW_THERMAL | ClockReason.HW_THERMAL)
    hot = (
        value_or(gpu.temperature_c, 0) >= node.thresholds.core_max_c
        or value_or(gpu.memory_temperature_c, 0) >= node.thresholds.memory_max_c
    )
    if not (shedding or hot):
        return None
    source = gpu.cite("thermal_margin_c")
    evidence = [Evidence("thermal margin", f"{margin} C", f"above {limit} C", source)]
    for part, field in (("core", "temperature_c"), ("memory", "memory_temperature_c")):
        if isinstance(degrees := getattr(gpu, field), int):
            evidence.append(Evidence(part, f"{degrees} C", source=gpu.cite(field)))
    summary = f"the GPU is {-margin} C past its limit, where the hardware cuts its clocks"
    return Fault(node.gpu_subject(gpu), summary, evidence, Severity.FAIL)


@gpu_rule("gpu.temperature")
def temperature(gpu: Gpu, node: Node) -> Outcome:
    core, memory, margin = gpu.temperature_c, gpu.memory_temperature_c, gpu.thermal_margin_c
    allowed = node.thresholds.temperature_margin_c

    def too_hot(part: str, field: str, limit: int, severity: Severity) -> Fault:
        degrees = getattr(gpu, field)
        evidence = [Evidence(part, f"{degrees} C", f"below {limit - allowed} C", gpu.cite(field))]
        summary = f"the {part} is at {degrees} C, and its limit is {limit} C"
        return Fault(node.gpu_subject(gpu), summary, evidence, severity)

    if isinstance(core, int) and isinstance(gpu.slowdown_c, int) and core >= gpu.slowdown_c:
        return too_hot("core", "temperature_c", gpu.slowdown_c, Severity.FAIL)
    if (past := _past_slowdown_margin(gpu, node)) is not None:
        return past
    # Newer boards on older drivers give no limit at all.
    usual = node.thresholds if node.model(gpu) else None
    memory_max = value_or(gpu.memory_max_c, usual.memory_max_c if usual else None)
    if isinstance(memory, int) and isinstance(memory_max, int) and memory >= memory_max - allowed:
        return too_hot("memory", "memory_temperature_c", memory_max, Severity.WARN)
    if isinstance(core, Missing):
        return core
    limits = [limit for limit in (gpu.max_operating_c, gpu.slowdown_c) if isinstance(limit, int)]
    if isinstance(margin, int) and core + margin >= _COOLEST_PLAUSIBLE_LIMIT_C:
        limits.append(core + margin)
    if not limits and usual and core >= usual.core_max_c - allowed:
        limits.append(usual.core_max_c)
    if not limits:
        unknown = first_known(gpu.max_operating_c, gpu.slowdown_c)
        assert isinstance(unknown, Missing)
        return unknown
    if core >= min(limits) - allowed:
        return too_hot("core", "temperature_c", min(limits), Severity.WARN)
    return PASS
