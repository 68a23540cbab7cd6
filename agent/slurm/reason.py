"""Writes a drain reason, and knows one of ours again."""

import re
import zlib

from nodevet.model.findings import Finding, Report, Severity, Verdict
from nodevet.report.as_line import fit, unknown_gist
from nodevet.report.as_text import group_alike
from nodevet.report.page import name_range

PREFIX = "nodevet: "
_LINE_BYTES = 200
_XID = re.compile(r"(S?Xid) ([0-9]+): (.*)", re.DOTALL)
_RULE = re.compile(r"[a-z0-9]+(?:\.[a-z0-9_-]+)+")
# What slurmctld adds to a reason by itself, or gives a node that has none.
_SLURMS_NOTES = re.compile(
    r"(?:(?:^| : )(?:reboot (?:requested|issued|complete|timed out)|Not responding))+\Z"
)
_XID_RULES = {"Xid": "xid.fault", "SXi": "sxid.fault"}


def failures(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.severity is Severity.FAIL]


def fault_line(report: Report) -> str:
    """sinfo -R shows 11 characters after the prefix, so those name the fault: Xid79 GPU3."""
    if report.verdict is Verdict.UNKNOWN:
        return fit(f"unknown: {unknown_gist(report)}", _LINE_BYTES)
    groups = group_alike(failures(report))
    first = groups[0][0]
    devices = name_range((each.subject.device for each in groups[0]), 2).replace("GPU ", "GPU")
    fault, summary = first.rule, first.summary
    if (xid := _XID.fullmatch(summary)) and _XID_RULES[xid[1][:3]] == first.rule:
        fault, summary = xid[1] + xid[2], xid[3]
    ending = f"; {first.action.value}" + (f" (+{len(groups) - 1} more)" if groups[1:] else "")
    return fit(f"{fault} {devices}: {summary}", _LINE_BYTES - len(ending)) + ending


def as_reason(line: str) -> str:
    """The checksum makes a reason someone else's as soon as they edit it, and needs no state."""
    return f"{PREFIX}{line} #{zlib.crc32(line.encode(errors='replace')) & 0xFFFFFF:06x}"


def without_slurms_notes(reason: str) -> str:
    return _SLURMS_NOTES.sub("", reason)


def our_line(reason: str) -> str | None:
    reason = without_slurms_notes(reason)
    line = reason.removeprefix(PREFIX).rpartition(" #")[0]
    return line if as_reason(line) == reason else None


def added_to(theirs: str, line: str) -> str:
    """It stays theirs. Only what we added the last time is replaced."""
    start, mark, rest = theirs.rpartition(f" : {PREFIX}")
    kept = start if mark and our_line(PREFIX + rest) else theirs
    return f"{kept} : {as_reason(line)}"


def is_same_fault(line: str, other: str) -> bool:
    """A summary's figures move from one check to the next."""
    return line.partition(": ")[0] == other.partition(": ")[0]


def rule_of(line: str) -> str | None:
    word = line.partition(" ")[0]
    return word if _RULE.fullmatch(word) else _XID_RULES.get(word[:3])
