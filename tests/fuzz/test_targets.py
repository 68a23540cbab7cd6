"""A quick, seeded pass over the table that `python -m benchmarks.fuzz` runs at length."""

from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.fuzz import drivers, seeds
from benchmarks.fuzz.judging import judge_and_report
from benchmarks.fuzz.mutate import mutate
from benchmarks.fuzz.targets import TARGETS
from nodevet.agent.collectors import edac
from nodevet.checks.registry import CHECKS
from nodevet.evidence.command_output import FORMATS
from nodevet.evidence.pieces import Line, Text
from nodevet.model.probes import Measurement, ProbeRun, Unit
from tests.evidence.saved import read

each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@each_target
def test_changed_input_is_judged_or_refused(target):
    sound = target.seeds()

    @settings(max_examples=30, phases=[Phase.generate])
    @given(st.integers(0, 1 << 32))
    def run(seed):
        choose = Random(seed)
        target.run(mutate(choose.choice(sound), choose, sound))

    run()


@each_target
def test_seeds_get_past_the_first_line_of_their_parser(target):
    assert target.seeds()
    for data in target.seeds():
        target.drive(data)
        if target.drive in (drivers.saved_text, drivers.saved_log):
            assert any(each.format for node in read(data) for each in node.inputs), data


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.marks[0])
def test_each_format_has_a_target(form):
    targets = (target for target in TARGETS.values() if target.drive is drivers.saved_text)
    texts = (data.decode() for target in targets for data in target.seeds())
    marked = (text for text in texts if any(mark in text for mark in form.marks))
    lines = ([Line(*each) for each in enumerate(text.split("\n"), 1)] for text in marked)
    read_by_it = (piece.input.format for each in lines for piece in form.read(Text("seed", each)))
    assert any(read_by_it), "add a row to benchmarks/fuzz/targets.py, with a sample of this format"


def test_a_rule_that_crashes_is_a_bug(monkeypatch):
    monkeypatch.setitem(CHECKS, "gpu.lost", lambda node: [1 / 0])
    with pytest.raises(ZeroDivisionError):
        judge_and_report([replace(seeds.node(), hostname="not judged before")])


def test_a_reader_that_crashes_is_a_bug(monkeypatch):
    monkeypatch.setattr(edac, "read_edac", lambda tree: [1 / 0])
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        TARGETS["sysfs"].run(b"")


def test_infinity_in_a_report_is_a_bug():
    figure = Measurement(name="other", value=float("inf"), unit=next(iter(Unit)))
    run = ProbeRun(probe="other", tool="other", measurements=(figure,))
    with pytest.raises(ValueError, match="not JSON compliant"):
        judge_and_report([replace(seeds.node(), probes=(run,))])
