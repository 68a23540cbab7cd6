"""One finding for each GPU or NVSwitch that logged errors, led by the first cause."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.checks.logged import REBOOTED, as_cleared, quote
from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.phrases import listed
from nodevet.checks.registry import rule
from nodevet.checks.xid_chains import Chain, Logged, build_chains
from nodevet.model.events import Grade, Kind
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.reading import Missing
from nodevet.rules.xids import Blame

_MOST_QUOTED = 3


@rule("xid.fault")
def gpu_faults(node: Node) -> Iterator[Outcome]:
    return _outcomes(node, "xid.fault")


@rule("xid.application")
def application_faults(node: Node) -> Iterator[Outcome]:
    return _outcomes(node, "xid.application")


@rule("xid.unknown")
def unknown_xids(node: Node) -> Iterator[Outcome]:
    return _outcomes(node, "xid.unknown")


@rule("sxid.fault")
def switch_faults(node: Node) -> Iterator[Outcome]:
    return _outcomes(node, "sxid.fault")


def _rule_for(chain: Chain) -> str:
    if chain.lead.event.kind is Kind.SXID:
        return "sxid.fault"
    if chain.lead.blame is Blame.UNKNOWN and chain.worst.blame is Blame.UNKNOWN:
        return "xid.unknown"
    harmless = chain.lead.blame is Blame.APPLICATION and chain.worst.blame is Blame.APPLICATION
    return "xid.application" if harmless else "xid.fault"


def _outcomes(node: Node, rule_id: str) -> Iterator[Outcome]:
    log = node.snapshot.log
    yield log if isinstance(log, Missing) else PASS
    by_device: dict[str | None, list[Chain]] = {}
    for chain in node.once(build_chains):
        if _rule_for(chain) == rule_id:
            by_device.setdefault(chain.lead.event.pci, []).append(chain)
    for chains in by_device.values():
        standing = [chain for chain in chains if not chain.lead.cleared]
        fault = _describe(standing or chains, node)
        if standing and len(standing) < len(chains) and not fault.note:
            fault = replace(
                fault, note="this device has logged errors before a reset or reboot too"
            )
        yield fault if standing else _cleared(fault, chains)


def _cleared(fault: Fault, chains: list[Chain]) -> Fault:
    """A fault that has struck in several boots is not cured by one more."""
    failures = (chain.lead for chain in chains if chain.severity is Severity.FAIL)
    boots = {lead.event.first.boot for lead in failures if lead.cleared == REBOOTED}
    if len(boots) < 2:
        return as_cleared(fault, chains[-1].lead.cleared or "")
    return replace(
        fault,
        severity=Severity.WARN,
        action=Action.WATCH,
        advice="have the GPU serviced if it happens again",
        note=f"this boot is clean so far, but it failed in {len(boots)} earlier ones",
    )


def _describe(chains: list[Chain], node: Node) -> Fault:
    main = max(chains, key=lambda chain: (chain.severity.rank, chain.worst.action.rank))
    lead, worst = main.lead, main.worst
    own = [each for chain in chains for each in chain.members]
    groups = _by_name([lead, worst, *(each for each in own if each not in (lead, worst))])
    evidence = [
        quote([each.event for each in groups[name]], name) for name in list(groups)[:_MOST_QUOTED]
    ]
    if rest := [each for name in list(groups)[_MOST_QUOTED:] for each in groups[name]]:
        evidence.append(Evidence("also", _tally(rest), source=rest[0].event.first.cite))
    if echoes := [each for chain in chains for each in chain.echoes]:
        devices = dict.fromkeys(_subject(each, node).device for each in echoes if each.event.pci)
        where = f"followed on {listed(devices, 4)}" if devices else "followed by"
        evidence.append(Evidence(where, _tally(echoes), source=echoes[0].event.first.cite))
    summary = lead.meaning if lead.name == "log" else f"{lead.name}: {lead.meaning}"
    if worst.severity is not lead.severity:
        summary += f"; then {worst.meaning}"
    if lead.event.grade is Grade.FOLLOW_ON:
        advice = "find the earlier Xid that this line names as its cause, and act on that"
        summary = f"{lead.name}: follows from an earlier Xid that is not in this log"
        return Fault(_subject(lead, node), summary, evidence, worst.severity, worst.action, advice)
    demands = (each for each in main.echoes if each.event.demand and each.severity is Severity.FAIL)
    cure = max((worst, *demands), key=lambda each: each.action.rank)
    return Fault(_subject(lead, node), summary, evidence, worst.severity, cure.action, cure.advice)


def _by_name(lines: list[Logged]) -> dict[str, list[Logged]]:
    groups: dict[str, dict[int, Logged]] = {}
    for each in lines:
        groups.setdefault(each.name, {})[id(each)] = each
    return {name: list(group.values()) for name, group in groups.items()}


def _tally(lines: list[Logged]) -> str:
    totals = {
        name: sum(each.event.count for each in group) for name, group in _by_name(lines).items()
    }
    return listed(
        f"{name.replace('log', 'other lines')} x{count:,}" for name, count in totals.items()
    )


def _subject(line: Logged, node: Node) -> Subject:
    event = line.event
    subject = node.subject_at(event.pci, "NVSwitch" if event.kind is Kind.SXID else "GPU")
    if event.serial and "serial" not in subject.detail:
        return replace(
            subject, detail=listed(filter(None, (subject.detail, f"serial {event.serial}")))
        )
    return subject
