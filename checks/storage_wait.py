"""GPUs that a job holds but cannot feed, because the node waits for storage."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import rule
from nodevet.checks.windows import ENOUGH_MINUTES, recent_of
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.history import BUCKET_S
from nodevet.model.metrics import HOST, gpu_key
from nodevet.model.reading import Missing, value_or

_PRESSURE = "/proc/pressure/io"


@rule("storage.io-wait")
def io_wait(node: Node) -> Iterator[Outcome]:
    holding = [gpu for gpu in node.gpus if _is_held(gpu, node)]
    waits = _waits_by_minute(node, len(holding)) if holding else {}
    if not holding:
        yield NOT_APPLICABLE
    elif len(waits) >= ENOUGH_MINUTES:
        yield _over_time(holding, waits, node)
    else:
        yield _at_this_moment(holding, node)


def _is_held(gpu: Gpu, node: Node) -> bool:
    """A display server or an idle notebook has a process, and next to no memory."""
    used = value_or(gpu.memory_used_bytes, 0)
    return gpu.processes != () and used > node.thresholds.memory_held_mib << 20


def _minute(start: float) -> int:
    return int(start // BUCKET_S)


def _waits_by_minute(node: Node, gpus: int) -> dict[int, float]:
    """Without PSI, one CPU that waits for each GPU counts as waiting all the time."""
    if stalls := recent_of(node, "host.io_stall_percent", HOST):
        return {_minute(bucket.start): bucket.mean for bucket in stalls}
    waited = recent_of(node, "host.iowait_s", HOST)
    return {_minute(b.start): min(100 * b.rise / BUCKET_S / gpus, 100) for b in waited}


def _over_time(holding: list[Gpu], waits: dict[int, float], node: Node) -> Outcome:
    limits = node.thresholds
    slow = {minute for minute, share in waits.items() if share >= limits.io_wait_percent}
    if len(slow) < ENOUGH_MINUTES:
        return PASS
    idle: dict[int, dict[str, float]] = {}  # By minute, then by GPU.
    for gpu in holding:
        # Data that is staged before a job starts leaves its GPUs idle too, but empty.
        memory = recent_of(node, "gpu.memory_used_bytes", gpu_key(gpu))
        held = slow & {_minute(b.start) for b in memory if b.low > limits.memory_held_mib << 20}
        for bucket in recent_of(node, "gpu.utilization_percent", gpu_key(gpu)):
            if _minute(bucket.start) in held and bucket.mean < limits.starved_percent:
                idle.setdefault(_minute(bucket.start), {})[gpu.label] = bucket.mean
    starved = {minute: gpus for minute, gpus in idle.items() if len(gpus) * 2 > len(holding)}
    if len(starved) < ENOUGH_MINUTES or max(starved) < max(waits) - 1:
        return PASS
    busy = [share for gpus in starved.values() for share in gpus.values()]
    waiting = sum(waits[minute] for minute in starved) / len(starved)
    evidence = [
        Evidence("starved", f"{len(starved)} of the last {len(waits)} min", source="history"),
        Evidence("GPUs busy meanwhile", f"{sum(busy) / len(busy):.0f}%", source="history"),
        Evidence("waiting for I/O", f"{waiting:.0f}% of the time", source="history"),
    ]
    return _fault(list(starved[max(starved)]), evidence, None, node)


def _at_this_moment(holding: list[Gpu], node: Node) -> Outcome:
    host, limits = node.host, node.thresholds
    if isinstance(host.io_stall_percent, Missing):
        return host.io_stall_percent
    if host.io_stall_percent < limits.io_wait_percent:
        return PASS
    readings = {gpu.label: gpu.utilization_percent for gpu in holding}
    busy = {label: share for label, share in readings.items() if not isinstance(share, Missing)}
    if not busy:  # MIG gives none.
        return next(share for share in readings.values() if isinstance(share, Missing))
    idle = {label: share for label, share in busy.items() if share < limits.starved_percent}
    if len(idle) * 2 <= len(busy):
        return PASS
    longer = value_or(host.io_stall_5m_percent, 0)
    shares = f"{host.io_stall_percent:.0f}% of the last minute, {longer:.0f}% of the last five"
    evidence = [
        Evidence("GPUs busy now", f"{sum(idle.values()) / len(idle):.0f}%", source="NVML"),
        Evidence("waiting for I/O", shares, source=_PRESSURE),
    ]
    lasting = longer >= limits.io_wait_percent
    return _fault(list(idle), evidence, None if lasting else Severity.INFO, node)


def _fault(
    gpus: list[str], evidence: list[Evidence], severity: Severity | None, node: Node
) -> Fault:
    evidence = [Evidence("GPUs", listed(gpus)), *evidence]
    mounts = [m for m in value_or(node.snapshot.mounts, ()) if m.mount != "/"]
    if mounts:
        places = listed((f"{m.mount} ({m.filesystem})" for m in mounts), 4)
        evidence.append(Evidence("data filesystems", places))
    summary = f"I/O waits leave {counted(len(gpus), 'GPU')} mostly idle"
    note = "it may be a checkpoint, or a job that is starting" if severity else ""
    hot = {drive.name for drive in value_or(node.snapshot.nvme, ()) if drive.too_hot is True}
    stuck = (m.mount for m in mounts if m.silent_s or value_or(m.lost_targets, ()))
    if suspects := [*stuck, *sorted(hot)]:
        advice = f"first see to {listed(suspects)}, which is the likely cause"
        return Fault(Subject("storage"), summary, evidence, severity, Action.WATCH, advice, note)
    return Fault(Subject("storage"), summary, evidence, severity, note=note)
