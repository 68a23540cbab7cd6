"""GPUs over time: throttling that lasts, memory that wears, and one GPU unlike its siblings."""

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.registry import gpu_rule
from nodevet.checks.windows import (
    ENOUGH_MINUTES,
    mean,
    median,
    no_history,
    parts_of,
    recent_of,
    rise,
)
from nodevet.model.findings import Action, Evidence, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.metrics import gpu_key
from nodevet.model.reading import Missing, Why, is_missing

_HISTORY = "history"
_LOADED_PERCENT = 80
_FEWEST_SIBLINGS = 2
_SAME_WORK_SHARE = 0.1  # Utilisation alone cannot tell a light kernel from a heavy one; power can.
_UNLOADED = Missing(Why.ABSENT, "the GPUs have not been under equal load lately")
_SLOWDOWNS = {  # The words, the action, and whether it can fail the node.
    "power-brake": ("the power brake", Action.CHECK_POWER, True),
    "thermal": ("heat", Action.CHECK_COOLING, False),
    "hardware": ("hardware slowdown", Action.CHECK_POWER, True),
}


@gpu_rule("gpu.throttling")
def throttling(gpu: Gpu, node: Node) -> Outcome:
    watched = {r: recent_of(node, "gpu.slowdown", gpu_key(gpu), r) for r in _SLOWDOWNS}
    if len(watched["thermal"]) < ENOUGH_MINUTES:
        return no_history(node)
    shares = {reason: mean(buckets) * 100 for reason, buckets in watched.items()}
    named = [
        reason for reason, share in shares.items() if share >= node.thresholds.throttled_percent
    ]
    if not named:
        return PASS
    words, action, _ = _SLOWDOWNS[named[0]]
    minutes = len(watched["thermal"])
    evidence = [
        Evidence(
            _SLOWDOWNS[reason][0],
            f"{shares[reason]:.0f}% of the last {minutes} min",
            source=_HISTORY,
        )
        for reason in named
    ]
    fails = any(_SLOWDOWNS[reason][2] and shares[reason] >= 50 for reason in named)
    part = "the fans and the airflow" if action is Action.CHECK_COOLING else "the power supplies"
    return Fault(
        node.gpu_subject(gpu),
        f"{words} keeps slowing the GPU down",
        evidence,
        Severity.FAIL if fails else Severity.WARN,
        action,
        f"check {part}",
    )


@gpu_rule("gpu.ecc-growth")
def ecc_growth(gpu: Gpu, node: Node) -> Outcome:
    if is_missing(gpu.ecc_corrected, Why.UNSUPPORTED):
        return NOT_APPLICABLE
    buckets = parts_of(node, "gpu.ecc_corrected", gpu_key(gpu)).get("")
    if buckets is None:
        return no_history(node)
    grown, limit = rise(buckets), node.thresholds.ecc_corrected_per_hour
    if grown < limit:
        return PASS
    evidence = [
        Evidence("corrected in the last hour", f"{grown:,}", f"fewer than {limit:,}", _HISTORY)
    ]
    return Fault(node.gpu_subject(gpu), "corrected ECC errors are growing", evidence)


def loaded_minutes(node: Node) -> dict[str, set[float]]:
    """By GPU, the recent minutes that it spent wholly busy."""
    return {
        key: {
            b.start
            for b in recent_of(node, "gpu.utilization_percent", key)
            if b.mean >= _LOADED_PERCENT
        }
        for key in map(gpu_key, node.gpus)
    }


def _beside_siblings(gpu: Gpu, node: Node, *metrics: str) -> list[tuple[float, float]] | Outcome:
    """For each metric, this GPU's mean and its siblings' median, over the minutes all were busy."""
    like = node.like_gpus(gpu)
    if len(like) < _FEWEST_SIBLINGS:
        return NOT_APPLICABLE
    if not recent_of(node, "gpu.utilization_percent", gpu_key(gpu)):
        return no_history(node)
    loaded = node.once(loaded_minutes)
    own = loaded[gpu_key(gpu)]
    peers = [key for key in map(gpu_key, like) if len(own & loaded[key]) >= ENOUGH_MINUTES]
    minutes = own.intersection(*(loaded[key] for key in peers))
    if len(peers) < _FEWEST_SIBLINGS or len(minutes) < ENOUGH_MINUTES:
        return _UNLOADED

    def level(metric: str, key: str) -> float:
        return mean([bucket for bucket in recent_of(node, metric, key) if bucket.start in minutes])

    levels = [(level(m, gpu_key(gpu)), median(level(m, key) for key in peers)) for m in metrics]
    return levels if all(own and usual for own, usual in levels) else _UNLOADED


@gpu_rule("gpu.hotter")
def hotter(gpu: Gpu, node: Node) -> Outcome:
    levels = _beside_siblings(gpu, node, "gpu.temperature_c", "gpu.power_w")
    if not isinstance(levels, list):
        return levels
    (degrees, usual), (watts, usual_watts) = levels
    if degrees - usual < node.thresholds.hotter_c:
        return PASS
    if watts > usual_watts * (1 + _SAME_WORK_SHARE):
        return _UNLOADED
    evidence = [
        Evidence(
            "temperature", f"{degrees:.0f} C", f"about {usual:.0f} C, as its siblings", _HISTORY
        ),
        Evidence("power", f"{watts:.0f} W, its siblings {usual_watts:.0f} W", source=_HISTORY),
    ]
    return Fault(node.gpu_subject(gpu), "runs hotter than its siblings under equal load", evidence)


@gpu_rule("gpu.slower")
def slower(gpu: Gpu, node: Node) -> Outcome:
    levels = _beside_siblings(gpu, node, "gpu.sm_clock_mhz", "gpu.power_w")
    if not isinstance(levels, list):
        return levels
    (clock, usual), (watts, usual_watts) = levels
    if clock * 100 >= usual * node.thresholds.slower_percent:
        return PASS
    if watts > usual_watts * (1 + _SAME_WORK_SHARE):  # Heavier work meets the power cap sooner.
        return _UNLOADED
    evidence = [
        Evidence(
            "SM clock", f"{clock:.0f} MHz", f"about {usual:.0f} MHz, as its siblings", _HISTORY
        )
    ]
    for reason in parts_of(node, "gpu.slowdown", gpu_key(gpu)):
        if share := round(100 * mean(recent_of(node, "gpu.slowdown", gpu_key(gpu), reason))):
            evidence.append(
                Evidence(f"{reason} slowdown", f"{share}% of the time", source=_HISTORY)
            )
    return Fault(node.gpu_subject(gpu), "runs slower than its siblings under equal load", evidence)
