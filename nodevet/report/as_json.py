"""A report as the JSON of the command-line contract."""

import time
from typing import Any

import msgspec

from nodevet.model.findings import Finding, NotChecked, Report
from nodevet.model.load import Load
from nodevet.model.probes import Measurement, ProbeRun, by_name, worst
from nodevet.model.reading import Missing, value_or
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
        "configuration": report.configuration,
        "measurements": {
            name: value_or(worst(like).value, None) for name, like in by_name(report.probes).items()
        },
        "probes": [probe_run_document(run) for run in report.probes],
        "load": report.load and _load(report.load),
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


def probe_run_document(run: ProbeRun) -> dict[str, Any]:
    return {
        "probe": run.probe,
        "tool": run.tool,
        "host": run.host,
        "time": None if run.time is None else iso_time(run.time),
        "source": run.source,
        "measurements": [_measurement(each) for each in run.measurements],
        "verified": run.verified,
        "facts": run.facts,
        "notes": run.notes,
        "incomplete": None if run.trouble is None else run.trouble.detail,
    }


def _measurement(each: Measurement) -> dict[str, Any]:
    return {
        "name": each.name,
        "value": value_or(each.value, None),
        "unit": each.unit.value,
        "device": each.device or None,
        "pci": each.pci,
        "peer": each.peer or None,
        "peer_pci": each.peer_pci,
        "setup": each.setup,
        "missing": each.value.detail if isinstance(each.value, Missing) else None,
    }


def _load(load: Load) -> dict[str, Any]:
    from nodevet.report.as_load import load_document

    return load_document(load)
