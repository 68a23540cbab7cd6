"""Brings a saved state up to a moment: the database keeps few states, but every sample."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from nodevet.model.findings import Report, Severity, Verdict
from nodevet.model.gpu import ClockReason, Gpu, LinkState, NvLink
from nodevet.model.history import Incident, Workload
from nodevet.model.metrics import HOST, METRICS, Series, gpu_key, port_key
from nodevet.model.rdma import Port, PortState
from nodevet.model.reading import Missing, Reading, Why
from nodevet.model.snapshot import Snapshot

Samples = Mapping[Series, float]
NOT_RECORDED = Missing(Why.ABSENT, "not recorded at that moment")
_GPU_FIELDS = tuple(
    name[4:] for name in METRICS if name.startswith("gpu.") and name[4:] in Gpu.__struct_fields__
)
# The bits that each recorded reason stands for, and the one that we set for it.
_SLOWDOWNS = {
    "power-cap": (ClockReason.SW_POWER_CAP,),
    "hardware": (ClockReason.HW_SLOWDOWN,),
    "thermal": (ClockReason.SW_THERMAL, ClockReason.HW_THERMAL),
    "power-brake": (ClockReason.POWER_BRAKE,),
}


def with_samples(snapshot: Snapshot, samples: Samples, workloads: Sequence[Workload]) -> Snapshot:
    """What was not sampled then is missing, whatever the state says."""
    gpus, nics = snapshot.gpus, snapshot.nics
    if isinstance(gpus, tuple):
        gpus = tuple(_gpu(gpu, samples, workloads) for gpu in gpus)
    if isinstance(nics, tuple):
        nics = tuple(
            replace(
                nic, ports=tuple(_port(port, port_key(nic, port), samples) for port in nic.ports)
            )
            for nic in nics
        )
    free = samples.get(Series("host.memory_available_bytes", HOST))
    host = replace(
        snapshot.host,
        memory_available_bytes=_or_missing(free, snapshot.host.memory_available_bytes),
    )
    return replace(snapshot, gpus=gpus, nics=nics, host=host)


def _or_missing(sample: float | None, saved: object) -> Any:
    if sample is not None:
        return bool(sample) if isinstance(saved, bool) else sample
    return saved if isinstance(saved, Missing) else NOT_RECORDED


def _counts(saved: Reading[tuple[tuple[str, int], ...]], first: Series, samples: Samples) -> Any:
    if isinstance(saved, Missing):
        return saved
    metric, device, lead = first
    found = ((name, samples.get(Series(metric, device, lead + name))) for name, _ in saved)
    return tuple((name, int(n)) for name, n in found if n is not None) or NOT_RECORDED


def _gpu(gpu: Gpu, samples: Samples, workloads: Sequence[Workload]) -> Gpu:
    key = gpu_key(gpu)
    read = {name: samples.get(Series(f"gpu.{name}", key)) for name in _GPU_FIELDS}
    fields = {name: _or_missing(sample, getattr(gpu, name)) for name, sample in read.items()}
    if all(sample is None for sample in read.values()):
        trouble = NOT_RECORDED if gpu.trouble is None else gpu.trouble
        return replace(gpu, **fields, trouble=trouble, nvlinks=trouble, processes=trouble)
    links, processes = gpu.nvlinks, gpu.processes
    if isinstance(links, tuple):
        links = tuple(_link(link, key, samples) for link in links)
    if isinstance(processes, tuple):
        running = {each.pid for each in workloads if each.gpu == key}
        processes = tuple(each for each in processes if each.pid in running)
    reasons = _reasons(gpu, key, samples)
    return replace(
        gpu, **fields, trouble=None, clock_reasons=reasons, nvlinks=links, processes=processes
    )


def _reasons(gpu: Gpu, key: str, samples: Samples) -> Reading[int]:
    mask = 0 if isinstance(gpu.clock_reasons, Missing) else gpu.clock_reasons
    for reason, flags in _SLOWDOWNS.items():
        if (holds := samples.get(Series("gpu.slowdown", key, reason))) is None:
            return gpu.clock_reasons if isinstance(gpu.clock_reasons, Missing) else NOT_RECORDED
        bits = sum(flag.value for flag in flags)
        mask = mask | (mask & bits or flags[0].value) if holds else mask & ~bits
    busy = samples.get(Series("gpu.utilization_percent", key))
    return mask & ~ClockReason.IDLE.value if busy else mask


def _link(link: NvLink, key: str, samples: Samples) -> NvLink:
    up, state = samples.get(Series("nvlink.up", key, str(link.index))), link.state
    if up is None:
        state = _or_missing(None, state)
    elif bool(up) != link.is_up or isinstance(state, Missing):
        state = LinkState.UP if up else LinkState.DOWN
    errors = _counts(link.errors, Series("nvlink.errors", key, f"{link.index}:"), samples)
    return replace(link, state=state, errors=errors)


def _port(port: Port, key: str, samples: Samples) -> Port:
    active, state = samples.get(Series("ib.active", key)), port.state
    if active is None:
        state = _or_missing(None, state)
    elif bool(active) != (state is PortState.ACTIVE) or isinstance(state, Missing):
        state = PortState.ACTIVE if active else PortState.DOWN
    rate = _or_missing(samples.get(Series("ib.rate_gbps", key)), port.rate_gbps)
    errors = _counts(port.errors, Series("ib.errors", key), samples)
    return replace(port, state=state, rate_gbps=rate, errors=errors)


def as_incidents_had_it(report: Report, incidents: Sequence[Incident], at: float) -> Report:
    """For a moment that no saved report describes."""
    held = [each.finding for each in incidents if each.opened <= at < (each.closed or float("inf"))]
    held.sort(key=lambda finding: -finding.severity.rank)
    if held and held[0].severity is Severity.FAIL:
        verdict = Verdict.FAIL
    elif report.verdict is Verdict.UNKNOWN:
        verdict = Verdict.UNKNOWN
    else:
        verdict = Verdict.WARN if held else Verdict.PASS
    return replace(report, findings=tuple(held), verdict=verdict)
