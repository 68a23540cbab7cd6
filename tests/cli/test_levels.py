import re

import pytest

from tests.rig import command
from tests.rig.cuda import Cuda


@pytest.fixture
def cuda(rig):
    return Cuda(rig("hgx-h100-4"))


def check(node, *words):
    return command.Checked(node.run("check", "--json", *words, cwd=node.folder))


def test_quick_puts_no_load_on_the_node(cuda):
    result = check(cuda.node, "--level", "quick")
    assert (result.verdict, result.json["probes"], result.json["load"]) == ("pass", [], None)


def test_standard_runs_what_it_can_and_lists_the_rest(cuda, tmp_path):
    result = check(cuda.node, "--level", "standard")
    assert (result.exit_code, result.verdict) == (0, "pass")
    assert result.json["measurements"]["peer_to_peer"] > 100e9
    assert any("dcgmi" in gap["reason"] for gap in result.gaps("probe.completed"))
    assert not list(cuda.node.folder.glob("*.html"))


def test_standard_finds_what_no_counter_shows(cuda):
    cuda.stuck_bit(2, 4096)
    assert check(cuda.node).verdict == "pass"
    result = check(cuda.node, "--level", "standard")
    assert (result.exit_code, result.problems) == (1, [("probe.wrong-data", "fail", "GPU 2")])


def test_a_node_that_already_fails_is_loaded_only_by_force(cuda):
    node = cuda.node.set("gpu 1", remap_failed=True)
    assert check(node, "--level", "standard").json["measurements"] == {}
    assert check(node, "--level", "standard", "--force").json["measurements"]


def test_a_burn_in_repeats_and_writes_one_inert_page(rig):
    node = Cuda(rig("hgx-h100-4", hostname="a<script>/b")).node
    result = check(node, "--level", "burn-in", "--duration", "3s")
    assert (result.verdict, result.json["load"]["seconds"] >= 3) == ("pass", True)
    [path] = node.folder.glob("acceptance-a_script__b-*.html")
    page = path.read_text()
    rounds = len(re.findall(r"round \d+: pass", result.stderr))
    assert f"in {rounds} round" in page
    assert all(text in page for text in ("a&lt;script&gt;/b", "host to device", "9990000000004"))
    assert not re.search(r"<script|https?:|src=", page)


def test_a_burn_in_stops_at_the_first_failure(cuda):
    cuda.corrupt(0, 3)
    result = check(cuda.node, "--level", "burn-in", "--duration", "8h", "--html", "out.html")
    assert result.exit_code == 1
    assert "Not fit for service" in (cuda.node.folder / "out.html").read_text()


def test_a_burn_in_that_can_load_nothing_does_not_pass(cuda):
    node = cuda.node.set("gpu 0", processes=[{"pid": 4242}])
    result = check(node, "--level", "burn-in", "--duration", "8h")
    assert (result.exit_code, result.verdict) == (3, "unknown")
    assert any("no probe could load" in gap["reason"] for gap in result.gaps("probe.completed"))


def test_a_page_of_the_demo_says_that_it_is_simulated(tmp_path):
    assert command.run("check", "--demo", "--html", tmp_path / "a.html").returncode == 1
    page = (tmp_path / "a.html").read_text()
    assert all(text in page for text in ("is simulated", "Xid 48", "only read"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--duration", "1h"], "goes with --level burn-in"),
        (["--level", "burn-in", "--duration", "60"], "not a span"),
        (["--level", "burn-in", "--html", "/no/such/folder/a.html"], "does not exist"),
        (["--level", "standard", "--storage", "/no/such/folder"], "/no/such/folder"),
        (["--level", "standard", "--tools", "/no/such/folder"], "not a directory"),
        (["--level", "standard", "--demo"], "live node"),
        (["--force"], "go with --level"),
    ],
)
def test_mistakes_are_refused_before_any_load(node, words, message):
    result = node.run("check", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
