"""A report for a person: the verdict, then each finding as a compiler would print it."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from nodevet.model.findings import (
    Evidence,
    Finding,
    Inventory,
    NotChecked,
    Report,
    Severity,
    Status,
    Verdict,
)
from nodevet.model.snapshot import Input
from nodevet.report.page import Page, name_range

_MEANINGS = {
    Verdict.PASS: "no fault found",
    Verdict.WARN: "jobs can run; look when convenient",
    Verdict.FAIL: "take this node out of service",
    Verdict.UNKNOWN: "could not be judged",
}
_OF_A_BASELINE = ("baseline.missing", "baseline.degraded", "baseline.drift")
_MOST_RULES_NAMED = 4
_MOST_INPUTS = 5
_MOST_RELATED = 5
_MOST_IN_FULL = 6
_MOST_FINDINGS = 20
_LONGEST_QUOTE = 170


def write_report(page: Page, report: Report, verbose: bool = False) -> None:
    host = report.host or (f"{len(report.hosts)} hosts" if report.hosts else "unnamed node")
    simulated = " (simulated)" if report.simulated else ""
    meaning = _MEANINGS[report.verdict]
    if report.verdict is Verdict.WARN and not report.inventory.gpus and _only_no_gpu(report):
        meaning = "no GPU to judge"
    if report.verdict is Verdict.UNKNOWN and not any(gap.blinding for gap in report.not_checked):
        meaning = "holds no reading that a rule can judge"
    if report.verdict is Verdict.FAIL and report.hosts:
        failed = [name or "unnamed" for name, verdict in report.hosts if verdict is Verdict.FAIL]
        meaning = f"take {name_range(failed)} out of service"
        if unknown := [name or "unnamed" for name, v in report.hosts if v is Verdict.UNKNOWN]:
            meaning += f"; {name_range(unknown)} could not be judged"
    lead = f"{report.verdict.value.upper()} "
    page.unwrapped(f"{host}{simulated}: {meaning}", lead, report.verdict.value)
    if parts := inventory_line(report.inventory):
        page.line(parts, "  ")
    page.line(
        _rule_counts(report) + (f"; profile {report.profile}" if report.profile else ""), "  "
    )
    if all(report.statuses.get(rule) is Status.PASS for rule in _OF_A_BASELINE):
        page.line("every part, link and version in the baseline matches", "  ")
    if report.ignored:
        page.line(name_range(report.ignored, 20), "  ignored by the config: ", "    ")
    _write_inputs(page, report.inputs, verbose)
    _write_findings(page, named_by_host(report), verbose)
    if report.probes:
        from nodevet.report.as_measured import write_measured

        write_measured(page, report.probes, verbose)
    if report.load:
        from nodevet.report.as_load import write_load

        write_load(page, report.load, verbose)
    write_not_checked(page, report.not_checked, verbose)


def named_by_host(report: Report) -> tuple[Finding, ...]:
    """Among several hosts, a device's name starts with its host's."""
    if not report.hosts:
        return report.findings
    return tuple(
        replace(f, subject=replace(f.subject, device=f"{f.host or 'unnamed'} {f.subject.device}"))
        for f in report.findings
    )


def _write_inputs(page: Page, inputs: tuple[Input, ...], verbose: bool) -> None:
    formats: dict[str, dict[str, None]] = {}
    for each in inputs:
        lines = f" (lines {each.lines[0]}-{each.lines[1]})" if each.lines and verbose else ""
        cut = " (incomplete)" if each.incomplete and each.format else ""
        formats.setdefault(each.name, {})[f"{each.format or 'not recognised'}{lines}{cut}"] = None
    shown = list(formats) if verbose else list(formats)[:_MOST_INPUTS]
    for name in shown:
        page.line(f"{name}: {', '.join(formats[name])}", "  read ", "    ")
    if len(formats) > len(shown):
        page.line(f"{len(formats) - len(shown)} more inputs; --verbose lists them", "  and ")


def _only_no_gpu(report: Report) -> bool:
    return all(f.rule == "gpu.none" or f.severity is Severity.INFO for f in report.findings)


def inventory_line(inventory: Inventory) -> str:
    parts = [f"{count} x {name}" for name, count in inventory.gpu_models.items()]
    if unnamed := inventory.gpus - sum(inventory.gpu_models.values()):
        parts.append(f"{unnamed} {'more ' if parts else ''}GPU{'s' * (unnamed > 1)}")
    if inventory.driver:
        parts.append(f"driver {inventory.driver}")
    if inventory.nvlinks_up:
        parts.append(f"{inventory.nvlinks_up} NVLinks up")
    if inventory.nvswitches:
        parts.append(f"{inventory.nvswitches} NVSwitches")
    if inventory.ib_ports:
        parts.append(f"{inventory.ib_ports_active} of {inventory.ib_ports} ports active")
    return ", ".join(parts)


def _rule_counts(report: Report) -> str:
    counts = Counter(report.statuses.values())
    words = {
        Status.FINDING: "with findings",
        Status.PASS: "passed",
        Status.NOT_CHECKED: "not fully checked",
        Status.NOT_APPLICABLE: "not applicable",
    }
    return "rules: " + ", ".join(f"{counts[s]} {word}" for s, word in words.items() if counts[s])


def group_alike(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The same finding on several devices is shown once."""
    groups: dict[tuple[str, Severity, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.severity, finding.summary), []).append(finding)
    return list(groups.values())


