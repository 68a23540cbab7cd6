"""Runs the topology readers on a string."""

from pathlib import Path

from msgspec.structs import replace

from nodevet.checks.engine import judge
from nodevet.evidence.pieces import Line, Text
from nodevet.evidence.wiring import FORMATS
from nodevet.rules.settings import Settings

SAMPLES = Path(__file__).with_name("samples")


def sample(name):
    return (SAMPLES / name).read_text()


def pieces(content):
    text = Text("f", [Line(*each) for each in enumerate(content.splitlines(), 1)])
    marked = (each for each in FORMATS if any(mark in content for mark in each.marks))
    return [piece for each in marked for piece in each.read(text)]


def snapshot(content):
    [piece] = pieces(content)
    return piece.snapshot


def devices(content):
    return {device.address.removeprefix("0000:"): device for device in snapshot(content).pci}


def problems(content):
    """Rule, severity and device of each finding above info, piece by piece."""
    reports = [judge(replace(read, inputs=(at,)), Settings()) for at, read in pieces(content)]
    assert not [gap for report in reports for gap in report.not_checked if "crash" in gap.reason]
    found = (finding for report in reports for finding in report.findings)
    named = {(each.rule, each.severity.value, each.subject.device) for each in found}
    return {each for each in named if each[1] != "info"}
