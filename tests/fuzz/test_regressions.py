"""What the fuzzer has found. A pattern that backtracks would need hours for these long lines."""

import json

import pytest

from benchmarks.fuzz import drivers, seeds
from nodevet.agent.saved import bundle
from nodevet.fleet.nodesets import nodes_of
from nodevet.model.errors import InputError
from tests.evidence.saved import LOST, read_one, syslog, xids

LONG = 900_000
[P2P] = (text.decode() for text in seeds.written("p2p-sample"))


def test_a_repeated_message_with_a_long_gap_is_counted():
    line = syslog("Mar  4 10:59:16", f"message repeated 3 times: [ {LOST}{' ' * LONG}x]  ")
    assert [(event.code, event.count) for event in xids(read_one([line]))] == [(79, 3)]


@pytest.mark.parametrize("unit", [" ", "P2P=Enabled Bandwidth "])
def test_a_long_line_before_a_matrix_is_passed_over(unit):
    def figures(text):
        return [run.measurements for run in read_one(text).probes]

    line = unit * (LONG // len(unit)) + "!\n"
    assert figures(P2P.replace("   D\\D", f"{line}   D\\D")) == figures(P2P) != []


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("gpu" + "9" * 5000, "too long"),
        ("gpu[" + "0" * LONG, "too long"),
        ("r[1-9000]n[1-9000]x[1-9000]&r1n1x1", "more than 100,000"),
        (",".join(f"r{n}-[1-99999]" for n in range(9000)), "more than 100,000"),
    ],
    ids=["number", "range", "product", "sum"],
)
def test_a_vast_node_set_is_refused_before_it_is_made(pattern, words):
    with pytest.raises(InputError, match=words):
        nodes_of([pattern], "-w")


def test_a_large_node_set_is_not():
    assert len(nodes_of(["r[1-40]n[001-100,200-299]!r1n[001-100],login"], "-w")) == 7901


@pytest.mark.parametrize(
    ("drive", "file", "field"),
    [
        (drivers.captured_log, bundle.LOG, "booted"),
        (drivers.captured_snapshot, bundle.SNAPSHOT, "time"),
        (drivers.captured_snapshot, bundle.SNAPSHOT, "timeout_s"),
    ],
)
def test_a_capture_with_an_impossible_number_is_damaged(drive, file, field):
    document = {**json.loads(seeds.capture_files()[file]), field: 1e300}
    with pytest.raises(InputError, match=f"damaged capture: {file}: {field} is out of range"):
        drive(json.dumps(document).encode())
