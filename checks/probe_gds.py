"""What gdsio measured and what gdscheck said, whether we ran them or someone saved them."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.phrases import listed
from nodevet.checks.probe_runs import probed_subject
from nodevet.checks.registry import rule
from nodevet.checks.windows import median
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.gds_pairs import GdsPair, gds_pairs
from nodevet.model.probes import Measurement, ProbeRun, figure
from nodevet.model.reading import Missing
from nodevet.topology.graph import PathClass

_Part = tuple[str, str | None]  # A GPU's name and address.
_WHOLE = Subject("GPUDirect Storage")
_FEWEST_SIBLINGS = 2
_MOST_SHOWN = 4


def link_words(generation: int, width: int, gbs: float) -> str:
    return f"Gen{generation} x{width} ({figure(gbs * 1e9)})"


def _runs(node: Node, tool: str) -> list[ProbeRun]:
    return [run for run in node.snapshot.probes if run.tool == tool]


def _figures(node: Node) -> list[Measurement]:
    return [each for run in _runs(node, "gdsio") for each in run.measurements]


def _distance(node: Node, pci: str | None) -> int | None:
    """The rank of the path from a GPU to the furthest of the folder's drives, if that is known."""
    drives = {at for run in _runs(node, "gdsio") for at in run.facts.get("drives", "").split()}
    if not drives or not (gpu := node.graph.part_at(pci or "")):
        return None
    paths = [(drive := node.graph.part_at(at)) and node.graph.path(gpu, drive) for at in drives]
    return max(path.rank for path in paths if path) if all(paths) else None


@rule("io.gds-path")
def gds_path(node: Node) -> Iterator[Outcome]:
    refusals: dict[str, list[ProbeRun]] = {}
    for run in _runs(node, "gdsio"):
        if reason := run.facts.get("no_direct_path"):
            refusals.setdefault(reason, []).append(run)
    for reason, runs in refusals.items():
        gpus = [run.facts["device"] for run in runs if "device" in run.facts]
        summary = "cuFile refused the direct path"
        summary += f" from {runs[0].facts['folder']} to {listed(gpus)}" if gpus else ""
        yield Fault(_WHOLE, summary, [Evidence("gdsio", reason, source=runs[0].source)])
    # Only our own runs forbid the fallback. A saved GPUD line may have gone through host memory.
    if any(each.name.startswith("gds_") and each.pci for each in _figures(node)):
        yield PASS
    for run in _runs(node, "gdscheck"):
        yield from _stated_path(run)


def _stated_path(run: ProbeRun) -> Iterator[Outcome]:
    def fault(summary: str, what: str, seen: str) -> Fault:
        return Fault(_WHOLE, summary, [Evidence(what, seen, source=run.source)])

    if "direct" in run.facts:
        yield PASS
    elif stores := run.facts.get("not_direct"):
        yield fault("no storage has a direct path to the GPUs", "unsupported", stores)
    if gpus := run.facts.get("gpus_unsupported"):
        yield fault(f"there is no direct path to {gpus}", "model not supported", gpus)
    if run.facts.get("force_compat_mode") == "true":
        yield fault("all data is forced through host memory", "force_compat_mode", "true")


@rule("io.gds-platform")
def gds_platform(node: Node) -> Iterator[Outcome]:
    for run in _runs(node, "gdscheck"):
        facts = run.facts
        if facts.get("platform") == "failed":
            seen = facts.get("platform_error", "failed")
            evidence = [Evidence("platform verification", seen, source=run.source)]
            yield Fault(_WHOLE, "gdscheck rejects this platform", evidence)
        elif "platform" in facts:
            yield PASS
        if ports := facts.get("acs"):
            evidence = [Evidence("ACS is on at", listed(ports.split(", ")), source=run.source)]
            severity = None if "direct" in facts else Severity.INFO
            advice = "on bare metal, turn ACS off on those ports if jobs use GPUDirect Storage"
            summary = "ACS sends direct transfers up through the CPU"
            yield Fault(_WHOLE, summary, evidence, severity, advice=advice)
        if warning := facts.get("iommu_warning"):
            evidence = [Evidence("gdscheck", warning, source=run.source)]
            advice = "see what direct transfers give with nodevet probe gds"
            yield Fault(_WHOLE, "the IOMMU is on", evidence, Severity.INFO, Action.NONE, advice)


