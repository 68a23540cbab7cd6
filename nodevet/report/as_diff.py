"""How a node differs from its baseline, a line for each difference."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nodevet.model.findings import Report, Verdict
from nodevet.report.as_text import write_not_checked
from nodevet.report.page import Page

Contents = Sequence[tuple[str, Iterable[str]]]  # Each part's kind, and the names of its facts.
_IDENTITY = ("hostname", "serial", "uuid", "guid")  # No other node is held to these.
_NOUNS = {
    "gpu": ("GPU", "GPUs"),
    "nic": ("adapter", "adapters"),
    "nvswitch": ("NVSwitch", "NVSwitches"),
    "switch": ("PCIe switch", "PCIe switches"),
    "nvme": ("drive", "drives"),
}


def write_contents(page: Page, contents: Contents) -> None:
    """What a baseline holds, so that a match says how much it is worth."""
    for kind, count in Counter(kind for kind, _ in contents).items():
        noun = f"{count} {_NOUNS[kind][count > 1]}" if kind in _NOUNS else kind
        facts = dict.fromkeys(fact for each, names in contents if each == kind for fact in names)
        page.line(
            ", ".join(fact for fact in facts if fact not in _IDENTITY) or "presence",
            f"  {noun}: ",
            "    ",
        )


def write_diff(page: Page, report: Report, baseline: str, contents: Contents) -> None:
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
        write_contents(page, contents)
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
