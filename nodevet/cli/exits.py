"""Output formats and their exit codes. The callers disagree, so each format has its own."""

from enum import Enum

from nodevet.model.findings import Verdict


class Format(str, Enum):
    TEXT = "text"
    JSON = "json"
    LINE = "line"
    NAGIOS = "nagios"
    NPD = "npd"


_USUAL = {Verdict.PASS: 0, Verdict.WARN: 0, Verdict.FAIL: 1, Verdict.UNKNOWN: 3}
_CODES = {
    Format.NAGIOS: {Verdict.PASS: 0, Verdict.WARN: 1, Verdict.FAIL: 2, Verdict.UNKNOWN: 3},
    Format.NPD: {Verdict.PASS: 0, Verdict.WARN: 0, Verdict.FAIL: 1, Verdict.UNKNOWN: 2},
}


def exit_code(verdict: Verdict, output: Format, strict: bool = False) -> int:
    if strict and verdict is Verdict.WARN:
        verdict = Verdict.FAIL
    return _CODES.get(output, _USUAL)[verdict]


def usage_exit_code(output: str) -> int:
    return 3 if output == Format.NAGIOS else 2  # To Nagios, 2 means that the node is broken.
