import os
import pty
import re
import subprocess

import pytest

from tests.rig.command import NODEVET, check, run


def test_the_json_has_the_shape_of_the_contract(node):
    document = node.set("gpu 3 link 7", state="down").xid(1, 13).check().json
    assert (document["schema"], document["host"], document["verdict"]) == (1, "sim-node", "fail")
    assert document["inventory"].items() >= {"gpus": 8, "nics": 8}.items()
    keys = {"rule", "severity", "device", "pci", "summary", "evidence", "action", "advice"}
    assert document["findings"][0].keys() >= keys
    assert document["not_checked"][0].keys() >= {"rule", "reason"}
    assert document["events"][-1].items() >= {"kind": "xid", "code": 13, "count": 1}.items()


def test_a_healthy_node_fits_twenty_lines(node):
    node.set("gpu *", sram_threshold_exceeded={"missing": "denied"})
    (node.write() / "dev/kmsg").unlink()
    lines = node.run("check").stdout.splitlines()
    assert lines[0] == "PASS sim-node: no fault found"
    assert len(lines) <= 20
    assert any("gpu.sram-threshold" in line and "run as root" in line for line in lines)


def test_a_finding_gives_part_evidence_and_action(node):
    text = node.set("gpu 3", remap_failed=True).run("check").stdout
    assert text.startswith("FAIL sim-node: take this node out of service")
    assert "\nFAIL[gpu.remap-failed]: GPU 3: a faulty memory row could not be remapped\n" in text
    assert f"  --> GPU 3, PCI {node.address(3)}" in text
    assert "   | remap failure: yes, expected no (NVML)" in text
    assert "   = action: drain the node" in text
    assert "\x1b" not in text


def test_one_fault_on_every_gpu_is_shown_once(node):
    node.set("gpu *", vbios="1").set("gpu *", inforom_valid=False)
    assert re.findall(r"WARN\[.*", node.run("check").stdout) == [
        "WARN[gpu.inforom]: GPU 0-7: the InfoROM is corrupt"
    ]
    assert node.run("check", "--verbose").stdout.count("WARN[") == 8


@pytest.mark.parametrize(
    ("output", "codes"),
    [
        ("text", [0, 0, 1, 3]),
        ("line", [0, 0, 1, 3]),
        ("nagios", [0, 1, 2, 3]),
        ("npd", [0, 0, 1, 2]),
    ],
)
def test_exit_codes_for_pass_warn_fail_and_unknown(rig, output, codes):
    nodes = [rig("desktop") for _ in codes]
    nodes[1].set("gpu 0", power_limit_w=200)
    nodes[2].set("gpu 0", clock_reasons=0x80)
    nodes[3].change("gpu 0", call="*", answer="NO_PERMISSION")
    results = [each.run("check", "--format", output) for each in nodes]
    assert [result.returncode for result in results] == codes
    if output != "text":
        assert all(result.stdout.count("\n") == 1 for result in results)
    if output == "npd":
        assert all(len(result.stdout.strip()) <= 80 for result in results)


def test_strict_makes_a_warning_exit_1(node):
    assert node.run("check", "--strict").returncode == 0
    assert node.set("gpu 0", power_limit_w=200).run("check", "--strict").returncode == 1


def test_only_and_skip_choose_rules(node):
    node.set("gpu 3", remap_failed=True).set("nic mlx5_2 port 1", state="Init")
    assert node.check("--only", "ib.*").problems == [("ib.port-init", "fail", "mlx5_2")]
    assert node.check("--skip", "ib,gdr,affinity,gpu.remap-*").verdict == "pass"
    assert list(node.check("--only", "gpu.l*", "--only", "ib.rate").json["rules"]) == [
        "gpu.lost",
        "ib.rate",
    ]


def test_a_lost_gpu_is_never_a_pass_for_the_rules_that_were_chosen(node):
    node.change("gpu 3", call="*", answer="GPU_IS_LOST")
    assert node.check("--only", "nvlink.*").verdict == "unknown"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "gpu.los"], "did you mean gpu.lost?"),
        (["--skip", "*"], "nothing to check"),
        (["--root", "/no/such/place"], "does not exist"),
        (["--config", "/no/such/file"], "No such file"),
        (["--since", "teatime"], "is not a time"),
        (["--timeout", "0"], "above 0"),
        (["--timeout", "nan"], "above 0"),
        (["--json", "--format", "line"], "different formats"),
        (["--demo", "--root", "/"], "not both"),
        (["--bogus"], "No such option"),
    ],
)
def test_wrong_usage_exits_2_and_says_why(arguments, message):
    result = run("check", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("mistake", [["--bogus"], ["--config", "/no/such/file"]])
def test_wrong_usage_is_not_critical_to_nagios(mistake):
    assert run("check", "--format", "nagios", *mistake).returncode == 3


def test_a_crash_of_our_own_exits_3(tmp_path):
    (tmp_path / "typer.py").write_text("raise RuntimeError('a broken installation')")
    result = run("check", env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 3
    assert "a broken installation" in result.stderr


@pytest.mark.parametrize("output", ["text", "json", "line", "nagios", "npd"])
def test_the_demo_is_labelled_simulated(output):
    result = run("check", "--demo", "--format", output)
    assert "simulated" in result.stdout
    assert "GPU 3" in result.stdout


def test_the_demo_fails():
    result = check("--demo")
    assert (result.exit_code, result.json["simulated"]) == (1, True)


def test_outside_text_cannot_act_on_a_terminal_or_a_shell(node):
    node.xid(3, 79, "name=\x1b]0;x\x07\x9b\u202e, gone")
    node.set("edac mc0", uncorrected=1, failed_dimms=["a';`id`$(id)|\x1b[2J"])
    for output in ("text", "json"):
        assert not re.search("[\x1b\x07\x9b\u202e]", node.run("check", "--format", output).stdout)
    assert not re.search(
        "['`$|\x1b]", node.run("check", "--format", "line", "--only", "host").stdout
    )


def test_a_terminal_that_is_not_utf8_gets_escapes(node):
    environment = {**node.xid(3, 79, "name=训练").environment(), "PYTHONIOENCODING": "ascii"}
    assert "\\u8bad" in run("check", "--root", node.root, env=environment).stdout


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_told_otherwise(environment, coloured):
    ours, theirs = pty.openpty()
    subprocess.run(
        [NODEVET, "explain", "79"], stdout=theirs, env={"TERM": "xterm", **environment}, check=True
    )
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_a_closed_pipe_keeps_the_verdicts_exit_code(node):
    reader, writer = os.pipe()
    os.close(reader)
    result = node.run("check", capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


def test_wrong_usage_told_to_a_closed_pipe_still_exits_2():
    reader, writer = os.pipe()
    os.close(reader)
    result = run("check", "--bogus", capture_output=False, stdout=writer, stderr=writer)
    os.close(writer)
    assert result.returncode == 2
