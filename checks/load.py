"""What grew, throttled or flapped while a load ran."""

from collections.abc import Iterable, Iterator

from nodevet.checks.node import Node
from nodevet.checks.nvlink import RETRAINING_COUNTERS
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, duration, listed
from nodevet.checks.probe_runs import probed_subject
from nodevet.checks.registry import rule
from nodevet.checks.windows import median
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.load import GpuLoad, Growth, Load, UnderLoad, growth_words
from nodevet.model.reading import Missing, Why, value_or

_SOURCE = "during the load"
_MOST_SHOWN = 6
_REPLAYS_A_MINUTE = 31  # One error in 10^12 bits on sixteen lanes of Gen5.
_LASTING_S = 10  # Less throttling than this may be a blip, and never fails.
_SETTLED_S = 60  # Temperatures take about this long to level off.
_SAME_WORK_SHARE = 0.1
_SLOWDOWNS = {  # The words, the action, the advice, and whether it can fail the node.
    "power-brake": ("the power brake", Action.CHECK_POWER, "check the power supplies", True),
    "thermal": ("heat", Action.CHECK_COOLING, "check the fans and the airflow", False),
    "hardware": ("hardware slowdown", Action.CHECK_POWER, "check the power supplies", True),
}
_REMEDIES = {
    "ib": (Action.CHECK_CABLE, "clean and reseat the cable at both ends, or replace it"),
    "nvlink": (Action.SERVICE, "have the GPU's NVLinks checked; reseat its bridge, if it has one"),
    "pcie": (Action.RESEAT, "have the card and its riser reseated"),
}


def _gpus(node: Node) -> Iterator[GpuLoad | Missing]:
    load = node.snapshot.load
    if load is None or node.has_no_gpu:
        return
    if isinstance(load.gpus, Missing):
        yield load.gpus
    yield from (gpu for gpu in value_or(load.gpus, ()) if not node.ignores(gpu.device, gpu.pci))


def _subject(node: Node, part: GpuLoad | Growth) -> Subject:
    return Subject(part.device, part.pci, probed_subject(node, part.device, part.pci).detail)


def _by_device(changes: Iterable[Growth]) -> Iterable[list[Growth]]:
    groups: dict[str, list[Growth]] = {}
    for each in changes:
        groups.setdefault(each.device, []).append(each)
    return groups.values()


@rule("load.completed")
def completed(node: Node) -> Iterator[Outcome]:
    load = node.snapshot.load
    if load is None or load.exit_code is None:
        return
    if not load.exit_code:
        yield PASS
        return
    code = load.exit_code
    how = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
    reason = Missing(Why.FAILED, f"{load.program} {how}", "read its own output")
    yield Unread(reason, blinding=True)


@rule("load.idle")
def idle(node: Node) -> Iterator[Outcome]:
    load = node.snapshot.load
    if load is None or load.exit_code is None:  # Copies, which our probes make, count as idle.
        return
    peaks = {}
    for gpu in _gpus(node):
        if isinstance(gpu, Missing):
            yield gpu
        elif isinstance(gpu.peak_utilization_percent, Missing):
            yield Unread(gpu.peak_utilization_percent, gpu.device)
        else:
            peaks[gpu.device] = gpu.peak_utilization_percent
    busy = node.thresholds.busy_percent
    unloaded = [device for device, peak in peaks.items() if peak < busy]
    if peaks and not unloaded:
        yield PASS
    elif unloaded:
        seen = f"at most {max(peaks[device] for device in unloaded):.0f}%"
        evidence = [Evidence("utilisation", seen, f"{busy:.0f}% or more", _SOURCE)]
        if len(unloaded) == len(peaks):
            summary = "the GPUs were never loaded, so this run proves nothing about them"
            yield Fault(Subject("node"), summary, evidence)
        else:
            summary = f"{listed(unloaded)} {'was' if len(unloaded) == 1 else 'were'} never loaded"
            yield Fault(Subject("node"), summary, evidence, Severity.INFO)


def _limit(each: Growth, load: Load, node: Node) -> float:
    """How much growth warns. Allowances are for an hour, and grow with a longer load."""
    limits, hours = node.thresholds, max(1, load.seconds / 3600)
    counter = each.part.rpartition(":")[2]
    if each.metric == "nvlink.errors" and counter not in RETRAINING_COUNTERS:
        return limits.nvlink_errors_per_hour * hours
    if each.metric == "ib.errors" and counter in ("symbol_error", "port_rcv_errors"):
        return limits.ib_errors_per_hour * hours
    if each.metric == "gpu.pcie_replays" or (each.metric, counter) == ("pcie.aer", "correctable"):
        return _REPLAYS_A_MINUTE * max(2, load.seconds / 60)  # One burst comes with retraining.
    if each.metric in ("gpu.ecc_corrected", "host.memory_corrected"):
        return limits.ecc_corrected_per_hour * hours
    if each.metric == "gpu.rows_remapped_correctable" or counter == "link_downed":
        return float("inf")  # A repair that worked; and load.flapping's.
    return 1


def _is_grave(each: Growth, load: Load, node: Node) -> bool:
    if each.metric == "nvlink.errors":
        if each.part.rpartition(":")[2] in RETRAINING_COUNTERS:
            return each.count >= node.thresholds.flaps
        return each.count >= node.thresholds.nvlink_errors_per_second * max(60, load.seconds)
    return each.metric == "gpu.ecc_uncorrected" or (each.metric, each.part) == ("pcie.aer", "fatal")


