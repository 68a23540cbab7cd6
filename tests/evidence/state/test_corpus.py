import pytest

from tests.corpus import cases
from tests.evidence.inside import check

PATTERNS = ("smi-*", "ibstat*", "ibv_*", "bug-report-*")


@pytest.mark.parametrize("case", [case for each in PATTERNS for case in cases(f"state/{each}")])
def test_counts_and_verdict(case):
    checked = check(case.input)
    for count in ("gpus", "ib_ports"):
        if case.expected[count] is not None:
            assert checked.json["inventory"][count] == case.expected[count]
    verdicts = {True: ["fail"], False: ["pass", "warn"], None: ["pass", "warn", "fail"]}
    assert checked.verdict in verdicts[case.expected["node_fault"]]
