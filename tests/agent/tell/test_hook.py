import json
import re
import sys

import psutil
import pytest

from nodevet.model.errors import InputError
from tests.agent.tell.tools import HOSTILE, eventually, incident

RECORD = """
import json, os, sys
record = {"arguments": sys.argv[2:], "env": dict(os.environ), "stdin": json.load(sys.stdin)}
print(json.dumps(record), file=open(sys.argv[1], "a"))
"""


def lines(path, count):
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return path.read_text().splitlines()


def shell(script, *arguments):
    return ["sh", "-c", script, "hook", *map(str, arguments)]


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_gets_json_and_inert_variables_and_no_shell(outlets, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    out, summary = tmp_path / "out", HOSTILE * 5000  # More than a pipe holds.
    tell = outlets(notify={"command": [sys.executable, "-c", RECORD, str(out), "$HOME; *"]})
    tell.announce(incident(summary=summary), "opened", "gpu017", simulated=True)
    tell.announce(incident(closed=2e9, cleared_by="ack"), "closed", "gpu017")
    opened, closed = map(json.loads, lines(out, 2))
    assert opened["arguments"] == ["$HOME; *"]
    assert opened["stdin"]["incident"]["summary"] == summary
    assert opened["stdin"]["simulated"] is True
    expected = {
        "NODEVET_EVENT": "opened",
        "NODEVET_DEVICE": "GPU 3",
        "NODEVET_SEVERITY": "fail",
        "NODEVET_JOBS": "81234",
        "NODEVET_SIMULATED": "1",
    }
    assert expected.items() <= opened["env"].items()
    assert re.fullmatch(r"[^$`'\"\\|&<>\x00-\x1f]{1,500}", opened["env"]["NODEVET_SUMMARY"])
    assert "NOTIFY_SOCKET" not in opened["env"]
    assert (closed["env"]["NODEVET_CLEARED_BY"], closed["env"]["NODEVET_SIMULATED"]) == ("ack", "0")


def test_a_failure_is_logged_with_its_last_words_and_not_repeated(outlets, tmp_path, logged):
    out = tmp_path / "out"
    script = r'echo $NODEVET_INCIDENT >> "$1"; seq 50000 >&2; printf "\033[2Jno slurm" >&2; exit 3'
    tell = outlets(notify={"command": shell(script, out)})
    tell.announce(incident(1), "opened", "n")
    tell.announce(incident(2), "opened", "n")
    assert lines(out, 2) == ["1", "2"]
    log = logged(r"50000 \x1b[2Jno slurm")
    assert "exited with status 3" in log
    assert len(log) < 2000


def test_a_slow_hook_is_killed_with_its_children_and_delays_no_webhook(
    outlets, receiver, tmp_path, logged
):
    out, server = tmp_path / "out", receiver()
    command = shell('sleep 60 & echo $! >> "$1"; wait', out)
    tell = outlets(notify={"command": command, "command_timeout_s": 1.5, "webhook": server.url})
    tell.announce(incident(1, summary="x" * 200_000), "opened", "n")
    tell.announce(incident(2), "opened", "n")
    server.wait_for(2)
    logged("was killed: it ran for 1.5 s")
    first, _ = lines(out, 2)
    eventually(lambda: is_gone(first))


def test_a_child_left_in_the_background_is_neither_awaited_nor_killed(outlets, tmp_path):
    out = tmp_path / "out"
    tell = outlets(notify={"command": shell('sleep 60 & echo $! >> "$1"', out)})
    tell.announce(incident(1), "opened", "n")
    tell.announce(incident(2), "opened", "n")
    for pid in lines(out, 2):
        assert not is_gone(pid)
        psutil.Process(int(pid)).kill()


def test_a_restart_runs_what_waited_but_not_what_had_begun(outlets, tmp_path):
    out = tmp_path / "out"
    script = 'echo $NODEVET_INCIDENT $$ >> "$1"; [ $NODEVET_INCIDENT != 1 ] || sleep 60'
    first = outlets(notify={"command": shell(script, out)})
    first.announce(incident(1), "opened", "n")
    first.announce(incident(2), "opened", "n")
    [begun] = lines(out, 1)
    first.close()
    eventually(lambda: is_gone(begun.split()[1]))
    outlets(notify={"command": shell(script, out)})
    assert [line.split()[0] for line in lines(out, 2)] == ["1", "2"]


def test_a_hook_that_has_gone_is_reported(outlets, tmp_path, logged):
    hook = tmp_path / "hook"
    hook.touch(0o755)
    tell = outlets(notify={"command": [str(hook)]})
    hook.unlink()
    tell.announce(incident(), "opened", "n")
    assert f"cannot run {hook} (No such file or directory)" in logged("cannot run")


@pytest.mark.parametrize("command", [["/no/such/hook"], ["echo hello"], [""], [__file__], ["\0"]])
def test_what_cannot_be_run_is_refused_at_the_start(outlets, command):
    with pytest.raises(InputError, match=r"notify\.command"):
        outlets(notify={"command": command})