@rule("io.gds-gain")
def gds_gain(node: Node) -> Iterator[Outcome]:
    slower: dict[bool, list[GdsPair]] = {}  # By whether the GPU shares a switch with the drives.
    for pair in gds_pairs(_figures(node)):
        if pair.direct * 100 >= pair.bounce * node.thresholds.probe_sibling_percent:
            yield PASS
        else:
            distance = _distance(node, pair.pci)
            near = distance is not None and distance <= PathClass.PXB.rank
            slower.setdefault(near, []).append(pair)
    for near, pairs in slower.items():
        evidence = [
            Evidence(
                " ".join(filter(None, (pair.device, "direct", pair.operation))),
                figure(pair.direct),
                f"{figure(pair.bounce)}, as through the bounce buffer",
                "gdsio",
            )
            for pair in pairs[:_MOST_SHOWN]
        ]
        gpus = list(dict.fromkeys(pair.device for pair in pairs if pair.device))
        subject, summary = _WHOLE, "direct transfers are slower than the bounce buffer"
        if len(gpus) == 1:
            one = next(pair for pair in pairs if pair.device)
            subject = probed_subject(node, one.device, one.pci)
        elif gpus:
            summary += f" for {listed(gpus)}"
        yield Fault(subject, summary, evidence, None if near else Severity.INFO)


@rule("io.gds-slow-gpu")
def gds_slow_gpu(node: Node) -> Iterator[Outcome]:
    slow: dict[_Part, list[Evidence]] = {}
    for (part, _), ways in _against_siblings(node).items():
        # A GPU that keeps up by one way has a sound link, and is only badly placed for the other.
        evidence = [each for each in ways if each is not None]
        slow.setdefault(part, []).extend(evidence if len(evidence) == len(ways) else ())
    for (device, pci), evidence in slow.items():
        yield _slow_gpu(node, device, pci, evidence) if evidence else PASS


def _against_siblings(node: Node) -> dict[tuple[_Part, str], list[Evidence | None]]:
    """By GPU and operation, one entry for each way: None where it keeps up."""
    alike: dict[tuple[str, object, object], dict[_Part, float]] = {}
    for each in _figures(node):
        if each.device and not isinstance(each.value, Missing):
            gpu, part = node.gpu_at(each.pci), (each.device, each.pci)
            key = (each.name, frozenset(each.setup.items()), gpu and gpu.name)
            rates = alike.setdefault(key, {})
            rates[part] = max(each.value, rates.get(part, 0))
    compared: dict[tuple[_Part, str], list[Evidence | None]] = {}
    for (name, *_), rates in alike.items():
        for part, rate in rates.items() if len(rates) > _FEWEST_SIBLINGS else ():
            usual = median([other for sibling, other in rates.items() if sibling != part])
            expected = f"{figure(usual)}, as its siblings"
            seen = Evidence(name.replace("_", " "), figure(rate), expected, "gdsio")
            slow = rate * 100 < usual * node.thresholds.probe_sibling_percent
            compared.setdefault((part, name.partition("_")[2]), []).append(seen if slow else None)
    return compared


def _slow_gpu(node: Node, device: str, pci: str | None, evidence: list[Evidence]) -> Fault:
    subject = probed_subject(node, device, pci)
    summary = "storage reaches it slower than its siblings"
    evidence = evidence[:_MOST_SHOWN]
    links = (node.graph.link_of(hop) for hop in (pci, *node.pci.uplinks(pci))) if pci else ()
    if narrow := [link for link in links if link and link.gbs < link.possible_gbs]:
        link = min(narrow, key=lambda each: each.gbs)
        now = link_words(link.generation, link.width, link.gbs)
        best = link_words(link.possible_generation, link.possible_width, link.possible_gbs)
        hop = Evidence(f"narrow hop, the link of {link.address}", now, best)
        return Fault(subject, summary, [*evidence, hop])
    distance = _distance(node, pci)
    others = (_distance(node, gpu.pci) for gpu in node.graph.gpus)
    if distance is None or any(other is not None and other < distance for other in others):
        advice = "it may only be further from the storage; nodevet probe gpu tests its link"
        return Fault(subject, summary, evidence, Severity.INFO, Action.NONE, advice)
    return Fault(subject, summary, evidence, action=Action.WATCH)
