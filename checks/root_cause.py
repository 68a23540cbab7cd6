"""Findings that share a part become one finding on that part. The rest become its `related`."""

from msgspec.structs import replace

from nodevet.checks.chassis_cause import fold_chassis
from nodevet.checks.folding import Findings, absorb, each_cause, having
from nodevet.checks.node import Node
from nodevet.checks.nvlink import uses_switches
from nodevet.checks.nvlink_cause import GPU_GONE, fold_nvlinks
from nodevet.checks.phrases import listed
from nodevet.model.findings import Action, Evidence, Finding, Severity, Subject
from nodevet.model.pci import card_of
from nodevet.model.reading import value_or

_OFF_THE_BUS = ("gpu.lost", "gpu.not-in-driver", "pcie.unresponsive", "ib.adapter-failed")
_PORT_GONE = ("ib.port-down", "ib.port-init", "ib.rate", "ib.rail-missing", "ib.adapter-failed")
_FEELS_A_PORT = ("ib.count", "gdr.path", "affinity.nic-nearby", "affinity.nic-balance")
_LINK = ("pcie.width", "pcie.speed")
# Of two faults on one part, the one that says most about the cause leads.
_TELLING_FIRST = (*GPU_GONE, "pcie.unresponsive", "ib.adapter-failed", "xid.fault")
_SYMPTOMS = (
    "xid.fault",
    "gpu.temperature",
    "gpu.throttling",
    "gpu.hotter",
    "gpu.slower",
    "pcie.uplink",
    "ib.flapping",
    "ib.rate",
)
_TOTAL_OF = {
    "nvlink.error-rate": "nvlink.errors",
    "ib.error-rate": "ib.errors",
    "ib.flapping": "ib.errors",
    "pcie.replay-rate": "pcie.replays",
}
_RESTATES = ("baseline.degraded", "baseline.missing", "gpu.recovery-action")


def fold_by_cause(findings: Findings, node: Node) -> Findings:
    serious = [finding for finding in findings if finding.severity is not Severity.INFO]
    if len(serious) > 1:
        for fold in (
            fold_chassis,
            _driver,
            _switch,
            fold_nvlinks,
            _ports,
            _counts,
            _neighbours,
            _absent_part,
            _totals,
            _odd_version,
            _same_part,
        ):
            serious = fold(serious, node)
    return serious + [finding for finding in findings if finding.severity is Severity.INFO]


def _driver(findings: Findings, node: Node) -> Findings:
    """The services and modules that need the driver cannot run without it."""
    services = ("nvlink.fabric-manager", "nvlink.imex", "gdr.module")
    causes = ("driver.broken", "driver.mismatch")
    return each_cause(
        findings, causes, lambda c, e: c.severity is Severity.FAIL and e.rule in services
    )


def _switch(findings: Findings, node: Node) -> Findings:
    """All that is behind one PCIe switch is gone, or is narrow with it."""
    behind: dict[str, set[str]] = {}
    for part in (*node.graph.gpus, *node.graph.nics, *node.graph.drives):
        for switch in reversed(node.pci.uplinks(part.pci or "")):
            behind.setdefault(switch, set()).add(card_of(part.pci or ""))
    for switch, cards in behind.items():
        below = [f for f in findings if card_of(f.subject.pci or "") in cards]
        gone = having(below, *_OFF_THE_BUS)
        if len(cards) > 1 and {card_of(f.subject.pci or "") for f in gone} == cards:
            names = listed(dict.fromkeys(f.subject.device for f in gone))
            lead = replace(
                gone[0],
                rule="pcie.unresponsive",
                subject=Subject(
                    f"PCIe switch {switch}", switch, node.subject_at(switch, "").detail
                ),
                summary="every device behind the switch has gone",
                evidence=(Evidence("gone", names),),
                action=Action.REBOOT,
                advice="drain and power-cycle the node; have the switch checked if it returns",
                related=(),
            )
            findings = absorb(findings, gone[0], below, lead)
        elif own := [f for f in having(findings, *_LINK) if f.subject.pci == switch]:
            narrow = having(below, *_LINK)
            findings = absorb(findings, own[0], narrow if len(narrow) > 1 else [])
    return findings


def _ports(findings: Findings, node: Node) -> Findings:
    """A port that has gone leaves its GPU further from the network, and the count short."""

    def explains(cause: Finding, effect: Finding) -> bool:
        if cause.severity.rank < effect.severity.rank:
            return False
        if effect.rule == "baseline.drift":
            return all(evidence.what in ("nic_path", "name") for evidence in effect.evidence)
        return effect.rule in _FEELS_A_PORT or effect.rule.startswith("site.")

    findings = each_cause(
        findings, _PORT_GONE, lambda c, e: explains(c, e) and _is_local(c, e, node)
    )
    return each_cause(
        findings, ["baseline.degraded"], lambda c, e: e.rule == "ib.count" and _is_of_a_port(c)
    )


