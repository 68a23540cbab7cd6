"""How a node differs from its baseline, a line for each difference."""

from nodevet.model.findings import Report, Verdict
from nodevet.report.as_text import write_not_checked
from nodevet.report.page import Page


def write_diff(page: Page, report: Report, baseline: str) -> None:
    host = report.host or "the node"
    findings = [each for finding in report.findings for each in (finding, *finding.related)]
    if findings:
        page.unwrapped(f"{host} differs from {baseline}")
    elif report.verdict is Verdict.UNKNOWN:
        page.unwrapped(f"{host} could not be compared with {baseline}")
    else:
        page.unwrapped(
            f"{host} matches {baseline}" + ", as far as it was read" * bool(report.not_checked)
        )
    for finding in findings:
        subject = finding.subject
        kind = finding.rule.partition(".")[2]
        where = f" ({subject.pci})" if subject.pci and subject.pci not in subject.device else ""
        changes = [
            f"{e.what} {e.expected} -> {e.seen}" for e in finding.evidence if e.what != "part"
        ]
        if not (changes and finding.rule.startswith("baseline.")):
            changes = [finding.summary + (f" ({subject.detail})" if subject.detail else "")]
        for change in changes:
            page.line(
                f"{subject.device}{where}: {change}", f"  {kind:9}", style=finding.severity.value
            )
    write_not_checked(page, report.not_checked, verbose=False)