def _write_findings(page: Page, findings: tuple[Finding, ...], verbose: bool) -> None:
    groups = [[finding] for finding in findings] if verbose else group_alike(findings)
    brief = False
    for position, group in enumerate(groups if verbose else groups[:_MOST_FINDINGS]):
        first = group[0]
        was_brief = brief
        brief = not verbose and (first.severity is Severity.INFO or position >= _MOST_IN_FULL)
        if not (brief and was_brief):
            page.gap()
        devices = name_range(finding.subject.device for finding in group)
        lead = f"{first.severity.value.upper()}[{first.rule}]: "
        page.unwrapped(f"{devices}: {first.summary}", lead, first.severity.value)
        if not brief:
            _write_details(page, first, len(group) - 1, verbose)
    if not verbose and len(groups) > _MOST_FINDINGS:
        page.line(f"... and {len(groups) - _MOST_FINDINGS} more findings; --verbose shows them")


def _write_details(page: Page, finding: Finding, others: int, verbose: bool) -> None:
    subject = finding.subject
    pci = f"PCI {subject.pci}" if subject.pci and subject.pci not in subject.device else ""
    if place := [fact for fact in (pci, subject.detail) if fact]:
        page.line(", ".join([subject.device, *place]), "  --> ")
    for evidence in finding.evidence:
        page.line(evidence_line(evidence, verbose), "   | ", "   |   ")
    for group in group_alike(finding.related)[: None if verbose else _MOST_RELATED]:
        devices = name_range(each.subject.device for each in group)
        page.line(f"{devices}: {group[0].summary} [{group[0].rule}]", "   = also: ")
        for evidence in group[0].evidence if verbose else ():
            page.line(evidence_line(evidence, verbose), "     | ", "     |   ")
    if others:
        page.line(f"likewise on {others} more; --verbose shows each", "   = note: ")
    if finding.note:
        page.line(finding.note, "   = note: ")
    page.line(finding.advice, "   = action: ")


def evidence_line(evidence: Evidence, verbose: bool = False) -> str:
    seen = evidence.seen
    if len(seen) > _LONGEST_QUOTE and not verbose:
        seen = seen[: _LONGEST_QUOTE - 3] + "..."
    expected = f", expected {evidence.expected}" if evidence.expected else ""
    source = f" ({evidence.source})" if evidence.source else ""
    return f"{evidence.what}: {seen}{expected}{source}"


def write_not_checked(page: Page, gaps: tuple[NotChecked, ...], verbose: bool) -> None:
    if not gaps:
        return
    page.gap()
    page.line("", "Not checked:", style="heading")
    by_reason: dict[tuple[str, str], list[NotChecked]] = {}
    for gap in sorted(gaps, key=lambda gap: not gap.blinding):
        by_reason.setdefault((gap.reason, gap.remedy), []).append(gap)
    for (reason, remedy), group in by_reason.items():
        rules = list(dict.fromkeys(gap.rule for gap in group))
        what = ", ".join(rules)
        if len(rules) > _MOST_RULES_NAMED and not verbose:
            areas = Counter(rule.partition(".")[0] for rule in rules)
            what = f"{len(rules)} rules ({', '.join(areas)})"
        if all(gap.devices for gap in group):
            what += " on " + name_range(dict.fromkeys(d for gap in group for d in gap.devices), 3)
        page.line(f"{what}: {reason}" + (f"; {remedy}" if remedy else ""), "  ", "    ")
