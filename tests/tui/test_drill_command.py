import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from nodevet.sim.drill import load_drill
from tests.agent.tell.tools import Receiver
from tests.rig import command

MANUAL = Path(__file__).parents[2] / "docs" / "drills.md"
EXAMPLE = re.search(r"```toml\n(version.*?)```", MANUAL.read_text(), re.S)[1]
DIRECT = {"no_proxy": "127.0.0.1"}


def drill(*arguments, answers="", **options):
    return command.run("drill", *arguments, input=answers, **options)


@pytest.fixture
def receiver():
    started = Receiver()
    yield started
    started.stop()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file.toml").write_text(text)
        return tmp_path / "file.toml"

    return save


def test_the_list_names_each_drill():
    listed = drill("--list").stdout
    assert re.findall(r"^([a-z-]+)  ", listed, re.M) == [
        "gpudirect-storage",
        "nvlink-topology",
        "storage-bottleneck",
        "xid-fault",
    ]
    assert drill().stdout == listed


def test_a_right_answer_after_evidence_that_holds_no_finding():
    part = load_drill("xid-fault", 6).lesson.part
    result = drill("xid-fault", "--seed", 6, answers=f"\ufeff{part.lower()}\r\n\r\nreset gpu")
    evidence, _, debrief = result.stdout.partition("Question:")
    assert "(simulated)" in evidence.splitlines()[0]
    assert re.search(rf"^  {part[-1]} .* 1, pending$", evidence, re.M)
    assert "): 48, " in evidence
    assert "FAIL" not in evidence
    assert (result.returncode, debrief.count("Right:")) == (0, 2)
    assert f"FAIL[xid.fault]: {part}: Xid 48" in debrief


@pytest.mark.parametrize(
    ("seed", "clue"),
    [
        (0, r"^  6 +17 +\d+ "),
        (1, r"0000:2d:00.0 +0 of 16"),
        (2, r"GPU 0 +- +6 +5 +6"),
        (3, r"^  GPU 3 link .* crc \d+ \(\+4\d\d\d\)"),
        (4, r"nv-fabricmanager running: no"),
        (5, r"^  4 +18 +- +13.3 GB/s"),
    ],
)
def test_the_evidence_is_enough_to_answer_from(seed, clue):
    shown = drill("nvlink-topology", "--seed", seed).stdout
    assert re.search(clue, shown.partition("Question:")[0], re.M)
    assert f"Answer: {load_drill('nvlink-topology', seed).lesson.part}, " in shown


def test_a_random_seed_is_told_and_gives_the_same_drill_again():
    first = drill("xid-fault").stdout
    assert drill(*first.splitlines()[-1].split()[-3:]).stdout == first


def test_a_person_at_a_terminal_is_asked_again():
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"the fan\n0\nreboot\n")
    result = command.run("drill", "xid-fault", "--seed", 1, "--text", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert result.stderr.count("part? ") == 2
    assert "Wrong:  The part is GPU 2, not GPU 0. Its Xid 45 came later" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "answers", "words"),
    [
        (["xid"], "", "did you mean xid-fault?"),
        (["xid-fault", "--list"], "", "not both"),
        (["--seed", "3"], "", "name the drill"),
        (["xid-fault", "--seed", "-1"], "", "--seed"),
        (["absent.toml"], "", "absent.toml: No such file"),
        (["xid-fault"], "GPU 9\x1b[2J\n", "'GPU 9\\x1b[2J' is not one of the parts"),
        (["xid-fault"], "GPU 1\n", "no action"),
        (["xid-fault", "--notify", os.devnull], "", "names no webhook"),
    ],
)
def test_wrong_usage_is_named(arguments, answers, words):
    result = drill(*arguments, answers=answers)
    assert result.returncode == 2
    assert words in result.stderr


