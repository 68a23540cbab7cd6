"""A probe's figures against the node's own earlier ones."""

from collections import Counter
from collections.abc import Hashable, Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.probe_runs import probed_subject
from nodevet.checks.registry import rule
from nodevet.checks.windows import median
from nodevet.model.findings import Evidence
from nodevet.model.probes import Measurement, Unit, figure, in_words, likeness
from nodevet.model.reading import Missing

_FEWEST_EARLIER_RUNS = 2
_MOST_SHOWN = 4
_UNSTEADY = ("re_read",)  # It comes from memory, at whatever pace the CPUs have to spare.


@rule("probe.decline")
def decline(node: Node) -> Iterator[Outcome]:
    earlier: dict[Hashable, list[float]] = {}
    for run in node.history.probes:
        for each in run.measurements:
            if not isinstance(each.value, Missing) and each.value > 0:
                earlier.setdefault(likeness(run, each), []).append(each.value)
    fallen: list[tuple[Measurement, Evidence]] = []
    for run in node.snapshot.probes:
        for each in run.measurements:
            past = () if each.name in _UNSTEADY else earlier.get(likeness(run, each), ())
            if isinstance(value := each.value, Missing) or len(past) < _FEWEST_EARLIER_RUNS:
                continue
            usual = median(past)
            worse, better = (usual, value) if each.unit is Unit.SECONDS else (value, usual)
            if worse * 100 >= better * node.thresholds.probe_decline_percent:
                yield PASS
                continue
            what = in_words(each.name)
            what += f", {each.device} to {each.peer}" if each.peer else ""
            expected = f"about {figure(usual, each.unit)}, as in {len(past)} earlier runs"
            fallen.append((each, Evidence(what, figure(value, each.unit), expected, run.tool)))
    for (device, pci), evidence in _by_part(fallen).items():
        subject = probed_subject(node, device, pci)
        yield Fault(subject, "is slower than it was", evidence[:_MOST_SHOWN])


def _by_part(
    fallen: list[tuple[Measurement, Evidence]],
) -> dict[tuple[str, str | None], list[Evidence]]:
    """A pair goes to whichever of its ends has more to answer for."""

    def ends(each: Measurement) -> list[tuple[str, str | None]]:
        return [(each.device, each.pci), *([(each.peer, each.peer_pci)] if each.peer else [])]

    counts = Counter(end for each, _ in fallen for end in ends(each))
    parts: dict[tuple[str, str | None], list[Evidence]] = {}
    for each, evidence in fallen:
        parts.setdefault(max(ends(each), key=counts.__getitem__), []).append(evidence)
    return parts
