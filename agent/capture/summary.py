"""The page that is pasted into a vendor's ticket."""

from collections.abc import Iterable, Iterator

from nodevet import __version__
from nodevet.agent.capture.gather import Capture
from nodevet.agent.capture.summary_parts import Parts, joined
from nodevet.agent.capture.summary_past import past_tables
from nodevet.model.findings import Action, Finding, Report, Severity
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.report.as_json import iso_time
from nodevet.report.as_text import write_report
from nodevet.report.page import Page

_LABEL_WIDTH = 16
Facts = Iterable[tuple[str, object]]


def summarise(capture: Capture, report: Report) -> str:
    page = Page()
    _write_node(page, capture)
    page.gap()
    write_report(page, report)
    serious = [finding for finding in report.findings if finding.severity is not Severity.INFO]
    parts = Parts(capture, serious)
    blamed: dict[str, list[Finding]] = {}
    for finding in serious:
        for address in parts.blamed_by(finding):
            blamed.setdefault(address, []).append(finding)
    for address, findings in blamed.items():
        page.gap()
        page.line(findings[0].subject.device, "Part at fault: ")
        _write_facts(page, [*parts.facts(address), *_criteria(findings)])
    _write_table(page, "GPUs", ("GPU", "PCI", "slot", "module", "serial", "UUID"), parts.gpu_rows())
    headings = ("adapter", "PCI", "slot", "part number", "serial", "firmware")
    _write_table(page, "Adapters", headings, parts.nic_rows())
    if capture.past:
        for title, columns, rows in past_tables(capture.past.record, capture.snapshot):
            _write_table(page, title, columns, rows)
    elif capture.unread_past:
        page.gap()
        page.line(f"The agent's history is left out: {capture.unread_past}")
    page.gap()
    page.line(
        "The vendor will also want the output of nvidia-bug-report.sh. Run it as root before any "
        "reset or reboot, with --safe-mode if it hangs."
        + " It is not anonymized."
        * capture.anonymized
    )
    return f"{page}\n"


def _write_node(page: Page, capture: Capture) -> None:
    snapshot, host = capture.snapshot, capture.snapshot.host
    page.line(f"nodevet {__version__} capture, {iso_time(snapshot.time or 0)}")
    if capture.anonymized:
        page.line("Anonymized: names, serials, UUIDs and addresses are stand-ins.")
    driver = value_or(snapshot.driver.version, host.nvidia_module_version)
    facts = {
        "host": snapshot.hostname or UNTOLD,
        "system": joined([("", host.vendor), ("", host.product), ("BIOS ", host.bios)]),
        "system serial": host.serial,
        "kernel": host.kernel,
        "NVIDIA driver": driver,
    }
    _write_facts(page, facts.items())


def _criteria(findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """A criterion may be folded into another finding on the same GPU."""
    for lead in findings:
        own = (each for each in lead.related if each.subject.pci == lead.subject.pci)
        for finding in (lead, *(each for each in own if each.action is Action.REPLACE_GPU)):
            label = "RMA criterion" if finding.action is Action.REPLACE_GPU else "finding"
            yield label, f"{finding.summary} ({finding.rule})"


def _write_facts(page: Page, facts: Facts) -> None:
    for label, fact in facts:
        if isinstance(fact, Missing):
            if fact.why is Why.UNSUPPORTED:
                continue
            fact = "unknown" + (
                f"; {fact.remedy}" if fact.why is Why.DENIED and fact.remedy else ""
            )
        page.line(str(fact), f"  {label:{_LABEL_WIDTH}}")


def _write_table(
    page: Page, title: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]
) -> None:
    cells = [["-" if isinstance(cell, Missing) else str(cell) for cell in row] for row in rows]
    if not cells:
        return
    columns = [c for c in zip(headings, *cells, strict=True) if set(c[1:]) != {"-"}]
    widths = [max(map(len, column)) for column in columns]
    page.gap()
    page.line(f"{title}:")
    for row in zip(*columns, strict=True):
        page.unwrapped("  ".join(map(str.ljust, row, widths)).rstrip(), "  ")
