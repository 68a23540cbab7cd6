import os
import re
import subprocess

import psutil
import pytest

from tests.rig import command
from tests.rig.agent import eventually
from tests.rig.cuda import Cuda
from tests.rig.dcgmi import Dcgmi, as_json
from tests.rig.fabric import FabricTools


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
    tools = Dcgmi(node).answer(as_json(4, 4, test="diagnostic")).folder
    node.set("gpu *", utilization_percent=100)
    result = check(node, "--level", "burn-in", "--duration", "3s", "--tools", tools, "--force")
    assert (result.verdict, result.json["load"]["seconds"] >= 3) == ("pass", True)
    [path] = node.folder.glob("acceptance-a_script__b-*.html")
    page = path.read_text()
    rounds = len(re.findall(r"round \d+: pass", result.stderr))
    assert f"in {rounds} round" in page
    assert all(text in page for text in ("a&lt;script&gt;/b", "host to device", "9990000000004"))
    assert not re.search(r"<script|https?:|src=", page)


def test_a_node_that_dies_in_a_burn_in_leaves_a_report_that_is_no_pass(cuda):
    node, page = cuda.node, cuda.node.folder / "out.html"
    words = ["check", "--root", node.write(), "--level", "burn-in", "--html", page]
    env = {**os.environ, **node.environment()}
    with subprocess.Popen([command.NODEVET, *words], env=env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(page.exists)
        finally:
            process.kill()
    assert all(text in page.read_text() for text in ("UNKNOWN", "had not ended", "host to device"))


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


@pytest.mark.parametrize(("test", "seen"), [("memory", "no compute"), ("diagnostic", "ever busy")])
def test_a_burn_in_of_copies_alone_warns(cuda, test, seen):
    tools = Dcgmi(cuda.node).answer(as_json(4, 4, test=test)).folder
    result = check(cuda.node, "--level", "burn-in", "--duration", "1s", "--tools", tools)
    assert result.problems == [("probe.completed", "warn", "node")]
    assert seen in str(result.finding("probe.completed")["evidence"])


def test_a_burn_in_whose_stress_tests_are_all_skipped_does_not_pass(node):
    tools = Dcgmi(node).answer(as_json(4, 8, test="software")).folder
    result = check(node, "--level", "burn-in", "--duration", "8h", "--tools", tools)
    assert any("no probe could load" in gap["reason"] for gap in result.gaps("probe.completed"))
    assert result.verdict == "unknown"


def test_standard_on_a_busy_node_is_no_pass(cuda):
    result = check(cuda.node.set("gpu 0", processes=[{"pid": 4242}]), "--level", "standard")
    assert (result.exit_code, result.verdict) == (3, "unknown")


def test_a_collective_that_hangs_is_no_pass_and_leaves_time_for_the_rest(node):
    tools = FabricTools(node, hangs=True).folder
    for other in ("nvbandwidth", "ib_write_bw"):
        (tools / other).unlink()
    dcgmi = Dcgmi(node, tools).answer(as_json(4, 8, test="diagnostic"))
    words = ("--duration", "8h", "--timeout", "20", "--tools", tools)
    result = check(node, "--level", "burn-in", *words)
    assert "nccl-tests did not end" in str(result.gaps("probe.completed"))
    assert (result.verdict, dcgmi.calls()[-1].split()[0]) == ("unknown", "diag")


def test_a_load_that_is_slow_to_leave_does_not_end_a_burn_in(node):
    """DCGM's own process holds the GPUs as a round ends, and is gone a moment later."""
    tools = Dcgmi(node).answer(as_json(4, 8, test="diagnostic")).folder
    words = ["--level", "burn-in", "--duration", "8h", "--tools", tools, "--root", node.write()]
    log = node.folder / "stderr"
    with log.open("w") as stderr:
        process = subprocess.Popen(
            [command.NODEVET, "check", *words],
            env={**os.environ, **node.environment()},
            cwd=node.folder,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
        )
    try:
        eventually(lambda: "round 1:" in log.read_text())
        node.set("gpu 0", processes=[{"pid": 4242}]).update()
        eventually(lambda: "waiting for the GPUs" in log.read_text())
        rounds = log.read_text().count("to go")
        node.set("gpu 0", processes=[]).update()
        eventually(lambda: log.read_text().count("to go") > rounds + 1)
        assert len(psutil.Process(process.pid).children()) < 2 * (rounds + 2)  # None pile up.
    finally:
        process.terminate()
        process.wait(60)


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