@rule("load.errors")
def errors(node: Node) -> Iterator[Outcome]:
    if (load := node.snapshot.load) is None:
        return
    over = [each for each in load.growth if each.count >= _limit(each, load, node)]
    for group in _by_device(over):
        group.sort(key=lambda each: not _is_grave(each, load, node))
        lead = group[0]
        seen = [f"{each.count:,} more in {duration(load.seconds)}" for each in group]
        evidence = [
            Evidence(growth_words(each), words, source=_SOURCE)
            for each, words in zip(group[:_MOST_SHOWN], seen, strict=False)
        ]
        area = "pcie" if "pcie" in lead.metric else lead.metric.partition(".")[0]
        action, advice = _REMEDIES.get(area, (None, None))
        severity = Severity.FAIL if _is_grave(lead, load, node) else None
        summary = f"{growth_words(lead)} grew under load"
        yield Fault(_subject(node, lead), summary, evidence, severity, action, advice)
    counted_any = set(load.compared) - {"ib.active", "nvlink.up"}
    yield PASS if counted_any else Missing(Why.ABSENT, "no error counter could be read")


@rule("load.flapping")
def flapping(node: Node) -> Iterator[Outcome]:
    if (load := node.snapshot.load) is None:
        return
    # The counter catches the drops that are too short for a sample to see.
    downed = (each for each in load.growth if each.part == "link_downed")
    for group in _by_device([*load.drops, *downed]):
        most = max(group, key=lambda each: each.count)
        links = [each for each in group if each.metric == "nvlink.up"]
        gpu = node.gpu_at(most.pci)
        every_link = len(value_or(gpu.nvlinks, ())) if gpu else 0
        if len(links) == every_link > 1 and len({each.count for each in links}) == 1:
            continue  # A reset, which some diagnostics do, takes every link down together.
        evidence = [
            Evidence(growth_words(each), counted(each.count, "time"), "0", _SOURCE)
            for each in (links or [most])[:_MOST_SHOWN]
        ]
        action, advice = _REMEDIES["nvlink" if links else "ib"]
        severity = Severity.FAIL if most.count >= node.thresholds.flaps else None
        summary = f"{'an NVLink' if links else 'the link'} dropped under load"
        yield Fault(_subject(node, most), summary, evidence, severity, action, advice)
    yield PASS if {"ib.active", "nvlink.up"} & set(load.compared) else NOT_APPLICABLE


@rule("load.throttling")
def throttling(node: Node) -> Iterator[Outcome]:
    for gpu in _gpus(node):
        if isinstance(gpu, Missing):
            yield gpu
        elif isinstance(gpu.throttled_s, Missing):
            yield Unread(gpu.throttled_s, gpu.device)
        else:
            yield _throttling(gpu, dict(gpu.throttled_s), node)


def _throttling(gpu: GpuLoad, throttled_s: dict[str, float], node: Node) -> Outcome:
    # Against the time under load: a long idle start must not thin it out.
    span = max(value_or(gpu.busy_s, 0), *throttled_s.values()) if gpu.busy_s != 0 else gpu.watched_s
    held = {
        reason: seconds
        for reason in _SLOWDOWNS
        if (seconds := throttled_s.get(reason, 0)) >= 1
        and seconds * 100 >= span * node.thresholds.throttled_percent
    }
    if not held:
        return PASS
    words, action, advice, can_fail = _SLOWDOWNS[reason := next(iter(held))]
    evidence = [
        Evidence(_SLOWDOWNS[each][0], f"{duration(seconds)} of {duration(span)}", source=_SOURCE)
        for each, seconds in held.items()
    ]
    fails = can_fail and held[reason] >= max(_LASTING_S, span / 2)
    severity = Severity.FAIL if fails else None
    summary = f"{words} slowed the GPU down under load"
    return Fault(_subject(node, gpu), summary, evidence, severity, action, advice)


@rule("load.odd-gpu")
def odd_gpu(node: Node) -> Iterator[Outcome]:
    settled = {
        gpu.pci: (gpu, gpu.under_load)
        for gpu in _gpus(node)
        if isinstance(gpu, GpuLoad)
        and isinstance(gpu.under_load, UnderLoad)
        and gpu.under_load.seconds >= _SETTLED_S
    }
    for pci, (gpu, own) in settled.items():
        like = node.like_gpus(this) if (this := node.gpu_at(pci)) else []
        others = [settled[g.pci][1] for g in like if isinstance(g.pci, str) and g.pci in settled]
        if len(others) < 2:
            continue
        if own.power_w > median(each.power_w for each in others) * (1 + _SAME_WORK_SHARE):
            continue  # Heavier work is hotter, and meets the power cap sooner.
        degrees = median(each.temperature_c for each in others)
        clock = median(each.sm_clock_mhz for each in others)
        if own.sm_clock_mhz * 100 < clock * node.thresholds.slower_percent:
            how, what, seen, usual = "slower", "SM clock", own.sm_clock_mhz, f"{clock:.0f} MHz"
        elif own.temperature_c - degrees >= node.thresholds.hotter_c:
            how, what, seen, usual = "hotter", "temperature", own.temperature_c, f"{degrees:.0f} C"
        else:
            yield PASS
            continue
        level = f"{seen:.0f} {usual.split()[1]}"
        evidence = [Evidence(what, level, f"about {usual}, as its siblings", _SOURCE)]
        yield Fault(_subject(node, gpu), f"ran {how} than its siblings under equal load", evidence)
