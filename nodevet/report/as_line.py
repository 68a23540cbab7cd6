"""A report in one line, for schedulers and monitoring systems."""

from nodevet.model.findings import Report, Severity, Verdict
from nodevet.report.as_text import group_alike, named_by_host
from nodevet.report.inert import for_one_line
from nodevet.report.page import name_range

_LINE_BYTES = 240
_NPD_BYTES = 80  # node-problem-detector's default max_output_length.
_LEAST_START = 36
_NAGIOS_WORDS = {
    Verdict.PASS: "OK",
    Verdict.WARN: "WARNING",
    Verdict.FAIL: "CRITICAL",
    Verdict.UNKNOWN: "UNKNOWN",
}


def as_line(report: Report) -> str:
    word = f"{report.verdict.value.upper()} "
    return word + _gist(report, _LINE_BYTES - len(word))


def as_npd(report: Report) -> str:
    return _gist(report, _NPD_BYTES)


def as_nagios(report: Report, strict: bool = False) -> str:
    severities = [finding.severity for finding in report.findings]
    figures: dict[str, int | str] = {
        "gpus": report.inventory.gpus,
        "faults": severities.count(Severity.FAIL),
        "warnings": severities.count(Severity.WARN),
        "not_checked": len({gap.rule for gap in report.not_checked}),
    }
    if report.verdict is Verdict.UNKNOWN:  # A graph must not show what was not read as zero.
        figures.update(gpus="U", faults="U", warnings="U")
    data = " ".join(f"{name}={value};;;0" for name, value in figures.items())
    # Nagios turns a semicolon in the text into a colon.
    gist = _gist(report, _LINE_BYTES).replace(";", ",")
    state = Verdict.FAIL if strict and report.verdict is Verdict.WARN else report.verdict
    return f"NODEVET {_NAGIOS_WORDS[state]} - {gist} | {data}"


def _gist(report: Report, size: int) -> str:
    """The worst finding. If it is too long its summary is cut, and its rule and action stay."""
    label = "simulated: " if report.simulated else ""
    if report.verdict is Verdict.UNKNOWN:
        return fit(f"{label}could not judge: {unknown_gist(report)}", size)
    groups = group_alike(f for f in named_by_host(report) if f.severity is not Severity.INFO)
    if not groups:
        return f"{label}no fault found"
    first = groups[0][0]
    devices = name_range((finding.subject.device for finding in groups[0]), 2)
    more = f" (+{len(groups) - 1} more)" if len(groups) > 1 else ""
    ending = f" [{first.rule}]; {first.action.value}{more}"
    start = fit(f"{label}{devices}: {first.summary}", max(size - len(ending), _LEAST_START))
    return fit(start + ending, size)


def unknown_gist(report: Report) -> str:
    gap = min(report.not_checked, key=lambda gap: not gap.blinding, default=None)
    return gap.reason if gap else "no rule had a reading"


def fit(text: str, size: int) -> str:
    safe = for_one_line(text)
    return safe if len(safe) <= size else safe[: size - 3] + "..."
