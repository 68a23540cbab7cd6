"""nodevet fleet -w, through ClusterShell's own workers. Nothing here leaves this machine."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from tests.fleet.reports import Fleet, text, write
from tests.rig.command import NODEVET, run


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def on(nodes, command):
    return "-w", nodes, "--worker", "exec", "--command", command


def test_200_nodes_of_which_some_hang(rig, tmp_path):
    live = rig(hostname="gpu200").change("gpu 5 link 2", remove=True)
    made = {
        "healthy": rig().check().json,
        "xid": rig().xid(3, 79, "GPU has fallen off the bus.").check().json,
        "firmware": rig().set("nic *", firmware="28.39.1002").check().json,
    }
    kinds = {17: "xid", 18: "xid", 150: "xid", 7: "firmware", 19: "firmware"}
    reports = {f"gpu{n:03}": made[kinds.get(n, "healthy")] for n in range(1, 200)}
    folder = write(tmp_path / "replay", **reports)
    settings = " ".join(f"{key}={shlex.quote(value)}" for key, value in live.environment().items())
    node = script(
        tmp_path / "node",
        f"""case $1 in
        gpu003|gpu004|gpu040) exec sleep 600 ;;
        gpu05[01]) echo "ssh: connect to host $1 port 22: No route to host" >&2; exit 255 ;;
        gpu060) echo "bash: nodevet: command not found" >&2; exit 127 ;;
        gpu061) head -c 900 {folder}/$1.json; exit 0 ;;
        gpu200) {settings} exec {NODEVET} check --json --root {live.root} ;;
        esac
        echo "Welcome to {{$1}}"; echo "a warning" >&2; cat {folder}/$1.json; echo logout""",
    )
    saved = tmp_path / "saved"
    fleet = Fleet(*on("gpu[001-200]", f"exec {node} %h"), "--timeout", 15, "--save", saved)
    assert fleet.exit_code == 1
    counts = {"nodes": 200, "fail": 4, "unknown": 7, "warn": 0, "pass": 189, "odd": 3}
    assert fleet.json["counts"] == counts
    assert [(each["rule"], each["nodeset"]) for each in fleet.json["findings"]] == [
        ("xid.fault", "gpu[017-018,150]"),
        ("nvlink.down", "gpu200"),
    ]
    assert [each[:2] for each in fleet.unknown] == [
        ("unreachable", "gpu[050-051]"),
        ("timed-out", "gpu[003-004,040]"),
        ("unreadable", "gpu060"),
        ("unreadable", "gpu061"),
    ]
    assert "command not found; --command can give its full path" in fleet.unknown[2][2]
    [platform] = fleet.json["platforms"]
    assert [(each["aspect"], each["nodeset"]) for each in platform["odd"]] == [
        ("nvlinks_up", "gpu200"),
        ("nic_firmware", "gpu[007,019]"),
    ]
    assert fleet.lists[1] == "gpu[003-004,017-018,040,050-051,060-061,150,200]"
    assert "200 of 200 nodes done" in fleet.stderr
    again = Fleet(saved)
    assert (again.verdicts, again.unknown) == (fleet.verdicts, fleet.unknown)


def test_the_deadline_is_each_nodes_own_and_a_report_outlives_a_hang(tmp_path, healthy):
    folder = write(tmp_path / "replay", n2=healthy, n3=healthy)
    body = f"[ $1 = n1 ] || cat {folder}/$1.json; [ $1 = n3 ] || exec sleep 600"
    node = script(tmp_path / "node", body)
    fleet = Fleet(*on("n[1-3]", f"exec {node} %h"), "--timeout", 5, "--fanout", 2)
    assert fleet.verdicts == {"n1": "unknown", "n2": "pass", "n3": "pass"}
    assert (fleet.exit_code, fleet.unknown) == (3, [("timed-out", "n1", "no report within 5 s")])


def test_ssh_is_given_the_node_the_user_and_the_check(tmp_path, healthy):
    (tmp_path / "report").write_text(text(healthy, "inner"))
    (tmp_path / "bin").mkdir()
    script(tmp_path / "bin/ssh", f'echo "$@" >>{tmp_path}/calls; /bin/cat {tmp_path}/report')
    options = "-w", "a[1-3]", "-x", "a2", "-l", "ops", "--ssh-options", "-p 2222"
    fleet = Fleet(*options, env={"PATH": str(tmp_path / "bin")})  # No real ssh can be found.
    assert (fleet.exit_code, fleet.lists) == (0, ("a[1,3]", ""))
    assert fleet.notes == [("duplicate", ["a1", "a3"])]  # Both call themselves "inner".
    first, second = sorted((tmp_path / "calls").read_text().splitlines())
    assert first.startswith("-p 2222 ")
    assert " -l ops " in first
    assert second.endswith("-oBatchMode=yes a3 nodevet check --json")


def test_saving_replaces_the_last_good_report_of_a_node_that_is_gone(tmp_path, healthy):
    saved = write(tmp_path / "saved", n1=healthy)
    Fleet(*on("n1", "exit 255 # %h"), "--save", saved)
    assert Fleet(saved).unknown == [("unreachable", "n1", "exec exited with 255")]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (
            "yes %h............................................. | head -c 5000000",
            "more than 4 MiB",
        ),
        ("cat {0}/%h.json {0}/%h.json", "it printed 2 reports"),
        ("echo PASS %h", "no report, and exit code 0"),
    ],
)
def test_an_answer_that_is_not_one_report_is_unknown(tmp_path, healthy, command, reason):
    fleet = Fleet(*on("n1", command.format(write(tmp_path, n1=healthy))))
    assert (fleet.exit_code, fleet.lists) == (3, ("", "n1"))
    assert reason in fleet.unknown[0][2]


def test_an_interrupt_keeps_what_has_come_in(tmp_path, healthy):
    folder, saved = write(tmp_path / "replay", n1=healthy), tmp_path / "saved"
    arguments = on("n[1-3]", f"cat {folder}/%h.json || exec sleep 60")
    with subprocess.Popen(
        [NODEVET, "fleet", *arguments, "--save", saved, "--print", "exclude"],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not (saved / "n1.json").exists():
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("n[2-3]\n", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give a folder of reports, or nodes"),
        ((".", "-w", "n1"), "not both"),
        ((".", "--save", "x"), "--save goes with -w"),
        (("absent",), "absent does not exist"),
        ((".",), "holds no file"),
        (("-w", "n[1-"), "is no node set"),
        (("-w", "@nosuch:group"), "is no node set"),
        (("-w", "n[1-99999999999]"), "more than 100,000 nodes"),
        (("-w", "n;1"), "is no node's name"),
        (("--nodes=-n1",), "is no node's name"),
        (("-w", "n1", "-x", "n1"), "leaves no node"),
        (("-w", "n1", "--timeout", "nan"), "--timeout must be above 0"),
        (("-w", "n1"), "ssh is not installed"),
        (("-w", "n1", "-R", "exec"), "this machine's verdict"),
        (on("n1", "echo %h 100%"), "--command"),
        (("-w", "n1", "--html", "absent/fleet.html"), "does not exist"),
        (("-w", "n1", "--json", "--print", "exclude"), "not both"),
    ],
)
def test_wrong_usage_is_named(tmp_path, arguments, message):
    result = run("fleet", *arguments, cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