def _is_of_a_port(finding: Finding) -> bool:
    return any(evidence.what.startswith("port") for evidence in finding.evidence)


def _is_local(cause: Finding, effect: Finding, node: Node) -> bool:
    roots = [node.pci.ancestors(each.subject.pci or "")[-1:] for each in (cause, effect)]
    if effect.rule in ("ib.count", "affinity.nic-balance") or not all(roots):
        return not effect.rule.startswith("site.")
    return roots[0] == roots[1]


def _counts(findings: Findings, node: Node) -> Findings:
    """One count that falls short puts others out."""
    effects = {"gpu.count": "affinity.nic-balance", "ib.count": "ib.rail-missing"}
    return each_cause(findings, effects, lambda cause, f: f.rule == effects[cause.rule])


def _neighbours(findings: Findings, node: Node) -> Findings:
    """A part that has gone leaves those that were wired to it unlike their baseline."""

    def explains(cause: Finding, effect: Finding) -> bool:
        changed = {evidence.what for evidence in effect.evidence}
        if cause.rule in GPU_GONE or "GPU" in cause.subject.device:
            return effect.rule == "baseline.degraded" and changed == {"nvlinks_up"} and meshed
        return effect.rule == "baseline.drift" and changed <= {"nic_path", "name"}

    meshed = not uses_switches(node)
    return each_cause(findings, ["baseline.missing", *GPU_GONE], explains)


def _absent_part(findings: Findings, node: Node) -> Findings:
    """A baseline knows which part is missing, where a count knows only that one is."""
    counts = {"GPU": ("gpu.count",), "NVSwitch": ("nvlink.switch-count",)}

    def explains(cause: Finding, effect: Finding) -> bool:
        kind = next((kind for kind in counts if kind in cause.subject.device), None)
        rules = counts[kind] if kind else ("ib.rail-missing", "ib.count")
        return cause.severity is Severity.FAIL and effect.rule in rules

    return each_cause(findings, ["baseline.missing"], explains)


def _odd_version(findings: Findings, node: Node) -> Findings:
    """A version unlike both the siblings' and the baseline's is one matter."""
    facts = {"gpu.vbios-mixed": "vbios", "ib.firmware-mixed": "firmware"}

    def explains(cause: Finding, effect: Finding) -> bool:
        drifts = effect.rule == "baseline.drift" and effect.subject.device == cause.subject.device
        return drifts and {evidence.what for evidence in effect.evidence} == {facts[cause.rule]}

    return each_cause(findings, facts, explains)


def _totals(findings: Findings, node: Node) -> Findings:
    """A counter that is growing says more than its total does."""

    def explains(cause: Finding, effect: Finding) -> bool:
        return (
            effect.rule == _TOTAL_OF[cause.rule] and effect.subject.device == cause.subject.device
        )

    return each_cause(findings, _TOTAL_OF, explains)


def _same_part(findings: Findings, node: Node) -> Findings:
    """A part that fails has one finding. Warnings about other matters keep their own."""
    parts: dict[object, Findings] = {}
    for finding in findings:
        parts.setdefault(_part_of(finding, node), []).append(finding)
    for group in parts.values():
        failing = [f for f in group if f.severity is Severity.FAIL]
        if len(group) < 2 or not failing:
            continue
        lead = min(failing, key=_precedence)
        cure = max(failing, key=lambda f: (f.rule not in _RESTATES, f.action.rank))
        effects = [f for f in group if f.severity is Severity.FAIL or f.rule in _SYMPTOMS]
        with_cure = replace(lead, action=cure.action, advice=cure.advice)
        findings = absorb(findings, lead, [f for f in effects if f is not lead], with_cure)
    return findings


def _part_of(finding: Finding, node: Node) -> object:
    subject = finding.subject
    if finding.rule == "pcie.aer":  # A port counts the errors of the device below it.
        below = [
            g for g in node.all_gpus if node.pci.ancestors(value_or(g.pci, ""))[:1] == [subject.pci]
        ]
        if below:
            return below[0].label
    return id(finding) if subject.device in ("node", "host") else subject.device


def _precedence(finding: Finding) -> tuple[bool, bool, int]:
    telling = (
        _TELLING_FIRST.index(finding.rule)
        if finding.rule in _TELLING_FIRST
        else len(_TELLING_FIRST)
    )
    return finding.rule in _RESTATES, finding.action is not Action.REPLACE_GPU, telling
