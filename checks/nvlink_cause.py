"""Dead NVLinks become one finding: on the service, switch, GPU or edge that explains them."""

from collections import Counter

from msgspec.structs import replace

from nodevet.checks.folding import Findings, absorb, each_cause, having
from nodevet.checks.node import Node
from nodevet.checks.nvlink import links_of, uses_switches
from nodevet.checks.nvlink_graph import edge_subject
from nodevet.checks.phrases import counted, listed
from nodevet.model.findings import Action, Evidence, Finding, Subject
from nodevet.model.reading import Missing

GPU_GONE = ("gpu.lost", "gpu.hung", "gpu.not-in-driver", "gpu.count")
_NVLINKS = ("nvlink.down", "nvlink.graph")


def fold_nvlinks(findings: Findings, node: Node) -> Findings:
    for fold in (_fabric_manager, _nvswitch, _mesh, _bridges):
        findings = fold(findings, node)
    return findings


def _fabric_manager(findings: Findings, node: Node) -> Findings:
    none_up = not any(link.is_up for gpu in node.all_gpus for link in links_of(gpu))
    effects = ("nvlink.fabric", *(_NVLINKS if none_up else ()))
    return each_cause(findings, ["nvlink.fabric-manager"], lambda _, f: f.rule in effects)


def _nvswitch(findings: Findings, node: Node) -> Findings:
    """Every GPU of a board lacks its links to the same NVSwitch."""
    down = having(findings, *_NVLINKS)
    if absent := having(findings, "nvlink.switch-count"):
        return absorb(findings, absent[0], down)
    if len(down) < 2 or not uses_switches(node):
        return findings
    ends = Counter(link.far_pci for gpu in node.all_gpus for link in links_of(gpu) if link.is_up)
    # A GPU that has all of its links is not asked where they lead: it reaches every switch.
    unnamed = any(isinstance(end, Missing) for end in ends)
    silent = [] if unnamed else [s.address for s in node.nvswitches if not ends[s.address]]
    lost = {
        tuple(link.index for link in links_of(gpu) if not link.is_up)
        for gpu in node.all_gpus
        if any(link.is_up for link in links_of(gpu))
    }
    if len(silent) == 1:
        subject = node.subject_at(silent[0], "NVSwitch")
    elif len(down) == len(node.gpus) and len(lost) == 1:  # The switches are hidden from the host.
        subject = Subject("NVSwitch", None, f"the one at the end of NVLinks {listed(lost.pop())}")
    else:
        return findings
    lead = replace(
        down[0],
        subject=subject,
        summary=f"{counted(len(down), 'GPU')} have lost their links to this switch",
        evidence=(
            Evidence("GPUs", listed((f.subject.device for f in down), 16)),
            *down[0].evidence,
        ),
        action=Action.REBOOT,
        advice="drain and reboot the node; have the switch serviced if its links stay down",
    )
    logged = [f for f in findings if f.subject.pci and f.subject.pci == subject.pci]
    return absorb(findings, down[0], [*down, *logged], lead)


def _mesh(findings: Findings, node: Node) -> Findings:
    """Where GPUs are wired to each other, a dead link shows at both of its ends."""
    down = having(findings, *_NVLINKS)
    if not down or uses_switches(node):
        return findings
    reaches = {part.label: reach for part, reach in node.graph.reaches.items()}
    lacking = {
        f.subject.device: reaches[f.subject.device].down
        for f in down
        if f.subject.device in reaches
    }
    gone = having(findings, *GPU_GONE)
    per_gpu = max((reach.up + reach.down for reach in reaches.values()), default=0)
    if gone and sum(lacking.values()) <= per_gpu * len(gone):
        return absorb(findings, gone[0], down)
    if len(down) == 2 and len(node.graph.nvlinks_down) == 1:
        [(pair, count)] = node.graph.nvlinks_down.items()
        if {f"GPU {index}" for index in pair} == set(lacking):
            left = (node.graph.nvlinks or {}).get(pair, 0)
            summary = f"{count} of {counted(count + left, 'NVLink')} down between them"
            return absorb(findings, down[0], down, _on_edge(down, pair, summary, node))
    worst = max(down, key=lambda f: lacking.get(f.subject.device, 0))
    if len(down) > 2 and lacking.get(worst.subject.device, 0) * 2 == sum(lacking.values()) > 0:
        return absorb(findings, worst, down)
    return findings


def _bridges(findings: Findings, node: Node) -> Findings:
    """Two cards that are bridged only to each other lose the same links."""
    pairs = node.graph.nvlinks or {}
    peers = Counter(index for pair in pairs for index in pair)
    for pair in (pair for pair in pairs if peers[pair[0]] == peers[pair[1]] == 1):
        names = {f"GPU {index}" for index in pair}
        ends = [f for f in having(findings, "nvlink.down") if f.subject.device in names]
        if len(ends) == 2 and ends[0].summary == ends[1].summary and not uses_switches(node):
            lead = _on_edge(ends, pair, f"{ends[0].summary} between them", node)
            advice = "reset both GPUs, or reboot; reseat their bridges if the link stays down"
            findings = absorb(findings, ends[0], ends, replace(lead, advice=advice))
    return findings


def _on_edge(ends: Findings, pair: tuple[int, int], summary: str, node: Node) -> Finding:
    evidence = (replace(e, what=f"{f.subject.device}: {e.what}") for f in ends for e in f.evidence)
    return replace(
        ends[0],
        subject=edge_subject(node, *pair),
        summary=summary,
        evidence=tuple(evidence),
        advice="reset both GPUs, or reboot; have them serviced if the link stays down",
    )
