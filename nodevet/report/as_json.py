"""A report as the JSON of the command-line contract."""

import time
from typing import Any

import msgspec

from nodevet.model.findings import Finding, NotChecked, Report
from nodevet.model.snapshot import Input

SCHEMA = 1


def report_document(report: Report) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "host": report.host,
        "time": None if report.time is None else iso_time(report.time),
        "simulated": report.simulated,
        "verdict": report.verdict.value,
        "profile": report.profile,
        "inventory": msgspec.to_builtins(report.inventory),
        "findings": [finding_document(finding) for finding in report.findings],
        "not_checked": [_not_checked(gap) for gap in report.not_checked],
        "events": msgspec.to_builtins(report.events),
        "rules": {rule: status.value for rule, status in report.statuses.items()},
        "ignored": report.ignored,
        "inputs": [_input(each) for each in report.inputs],
        "hosts": [{"host": host, "verdict": verdict.value} for host, verdict in report.hosts],
    }


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def dump(document: object) -> str:
    """ASCII only, so that no byte of outside text can act on a terminal."""
    import json

    return json.dumps(document, indent=2).replace("\x7f", "\\u007f")


def finding_document(finding: Finding) -> dict[str, Any]:
    return {
        "host": finding.host,
        "rule": finding.rule,
        "severity": finding.severity.value,
        "device": finding.subject.device,
        "pci": finding.subject.pci,
        "part": finding.subject.detail or None,
        "summary": finding.summary,
        "evidence": msgspec.to_builtins(finding.evidence),
        "note": finding.note or None,
        "action": finding.action.value,
        "advice": finding.advice,
        "related": [finding_document(each) for each in finding.related],
    }


def _input(each: Input) -> dict[str, Any]:
    incomplete = each.incomplete or None
    return {"name": each.name, "format": each.format, "lines": each.lines, "incomplete": incomplete}


def _not_checked(gap: NotChecked) -> dict[str, Any]:
    return {
        "rule": gap.rule,
        "reason": gap.reason,
        "remedy": gap.remedy or None,
        "devices": gap.devices,
        "blinding": gap.blinding,
        "host": gap.host,
    }
