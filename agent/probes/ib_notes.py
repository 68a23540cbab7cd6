"""What the runs of probe ib show that placement and GPUDirect RDMA gain."""

from collections.abc import Iterator, Mapping
from statistics import median

from nodevet.agent.probes.perftest import Trial
from nodevet.model.probes import Unit, figure

Results = Mapping[Trial, Mapping[str, float]]  # By the lane's GPU.


def gains(results: Results, queue_pairs: int, pcie_rate: float | None) -> Iterator[str]:
    """Each compares the medians of the lanes that made both runs."""

    def both(one: Trial, other: Trial) -> tuple[float, float] | None:
        first, second = results.get(one, {}), results.get(other, {})
        lanes = [lane for lane in first if first[lane] and second.get(lane)]
        if not lanes or one == other:
            return None
        return median(first[lane] for lane in lanes), median(second[lane] for lane in lanes)

    host = Trial(queue_pairs)
    if pair := both(Trial(queue_pairs, on_gpu=True), host):
        direct, from_host = pair
        note = (
            f"GPUDirect RDMA: {figure(direct)} from GPU memory, "
            f"{direct / from_host:.0%} of the rate from host memory"
        )
        if pcie_rate:
            staged = 1 / (1 / from_host + 1 / pcie_rate)
            note += f", and {direct / staged:.1f} times the {figure(staged)} "
            note += "estimated for copying to the host and then sending"
        yield note
    if pair := both(host, Trial(queue_pairs, far=True)):
        yield _change("NUMA placement", pair, "beside the adapter", "from a far NUMA node")
    if pair := both(host, Trial()):
        yield _change("queue pairs", pair, f"with {queue_pairs}", "with 1")
    if pair := both(Trial(latency=True), Trial(latency=True, far=True)):
        near, far = (figure(seconds, Unit.SECONDS) for seconds in pair)
        yield f"NUMA placement: a small read takes {near} beside the adapter, and {far} from afar"


def _change(what: str, pair: tuple[float, float], one: str, other: str) -> str:
    gain = pair[0] / pair[1] - 1
    return f"{what}: {figure(pair[0])} {one}, {gain:+.0%} on {figure(pair[1])} {other}"
