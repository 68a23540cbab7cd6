"""The corpus of logs and bug reports."""

from collections import Counter

import pytest

from tests.corpus import cases
from tests.evidence.inside import check


@pytest.mark.parametrize("case", cases("logs/*") + cases("state/bug-report-*"))
def test_case_gives_its_events_and_verdict(case):
    result = check(case.input)
    for kind in ("xid", "sxid"):
        found = Counter()
        for event in result.json["events"]:
            if event["kind"] == kind:
                found[event["code"], event["pci"] and event["pci"][:-2]] += event["count"]
        expected = case.expected.get(f"{kind}s") or ()
        assert found == {(each["code"], each["pci"]): each["count"] for each in expected}
    verdicts = {True: {"fail"}, False: {"pass", "warn"}, None: {"pass", "warn", "fail"}}
    assert result.verdict in verdicts[case.expected["node_fault"]]
    if case.expected.get("gpus") is not None:
        assert result.json["inventory"]["gpus"] == case.expected["gpus"]
