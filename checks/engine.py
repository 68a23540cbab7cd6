"""Runs the checks on a snapshot and reaches a verdict."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from nodevet.checks.all_rules import checks_for
from nodevet.checks.inventory import take_inventory
from nodevet.checks.load_cause import fold_load
from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome, Unread
from nodevet.checks.registry import Check
from nodevet.checks.root_cause import fold_by_cause
from nodevet.model.events import Grade, Kind
from nodevet.model.findings import (
    EventTally,
    Finding,
    NotChecked,
    Report,
    Severity,
    Status,
    Verdict,
)
from nodevet.model.history import History
from nodevet.model.reading import Missing, Why, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.rule_docs import rule_doc
from nodevet.rules.settings import Settings

_OUR_OWN_FAILURE = (Why.TIMED_OUT, Why.CRASHED)


def judge(
    snapshot: Snapshot,
    settings: Settings,
    rules: Collection[str] | None = None,
    history: History | None = None,
) -> Report:
    node = Node(snapshot, settings, history)
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    statuses = {}
    judged_something = False
    for rule, check in checks_for(settings).items():
        if rules is not None and rule not in rules:
            continue
        outcomes = _run(check, node)
        found = [_finding(rule, each, node) for each in outcomes if isinstance(each, Fault)]
        gaps = _gaps(rule, outcomes)
        statuses[rule] = _status(bool(found), bool(gaps), PASS in outcomes)
        judged_something |= bool(found) or PASS in outcomes
        findings += found
        not_checked += gaps
    findings = fold_by_cause(fold_load(findings), node)
    findings.sort(key=lambda finding: -finding.severity.rank)
    return Report(
        host=snapshot.hostname,
        time=snapshot.time,
        simulated=snapshot.simulated,
        verdict=_verdict(findings, not_checked, judged_something),
        inventory=take_inventory(node),
        findings=tuple(findings),
        not_checked=tuple(not_checked),
        events=_tally(snapshot),
        statuses=statuses,
        profile=" and ".join(profile.name for profile in node.profiles) or None,
        inputs=snapshot.inputs,
        probes=snapshot.probes,
        load=snapshot.load,
        ignored=tuple(sorted(node.ignored)),
    )


def _run(check: Check, node: Node) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        for each in check(node):
            if not (
                isinstance(each, Fault) and node.ignores(each.subject.device, each.subject.pci)
            ):
                outcomes.append(each)
    except Exception as error:  # A bug in one rule must not hide what the others find.
        outcomes.append(Missing(Why.CRASHED, f"the rule crashed ({type(error).__name__}: {error})"))
    return outcomes


def _finding(rule: str, fault: Fault, node: Node) -> Finding:
    doc = node.settings.affinity[rule].doc if rule in node.settings.affinity else rule_doc(rule)
    subject = fault.subject
    index = subject.device.removeprefix("GPU ")  # nvidia-smi takes that in place of an address.
    names = {
        "pci": subject.pci or (index if index.isdigit() else "ADDRESS"),
        "device": subject.device,
        "adapter": subject.device.split(":")[0],
    }
    advice = re.sub(r"<(\w+)>", lambda m: names.get(m[1]) or m[0], fault.advice or doc.advice)
    severity = fault.severity or doc.severity
    # A rule informs about what is harmless or cleared, which an override must not make a failure.
    if severity is not Severity.INFO or doc.severity is Severity.INFO:
        severity = node.settings.severity.get(rule, severity)
    return Finding(
        rule=rule,
        severity=severity,
        subject=subject,
        summary=fault.summary,
        evidence=tuple(fault.evidence),
        action=fault.action or doc.action,
        advice=advice,
        note=fault.note,
        host=node.snapshot.hostname,
    )


def _gaps(rule: str, outcomes: Iterable[Outcome]) -> list[NotChecked]:
    devices: dict[tuple[str, str, bool], dict[str, None]] = {}
    for outcome in outcomes:
        gap = Unread(outcome) if isinstance(outcome, Missing) else outcome
        if isinstance(gap, Unread):
            blinding = gap.blinding or gap.missing.why in _OUR_OWN_FAILURE
            key = (gap.missing.detail, gap.missing.remedy, blinding)
            devices.setdefault(key, {})[gap.device] = None
    return [
        NotChecked(
            rule=rule,
            reason=reason,
            remedy=remedy,
            devices=() if "" in names else tuple(names),
            blinding=blinding,
        )
        for (reason, remedy, blinding), names in devices.items()
    ]


def _status(found: bool, gaps: bool, passed: bool) -> Status:
    if found:
        return Status.FINDING
    if gaps:
        return Status.NOT_CHECKED
    return Status.PASS if passed else Status.NOT_APPLICABLE


def _verdict(findings: list[Finding], gaps: list[NotChecked], judged_something: bool) -> Verdict:
    severities = {finding.severity for finding in findings}
    if Severity.FAIL in severities:
        return Verdict.FAIL
    if any(gap.blinding or not judged_something for gap in gaps):
        return Verdict.UNKNOWN
    return Verdict.WARN if Severity.WARN in severities else Verdict.PASS


def _tally(snapshot: Snapshot) -> tuple[EventTally, ...]:
    log = value_or(snapshot.log, None)
    counts: Counter[tuple[str, int | None, str | None]] = Counter()
    for event in log.events if log else ():
        if event.grade is not Grade.DETAIL or event.kind is Kind.SXID:
            counts[event.kind.value, event.code, event.pci] += event.count
    return tuple(EventTally(*key, count, snapshot.hostname) for key, count in counts.items())
