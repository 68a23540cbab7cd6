"""Links over time: flaps, and error counters that are growing."""

import math
from collections.abc import Sequence

from nodevet.checks.node import NicPort, Node
from nodevet.checks.nvlink import RETRAINING_COUNTERS, links_of
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import counted
from nodevet.checks.rails import is_beside_gpu
from nodevet.checks.registry import gpu_rule, port_rule
from nodevet.checks.windows import minutes_ago, no_history, parts_of, recent, rise
from nodevet.model.findings import Evidence, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.history import BUCKET_S, Bucket
from nodevet.model.metrics import gpu_key, port_key
from nodevet.model.pci import GENERATION_BY_GTS
from nodevet.model.rdma import PortState
from nodevet.model.reading import value_or

_HISTORY = "history"
_MOST_SHOWN = 6
_REPLAYS_PER_GT_LANE = 0.06  # In a minute: one error in 10^12 bits, as DCGM has it.
_GTS = {generation: gts for gts, generation in GENERATION_BY_GTS.items()}
_BURST_COUNTERS = (
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
)


def _last_change(node: Node, buckets: Sequence[Bucket], field: str) -> str:
    return minutes_ago(node, next(each for each in reversed(buckets) if getattr(each, field)))


def _growth(node: Node, what: str, buckets: Sequence[Bucket]) -> Evidence:
    seen = (
        f"{rise(buckets):,} more in the last hour, the latest {_last_change(node, buckets, 'rise')}"
    )
    return Evidence(what, seen, source=_HISTORY)


@port_rule("ib.flapping")
def port_flapping(this: NicPort, node: Node) -> Outcome:
    active = parts_of(node, "ib.active", port_key(*this)).get("")
    if active is None:
        return no_history(node)
    # The counter catches the drops that are too short for a sample to see.
    downed = parts_of(node, "ib.errors", port_key(*this)).get("link_downed", ())
    seen = sum(bucket.falls for bucket in active)
    drops = max(seen, rise(downed))
    if not drops or (drops == 1 and this.port.state is PortState.DOWN):  # That is ib.port-down's.
        return PASS
    latest = _last_change(node, active, "falls") if seen else _last_change(node, downed, "rise")
    evidence = [Evidence("drops in the last hour", f"{drops}, the latest {latest}", "0", _HISTORY)]
    fails = drops >= node.thresholds.flaps and is_beside_gpu(this.nic, node) is not False
    summary = "the link has dropped within the last hour"
    return Fault(node.port_subject(*this), summary, evidence, None if fails else Severity.WARN)


@gpu_rule("nvlink.flapping")
def nvlink_flapping(gpu: Gpu, node: Node) -> Outcome:
    states = parts_of(node, "nvlink.up", gpu_key(gpu))
    if not states:
        return no_history(node) if links_of(gpu) else NOT_APPLICABLE
    up = {str(link.index) for link in links_of(gpu) if link.is_up}
    drops = {link: sum(bucket.falls for bucket in buckets) for link, buckets in states.items()}
    # A GPU reset or a change of MIG mode takes every link down together.
    together = min(drops.values()) if len(drops) > 1 else 0
    drops = {link: n - together for link, n in drops.items() if n - together > (link not in up)}
    if not drops:
        return PASS
    evidence = [
        Evidence(
            f"link {link}",
            f"{counted(count, 'drop')} in the last hour,"
            f" the latest {_last_change(node, states[link], 'falls')}",
            source=_HISTORY,
        )
        for link, count in list(drops.items())[:_MOST_SHOWN]
    ]
    severity = None if max(drops.values()) >= node.thresholds.flaps else Severity.WARN
    return Fault(
        node.gpu_subject(gpu), "an NVLink has dropped within the last hour", evidence, severity
    )


@gpu_rule("nvlink.error-rate")
def nvlink_error_rate(gpu: Gpu, node: Node) -> Outcome:
    counters, limits = parts_of(node, "nvlink.errors", gpu_key(gpu)), node.thresholds
    if not counters:
        return no_history(node) if any(link.is_up for link in links_of(gpu)) else NOT_APPLICABLE
    evidence, fails = [], False
    for part, buckets in counters.items():
        link, _, name = part.partition(":")
        retrained, grown = name in RETRAINING_COUNTERS, rise(buckets)
        if grown >= (limits.nvlink_recoveries if retrained else limits.nvlink_errors_per_hour):
            evidence.append(_growth(node, f"link {link} {name} errors", buckets))
            storm = any(
                b.rise >= limits.nvlink_errors_per_second * BUCKET_S for b in recent(node, buckets)
            )
            fails |= storm or (retrained and grown >= limits.flaps)
    if not evidence:
        return PASS
    severity = None if fails else Severity.WARN
    return Fault(
        node.gpu_subject(gpu), "NVLink errors are growing", evidence[:_MOST_SHOWN], severity
    )


@port_rule("ib.error-rate")
def port_error_rate(this: NicPort, node: Node) -> Outcome:
    counters = parts_of(node, "ib.errors", port_key(*this))
    if this.port.state is PortState.DOWN:
        return NOT_APPLICABLE
    if not counters:
        return no_history(node)
    evidence = [
        _growth(node, name, buckets)
        for name, buckets in counters.items()
        if name != "link_downed"
        and rise(buckets) >= (1 if name in _BURST_COUNTERS else node.thresholds.ib_errors_per_hour)
    ]
    return (
        Fault(node.port_subject(*this), "link errors are growing", evidence) if evidence else PASS
    )


@gpu_rule("pcie.replay-rate")
def replay_rate(gpu: Gpu, node: Node) -> Outcome:
    buckets = recent(node, parts_of(node, "gpu.pcie_replays", gpu_key(gpu)).get("", ()))
    if not buckets:
        return no_history(node)
    # By the link at its best: an idle one is slower, but was not when the errors came.
    gts = _GTS.get(value_or(gpu.pcie_max_generation, 0), max(_GTS.values()))
    limit = math.ceil(_REPLAYS_PER_GT_LANE * gts * value_or(gpu.pcie_max_width, 16))
    over = [bucket for bucket in buckets if bucket.rise > limit]
    if len(over) < 2:  # One burst is what retraining on a change of speed looks like.
        return PASS
    most = max(bucket.rise for bucket in over)
    seen = f"up to {most:,.0f}, over the limit in {len(over)} of the last {len(buckets)} minutes"
    evidence = [Evidence("replays a minute", seen, f"at most {limit}", _HISTORY)]
    return Fault(node.gpu_subject(gpu), "the PCIe link keeps resending packets", evidence)
