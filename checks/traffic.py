"""Traffic over time: links that carry less than their share, and congestion."""

from collections.abc import Sequence

from nodevet.checks.gpu_trends import loaded_minutes
from nodevet.checks.node import NicPort, Node
from nodevet.checks.nvlink import links_of
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.rails import PortKind, is_active, is_beside_gpu, kind_of, ports_of
from nodevet.checks.registry import gpu_rule, port_rule
from nodevet.checks.windows import ENOUGH_MINUTES, median, no_history, recent_of, rise
from nodevet.model.findings import Evidence
from nodevet.model.gpu import FarEnd, Gpu
from nodevet.model.history import BUCKET_S, Bucket
from nodevet.model.metrics import gpu_key, port_key
from nodevet.model.rdma import INFINIBAND

_HISTORY = "history"
_FEWEST_TO_COMPARE = 4
_BUSY_BYTES_PER_S = 1e8  # Below this, uneven traffic is noise.
# A tick's length differs by adapter, so waiting is only compared between like ports.
_CONGESTED_TICKS_PER_S = 1e6
_CONGESTED_FACTOR = 10


def _per_second(buckets: Sequence[Bucket]) -> float:
    return rise(buckets) / (len(buckets) * BUCKET_S) if buckets else 0


def _starved(rate: float, usual: float, node: Node) -> bool:
    return usual >= _BUSY_BYTES_PER_S and rate * 100 < usual * node.thresholds.traffic_percent


def _share(what: str, rate: float, usual: float) -> Evidence:
    return Evidence(
        what, f"{rate / 1e9:.2f} GB/s", f"about {usual / 1e9:.2f} GB/s, as like links", _HISTORY
    )


@gpu_rule("nvlink.imbalance")
def nvlink_imbalance(gpu: Gpu, node: Node) -> Outcome:
    # Hardware spreads traffic over all the links to one peer, or to the switches, and no further.
    bundles: dict[object, list[int]] = {}
    for link in (link for link in links_of(gpu) if link.is_up):
        bundles.setdefault(
            FarEnd.SWITCH if link.far_end is FarEnd.SWITCH else link.far_pci, []
        ).append(link.index)
    bundles = {
        end: links
        for end, links in bundles.items()
        if len(links) > 2 and isinstance(end, str | FarEnd)
    }
    if not bundles:
        return NOT_APPLICABLE
    evidence = []
    for links in bundles.values():
        sent = {n: recent_of(node, "nvlink.sent_bytes", gpu_key(gpu), str(n)) for n in links}
        if min(map(len, sent.values())) < ENOUGH_MINUTES:
            return no_history(node)
        rates = {number: _per_second(buckets) for number, buckets in sent.items()}
        usual = median(rates.values())
        evidence += [
            _share(f"link {n}", rate, usual)
            for n, rate in rates.items()
            if _starved(rate, usual, node)
        ]
    summary = "an NVLink carries much less than its share"
    return Fault(node.gpu_subject(gpu), summary, evidence) if evidence else PASS


def _rails(this: NicPort, node: Node) -> list[NicPort]:
    """This port's like rails, or none if it is no rail or they are too few to compare."""
    rails = node.once(_rails_of, kind_of(this), this.port.rate_gbps)
    return rails if len(rails) >= _FEWEST_TO_COMPARE and _is_rail(this, node) else []


def _is_rail(this: NicPort, node: Node) -> bool:
    return is_active(this.port) and is_beside_gpu(this.nic, node) is not False


def _rails_of(node: Node, kind: PortKind, rate: object) -> list[NicPort]:
    return [p for p in ports_of(node, kind) if p.port.rate_gbps == rate and _is_rail(p, node)]


def _rate(each: NicPort, metric: str, node: Node) -> float:
    return _per_second(recent_of(node, metric, port_key(*each)))


def _sent_by_rails(node: Node, kind: PortKind, rate: object) -> list[tuple[NicPort, float]]:
    return [(p, _rate(p, "ib.sent_bytes", node)) for p in node.once(_rails_of, kind, rate)]


@port_rule("ib.imbalance")
def port_imbalance(this: NicPort, node: Node) -> Outcome:
    rails = _rails(this, node)
    # Beyond one for each GPU, a quiet port may serve another network.
    if not rails or len(rails) > len(node.gpus):
        return NOT_APPLICABLE
    if len(recent_of(node, "ib.sent_bytes", port_key(*this))) < ENOUGH_MINUTES:
        return no_history(node)
    if any(len(minutes) < ENOUGH_MINUTES for minutes in node.once(loaded_minutes).values()):
        return PASS  # A job on some of the GPUs leaves some of the rails idle.
    rate = _rate(this, "ib.sent_bytes", node)
    rates = node.once(_sent_by_rails, kind_of(this), this.port.rate_gbps)
    usual = median(sent for _, sent in rates)
    if not _starved(rate, usual, node):
        return PASS
    summary = "the port carries much less than the other rails"
    return Fault(node.port_subject(*this), summary, [_share("sent", rate, usual)])


@port_rule("ib.congestion")
def congestion(this: NicPort, node: Node) -> Outcome:
    rails = _rails(this, node)
    if not rails or this.port.link_layer != INFINIBAND:
        return NOT_APPLICABLE
    if len(recent_of(node, "ib.transmit_wait", port_key(*this))) < ENOUGH_MINUTES:
        return no_history(node)
    rates = node.once(_sent_by_rails, kind_of(this), this.port.rate_gbps)
    sending = [p for p, sent in rates if sent >= _BUSY_BYTES_PER_S and p != this]
    waits = _rate(this, "ib.transmit_wait", node)
    if len(sending) < _FEWEST_TO_COMPARE - 1 or waits < _CONGESTED_TICKS_PER_S:
        return PASS
    usual = median(_rate(each, "ib.transmit_wait", node) for each in sending)
    if waits < usual * _CONGESTED_FACTOR:
        return PASS
    evidence = [
        Evidence(
            "waiting for credit",
            f"{waits:,.0f} ticks/s",
            f"about {usual:,.0f}, as like ports",
            _HISTORY,
        )
    ]
    return Fault(
        node.port_subject(*this), "the fabric holds this port back more than the others", evidence
    )
