"""However a healthy machine's output is cut or garbled, the readers neither crash nor accuse."""

import random

import pytest

from tests.corpus import cases
from tests.evidence.wiring import boards
from tests.evidence.wiring.reading import SAMPLES, pieces, problems

HEALTHY = {path.name: path.read_text() for path in sorted(SAMPLES.iterdir())}
HEALTHY |= {"board listing": boards.listing(), "board tree": boards.tree()}
# It warns that the evidence lacks a GPU, which is true of what a cut leaves.
OF_WHAT_IS_SHOWN = {("gpu.count", "warn")}
each_sample = pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)


def assert_cuts_invent_nothing(text, count):
    known = problems(text)
    assert not [problem for problem in known if problem[1] == "fail"]
    choose = random.Random(1)
    for end in choose.sample(range(len(text)), min(count, len(text))):
        for part in (text[:end], text[end:]):
            invented = {(rule, severity) for rule, severity, _ in problems(part) - known}
            assert invented <= OF_WHAT_IS_SHOWN, (end, part[:200], part[-200:])


@each_sample
def test_a_cut_invents_no_fault(text):
    assert_cuts_invent_nothing(text, 100)


@pytest.mark.parametrize("case", cases("topology/[hlns][wscm]*"))
def test_a_cut_in_a_capture_invents_no_fault(case):
    text = case.input.read_text()
    assert_cuts_invent_nothing(text, 2 if len(text) > 100_000 else 6)


@each_sample
def test_garbled_text_is_no_crash(text):
    choose = random.Random(2)
    read = 0
    for _ in range(150):
        garbled = text
        for _ in range(3):
            at = choose.randrange(len(garbled))
            noise = choose.choice(["", "\n", " ", "0", "ff", "-", "X", "[", '"', "\0", "9" * 30])
            garbled = garbled[:at] + noise + garbled[at + choose.choice([0, 1, 5, 60]) :]
        read += bool(pieces(garbled))
    assert read > 75
