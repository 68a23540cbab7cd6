"""Blames the chassis for what it does to the GPUs."""

from msgspec.structs import replace

from nodevet.checks.folding import Findings, absorb, each_cause, having
from nodevet.checks.node import Node
from nodevet.checks.phrases import counted
from nodevet.model.findings import Action, Finding, Severity

_OF_POWER = ("gpu.power-brake", "gpu.hw-slowdown")
_OF_HEAT = ("gpu.thermal-slowdown", "gpu.temperature")


def fold_chassis(findings: Findings, node: Node) -> Findings:
    findings = each_cause(findings, ["chassis.supply"], _is_its_own_fan)
    ours = [finding for finding in findings if finding.rule.startswith("chassis.")]
    power = [finding for finding in ours if finding.action is Action.CHECK_POWER]
    cooling = [finding for finding in ours if finding.action is Action.CHECK_COOLING]
    braked, hot = having(findings, *_OF_POWER), having(findings, *_OF_HEAT)
    if power and _is_shared(braked, node):
        findings = _blame(findings, power, braked, "slowed down")
    # A fan cools a zone, which may hold one GPU. Hot air reaches them all.
    if not _is_shared(hot, node):
        cooling = [finding for finding in cooling if finding.subject.device != "inlet"]
    if cooling and hot:
        findings = _blame(findings, cooling, hot, "too hot")
    return findings


def _is_its_own_fan(supply: Finding, other: Finding) -> bool:
    return other.rule == "chassis.fan" and other.subject == supply.subject


def _gpus(effects: Findings) -> int:
    return len({finding.subject.device for finding in effects})


def _is_shared(effects: Findings, node: Node) -> bool:
    """One GPU alone among several has a fault of its own."""
    return _gpus(effects) > 1 or _gpus(effects) == len(node.gpus) == 1


def _blame(findings: Findings, causes: Findings, effects: Findings, how: str) -> Findings:
    cause = min(causes, key=lambda each: (-each.severity.rank, each.rule == "chassis.event"))
    count = _gpus(effects)
    fails = any(effect.severity is Severity.FAIL for effect in effects)
    drain = "drain the node; " if fails and not cause.advice.startswith("drain") else ""
    lead = replace(
        cause,
        summary=f"{cause.summary}; {counted(count, 'GPU')} {'is' if count == 1 else 'are'} {how}",
        advice=drain + cause.advice,
    )
    others = [each for each in causes if each is not cause]
    return absorb(findings, cause, [*others, *effects], lead)
