"""A report in one line, for schedulers and monitoring systems."""

from nodevet.model.findings import Report, Severity, Verdict
from nodevet.report.as_text import group_alike, named_by_host
from nodevet.report.inert import for_one_line
from nodevet.report.page import name_range

_LINE_BYTES = 240
_NPD_BYTES = 80  # node-problem-detector's default max_output_length.
_NAGIOS_WORDS = {
    Verdict.PASS: "OK",
    Verdict.WARN: "WARNING",
    Verdict.FAIL: "CRITICAL",
    Verdict.UNKNOWN: "UNKNOWN",
}


def as_line(report: Report) -> str:
    return fit(f"{report.verdict.value.upper()} {_gist(report)}", _LINE_BYTES)


def as_npd(report: Report) -> str:
    return fit(_gist(report), _NPD_BYTES)


def as_nagios(report: Report, strict: bool = False) -> str:
    severities = [finding.severity for finding in report.findings]
    figures = {
        "gpus": report.inventory.gpus,
        "faults": severities.count(Severity.FAIL),
        "warnings": severities.count(Severity.WARN),
        "not_checked": len({gap.rule for gap in report.not_checked}),
    }
    if report.verdict is Verdict.UNKNOWN:  # A graph must not show what was not read as zero.
        figures = {"not_checked": figures["not_checked"]}
    data = " ".join(f"{name}={value};;;0" for name, value in figures.items())
    verdict = Verdict.FAIL if strict and report.verdict is Verdict.WARN else report.verdict
    # Nagios turns a semicolon in the text into a colon.
    gist = fit(_gist(report), _LINE_BYTES).replace(";", ",")
    return f"NODEVET {_NAGIOS_WORDS[verdict]} - {gist} | {data}"


def _gist(report: Report) -> str:
    """The worst finding first, since the end may be cut."""
    label = "simulated: " if report.simulated else ""
    if report.verdict is Verdict.UNKNOWN:
        return f"{label}could not judge: {unknown_gist(report)}"
    groups = group_alike(f for f in named_by_host(report) if f.severity is not Severity.INFO)
    if not groups:
        return f"{label}no fault found"
    first = groups[0][0]
    devices = name_range((finding.subject.device for finding in groups[0]), 2)
    more = f" (+{len(groups) - 1} more)" if len(groups) > 1 else ""
    return f"{label}{devices}: {first.summary} [{first.rule}]; {first.action.value}{more}"


def unknown_gist(report: Report) -> str:
    gap = min(report.not_checked, key=lambda gap: not gap.blinding, default=None)
    return gap.reason if gap else "no rule had a reading"


def fit(text: str, size: int) -> str:
    safe = for_one_line(text)
    return safe if len(safe) <= size else safe[: size - 3] + "..."
