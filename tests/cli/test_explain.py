import json

import pytest

from nodevet.checks.all_rules import CHECKS
from tests.rig.command import run


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["79"], "Xid 79: the GPU fell off the PCIe bus"),
        (["Xid", "48"], "double-bit"),
        (["20034"], "SXid 20034: an active switch link went down"),
        (["sxid:12028"], "privilege"),
        (["254"], "not in our catalogue"),
        (["ib.port-down"], "ibstat"),
    ],
)
def test_explain_gives_meaning_blame_confirmation_and_action(words, phrase):
    result = run("explain", *words)
    assert result.returncode == 0
    assert all(text in result.stdout for text in (phrase, "Fault of:", "Confirm:", "Action:"))


def test_a_misspelt_rule_gets_the_nearest_one():
    result = run("explain", "ib.portdown")
    assert result.returncode == 2
    assert "did you mean ib.port-down?" in result.stderr


def test_the_catalogue_and_the_checks_name_the_same_rules():
    listed = {entry["rule"] for entry in json.loads(run("rules", "--json").stdout)["rules"]}
    assert listed == set(CHECKS)
    assert all(rule in run("rules").stdout for rule in ("gpu.lost", "xid.fault"))


@pytest.mark.parametrize(
    ("line", "offered"),
    [("nodevet ch", "check"), ("nodevet check --only ib.port-d", "ib.port-down")],
)
def test_shell_completion(line, offered):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert run(env={"_NODEVET_COMPLETE": "complete_bash", **words}).stdout.split() == [offered]
