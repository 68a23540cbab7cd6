"""Holds a report against what was expected."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.campaign.bench import Run
from benchmarks.campaign.faults import Fault
from benchmarks.campaign.platforms import address_of

Finding = dict[str, Any]
_EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "unknown": 3}


@dataclass
class Score:
    caught: bool = True
    named: bool = True
    false_alarm: bool = False
    complaints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)
    rules_fired: set[str] = field(default_factory=set)
    rules_known: set[str] = field(default_factory=set)

    def miss(self, complaint: str) -> "Score":
        self.caught = self.named = False
        self.complaints.append(complaint)
        return self

    def alarm(self, complaint: str) -> None:
        self.false_alarm = True
        self.complaints.append(complaint)


def opening_score(run: Run, may_crash: bool = False) -> Score:
    """What must hold of any run."""
    if run.report is None or "Traceback" in run.stderr:
        return Score().miss(f"no report, exit {run.exit_code}: {run.stderr.strip()[-300:]}")
    report = run.report
    score = Score(
        seen=[f"verdict {report['verdict']}", *map(describe, problems(run))],
        rules_fired={each["rule"] for each in with_related(report["findings"])},
        rules_known=set(report["rules"]),
    )
    if run.exit_code != _EXIT_CODES[report["verdict"]]:
        score.miss(f"exit {run.exit_code} with the verdict {report['verdict']}")
    crashes = {gap["reason"] for gap in report["not_checked"] if "crashed" in gap["reason"]}
    if crashes := {each for each in crashes if not (may_crash and "process died" in each)}:
        score.miss(min(crashes))
    return score


def score_faults(run: Run, platform: str, faults: Sequence[Fault]) -> Score:
    score = opening_score(run)
    if run.report is None:
        return score
    found, verdict = problems(run), run.report["verdict"]
    score.notes = [fault.note for fault in faults if fault.note and len(faults) == 1]
    faults = [fault for fault in faults if fault.severity]
    for fault in faults:
        own = [each for each in found if names(each, fault, platform)]
        # Of a pair, only the findings that name a fault's part can speak for it.
        severities = {each["severity"] for each in (own or (found if len(faults) == 1 else ()))}
        worst = "fail" if "fail" in severities else "warn" if severities else "nothing"
        if worst not in fault.severity.split(" or "):
            score.caught = False
            score.complaints.append(f"{fault.name}: expected {fault.severity}, got {worst}")
        if not own:
            score.named = False
            score.complaints.append(f"{fault.name}: nothing names {fault.part or fault.says}")
    if verdict == "unknown":
        score.miss("the verdict is unknown")
    for finding in found:
        if score.named and not any(names(finding, fault, platform) for fault in faults):
            score.alarm(f"a sound part is blamed: {finding['rule']} on {finding['device']}")
    return score


def problems(run: Run) -> list[Finding]:
    return [each for each in run.report["findings"] if each["severity"] != "info"]


def names(finding: Finding, fault: Fault, platform: str) -> bool:
    """By the first line alone, which is all that a drain reason holds."""
    parts = [part for part in (fault.part, fault.or_part) if part]
    if finding["pci"] in [address_of(platform, part) for part in parts]:
        return True
    gpus = {part.upper() for part in parts}
    if finding["pci"] is None and gpus & set(re.findall(r"GPU \d+", finding["device"])):
        return True  # A link between two GPUs has no address of its own.
    line = f"{finding['device']} {finding['summary']}"
    return any(re.search(words, line, re.I) for words in (fault.says, fault.or_says) if words)


def with_related(findings: list[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding
        yield from with_related(finding["related"])


def describe(finding: Finding) -> str:
    return f"{finding['severity']}[{finding['rule']}] {finding['device']}: {finding['summary']}"
