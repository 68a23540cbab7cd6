"""Moves findings under the one that explains them."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from nodevet.model.findings import Finding

Findings = list[Finding]


def absorb(
    findings: Findings, cause: Finding, effects: Iterable[Finding], lead: Finding | None = None
) -> Findings:
    """`lead` stands in for `cause`, where the part to blame has no finding of its own."""
    lead = lead or cause
    taken = {id(each): each for each in effects if each is not lead}
    if not taken:
        return findings
    flat = [part for each in taken.values() for part in (replace(each, related=()), *each.related)]
    severity = max((lead, *flat), key=lambda each: each.severity.rank).severity
    folded = replace(lead, severity=severity, related=(*lead.related, *flat))
    return [folded if f is cause else f for f in findings if f is cause or id(f) not in taken]


def having(findings: Findings, *rules: str) -> Findings:
    return [finding for finding in findings if finding.rule in rules]


def each_cause(
    findings: Findings, rules: Iterable[str], explains: Callable[[Finding, Finding], bool]
) -> Findings:
    for cause in having(findings, *rules):
        if any(cause is finding for finding in findings):
            findings = absorb(findings, cause, [f for f in findings if explains(cause, f)])
    return findings
