"""The storage probe's figures against the drives' links, and against what the operator needs."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted
from nodevet.checks.probe_gds import link_words
from nodevet.checks.registry import rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.probes import ProbeRun, figure
from nodevet.model.reading import Missing, Why
from nodevet.topology.graph import Link

# Packet headers leave 80 to 90% of a link for data, so a drive that reads at this share of it is
# close to all that it can get.
_FULL_SHARE = 0.7
_NEEDS = {"need_read": "first_read", "need_write": "checkpoint_write"}


class _Ceiling(NamedTuple):
    rate: float  # Of the whole filesystem, if its data is spread evenly over the drives.
    link: Link
    behind: int  # The drives that the link serves.
    drives: int
    in_all: float  # However the data is spread.


def _runs(node: Node) -> Iterator[ProbeRun]:
    return (run for run in node.snapshot.probes if run.probe == "storage" and run.measurements)


def _rate(run: ProbeRun, name: str) -> float | None:
    values = (each.value for each in run.measurements if each.name == name)
    return next((value for value in values if not isinstance(value, Missing)), None)


def _ceiling(node: Node, run: ProbeRun) -> _Ceiling | None:
    drives = run.facts.get("drives", "").split()
    own = [link for address in drives if (link := node.graph.link_of(address))]
    # A hypervisor makes up the links of the drives that it emulates.
    if not drives or len(own) < len(drives) or node.host.virtual is True:
        return None
    served = Counter(hop for drive in drives for hop in (drive, *node.pci.uplinks(drive)))
    in_all = sum(link.gbs for link in own) * 1e9
    ceilings = [
        _Ceiling(link.gbs * 1e9 * len(drives) / behind, link, behind, len(drives), in_all)
        for hop, behind in served.items()
        if (link := node.graph.link_of(hop))
    ]
    return min(ceilings, key=lambda each: (each.rate, -each.link.possible_gbs))


def _why_cached(node: Node, run: ProbeRun) -> str:
    read, ceiling = _rate(run, "first_read"), _ceiling(node, run)
    if read and ceiling and read > ceiling.in_all and "served_by_cache" not in run.facts:
        return f"the drives' PCIe links carry only {figure(ceiling.in_all)}"
    return run.facts.get("served_by_cache", "")


@rule("io.cached")
def cached(node: Node) -> Iterator[Outcome]:
    for run in _runs(node):
        if (read := _rate(run, "first_read")) is None:
            continue
        if why := _why_cached(node, run):
            evidence = [Evidence("first read", f"{figure(read)}; {why}", source=run.tool)]
            yield Fault(Subject(run.source), "memory served the first read, not a disk", evidence)
        else:
            yield PASS


@rule("io.link-bound")
def link_bound(node: Node) -> Iterator[Outcome]:
    for run in _runs(node):
        read, ceiling = _rate(run, "first_read"), _ceiling(node, run)
        if "drives" not in run.facts or node.host.virtual is True:
            yield NOT_APPLICABLE
        elif ceiling is None:
            yield Unread(Missing(Why.ABSENT, "the drives' PCIe links cannot be read"), run.source)
        elif read is None or _why_cached(node, run):
            yield Unread(Missing(Why.ABSENT, "no read was timed on the drives"), run.source)
        else:
            full = _FULL_SHARE * ceiling.rate <= read <= ceiling.rate
            yield _held_back(node, run, read, ceiling) if full else PASS


def _held_back(node: Node, run: ProbeRun, read: float, ceiling: _Ceiling) -> Outcome:
    link, is_drive = ceiling.link, ceiling.link.address in run.facts["drives"].split()
    subject = node.subject_at(link.address, "NVMe")
    if not is_drive:
        subject = Subject(f"PCIe switch {link.address}", link.address)
    share = f"{figure(read)}, {read / ceiling.rate:.0%} of what this link allows"
    if ceiling.drives > 1:
        share += f" with {ceiling.behind} of {counted(ceiling.drives, 'drive')} behind it"
    evidence = [Evidence("first read", share, source=run.tool)]
    summary = f"its PCIe link holds {run.source} to {figure(read)}"
    if link.gbs < link.possible_gbs:
        best = link_words(link.possible_generation, link.possible_width, link.possible_gbs)
        now = link_words(link.generation, link.width, link.gbs)
        return Fault(subject, summary, [*evidence, Evidence("PCIe link", now, best, "sysfs")])
    device = node.pci.devices[link.address]
    own = ((device.max_generation, link.generation), (device.max_width, link.width))
    if is_drive and not any(isinstance(best, int) and best > now for best, now in own):
        return PASS  # It gives all that it was built for.
    now = link_words(link.generation, link.width, link.gbs)
    why = "the slot is slower than the drive" if is_drive else "the drives share this uplink"
    evidence.append(Evidence("PCIe link", f"{now}; {why}", source="sysfs"))
    advice = "nothing is broken; for more, give the drives faster slots"
    return Fault(subject, summary, evidence, Severity.INFO, Action.NONE, advice)


@rule("io.needed-rate")
def needed_rate(node: Node) -> Iterator[Outcome]:
    for run in _runs(node):
        evidence = []
        for need, name in _NEEDS.items():
            if need not in run.facts:
                continue
            rate, needed, what = _rate(run, name), float(run.facts[need]), name.replace("_", " ")
            if rate is None:
                yield Unread(Missing(Why.ABSENT, f"the {what} was not timed"), run.source)
            elif rate < needed:
                evidence.append(Evidence(what, figure(rate), f"{figure(needed)} or more", run.tool))
            elif why := _why_cached(node, run):
                yield Unread(Missing(Why.ABSENT, f"memory served the probe: {why}"), run.source)
            else:
                yield PASS
        if evidence:
            yield Fault(Subject(run.source), "is slower than you need", evidence)