def test_the_drill_in_the_manual_runs_and_the_checks_agree_with_it(saved):
    path = saved(EXAMPLE)
    part = load_drill(str(path), 4).lesson.part
    shown = drill(path, "--seed", 4, answers=f"{part}\ncheck-cable\n").stdout
    assert shown.count("Right:") == 2
    assert f"FAIL[ib.port-down]: {part}:" in shown


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('part = "{nic}"', 'part = "{nick}"', "did you mean nic?"),
        ('part = "{nic}"', 'part = "the cable"', "part 'the cable' is not one of the choices"),
        ('action = "check-cable"', 'action = "reseat"', "action 'reseat' is not one of"),
        ("hgx-h100", "hgx-h10", "did you mean hgx-h100?"),
        ("port 1", "port 2", "variant 1: the scenario has no part"),
        ('"Down"', '"Asleep"', "variant 1: set.state cannot be 'Asleep'"),
        ("after_s = 8", "after_s = 1e9", "within 3600 seconds"),
        ("[[variant]]", "[variant]", "write [[variant]]"),
        ("question =", "questions =", "did you mean question?"),
        ("base =", "node.gpus = 99999\nbase =", "from 0 to 64"),
    ],
)
def test_a_mistake_in_a_drill_file_is_named(saved, old, new, words):
    result = drill(saved(EXAMPLE.replace(old, new)))
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_alerts_reach_the_webhook_and_the_hook_and_nothing_else_is_touched(
    saved, receiver, tmp_path
):
    hook = ["sh", "-c", f"echo $NODEVET_EVENT $NODEVET_SIMULATED >> {tmp_path}/calls"]
    config = saved(
        f'agent.db = "{tmp_path}/state/nodevet.db"\nmetrics.textfile = "{tmp_path}/node.prom"\n'
        f'notify.webhook = "{receiver.url}"\nnotify.command = {json.dumps(hook)}\n'
    )
    places = dict.fromkeys(("TMPDIR", "HOME", "XDG_STATE_HOME"), str(tmp_path))
    result = drill("xid-fault", "--notify", config, env={**DIRECT, **places})
    assert result.returncode == 0
    assert result.stderr.count("2 of 2 simulated notices delivered") == 2
    notices = [request.json for request in receiver.requests]
    assert [(n["event"], n["simulated"], n["host"]) for n in notices] == [
        ("opened", True, "drill-node"),
        ("closed", True, "drill-node"),
    ]
    assert notices[0]["incident"]["opened"] <= notices[0]["time"]
    assert (tmp_path / "calls").read_text() == "opened 1\nclosed 1\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["calls", "file.toml"]


def test_a_receiver_that_refuses_fails_the_test_of_alerts(saved, receiver):
    receiver.answers += [503] * 9
    config = saved(f'notify.webhook = "{receiver.url}"\nnotify.command = ["false"]')
    result = drill("xid-fault", "--notify", config, env=DIRECT)
    assert result.returncode == 1
    assert "503" in result.stderr
    assert "webhook: 0 of 2" in result.stderr
    assert "command: 0 of 2" in result.stderr
    assert receiver.url not in result.stderr


@pytest.mark.parametrize(("seed", "why"), [(2, "no incident had opened"), (5, "only warns")])
def test_sending_nothing_is_explained(saved, receiver, seed, why):
    config = saved(f'notify.webhook = "{receiver.url}"\nnotify.min_severity = "fail"')
    result = drill("xid-fault", "--seed", seed, "--notify", config, env=DIRECT)
    assert (result.returncode, receiver.requests) == (0, [])
    assert why in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_drill_still_closes_its_incident(saved, receiver, stop):
    config = saved(f'notify.webhook = "{receiver.url}"')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = [command.NODEVET, "drill", "xid-fault", "--notify", config]
    with subprocess.Popen(arguments, env={**os.environ, **DIRECT}, **pipes) as process:
        process.stdout.readline()
        process.send_signal(stop)
        process.wait(30)
    assert [request.json["event"] for request in receiver.requests] == ["opened", "closed"]
