"""The installed command: what it refuses, and how it runs in a real terminal."""

import contextlib
import os
import pty
import re
import shlex
import subprocess

import pytest

from tests.rig import command
from tests.rig.agent import Agent, eventually


def test_without_a_terminal_it_says_so():
    result = command.run("top", "--demo", stdin=subprocess.DEVNULL)
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a terminal" in result.stderr
    assert "ssh -t" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--db", "absent.db"], "absent.db does not exist"),
        (["--db", "notes.txt"], "file is not a database"),
        (["--db", "notes.txt", "--demo"], "give --db or --demo, not both"),
        (["absent.tar.gz"], "absent.tar.gz"),
        (["-"], "standard input is the keyboard"),
    ],
)
def test_bad_input_is_refused_before_the_screen_is_taken(tmp_path, arguments, cause):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    result = command.run(
        "top", *arguments, cwd=tmp_path, env={"TERM": "xterm"}, capture_output=False, **streams
    )
    said = os.read(ours, 10000).decode()
    os.close(ours)
    os.close(theirs)
    assert result.returncode == 2
    assert cause in said
    assert "\x1b" not in said


class Tmux:
    def __init__(self, socket):
        self._command = ["tmux", "-u", "-f", os.devnull, "-S", str(socket)]

    def __call__(self, *words):
        return subprocess.check_output([*self._command, *words], encoding="utf-8")

    def screen(self, *options):
        return self("capture-pane", "-p", *options)

    def sees(self, text, *keys):
        for key in keys:
            self("send-keys", key)
        return eventually(lambda: text in (seen := self.screen()) and seen, self.screen)


@contextlib.contextmanager
def top_in_tmux(folder, *arguments, **environment):
    tmux = Tmux(folder / "tmux")
    settings = [f"{name}={value}" for name, value in {"LC_ALL": "C.UTF-8", **environment}.items()]
    line = shlex.join(
        ["env", "-u", "NO_COLOR", *settings, command.NODEVET, "top", *map(str, arguments)]
    )
    tmux("new-session", "-d", "-x", "80", "-y", "24", f"{line}; echo exit $?; sleep 60")
    try:
        yield tmux
    finally:
        tmux("kill-server")


@pytest.mark.system
def test_polling_in_a_real_terminal(node, tmp_path):
    node.xid(3, 48)
    with top_in_tmux(tmp_path, "--root", node.root, **node.environment()) as tmux:
        screen = tmux.sees("GPU 7")
        assert re.match(r" FAIL .* polling .*\n ✖ FAIL GPU 3: Xid 48", screen)
        tmux.sees("socket 1", "2")
        tmux.sees("as incident 1", "4", "Enter")
        tmux.sees("Copied", "c")
        tmux.sees("REWOUND", "[")
        tmux.sees("Previous screen", "?")
        tmux("send-keys", "-l", "\x1b[<65;10;10M")  # The mouse wheel.
        tmux.sees("↑ 3 more")
        tmux("resize-window", "-x", "160", "-y", "50")
        tmux.sees("ECC c/u", "1")
        assert "FAIL[xid.fault]: GPU 3: Xid 48" in tmux.sees("exit 0", "q")
    assert not (node.root / "var").exists()


@pytest.mark.system
def test_the_demo_without_colour_or_utf8(tmp_path):
    with top_in_tmux(tmp_path, "--demo", LC_ALL="C", NO_COLOR="1") as tmux:
        steps = ("1", "x FAIL"), ("2", "+-switch"), ("5", "##"), ("C-p", "Search for commands")
        for key, text in steps:
            assert tmux.sees(text, *[key] * (key != "1")).isascii()
            colours = re.findall(r"[34]8;2;(\d+);(\d+);(\d+)", tmux.screen("-e"))
            assert all(len(set(colour)) == 1 for colour in colours)
        tmux.sees("exit 0", "C-c")


@pytest.mark.system
def test_a_capture_and_a_copied_database_open(node, tmp_path):
    with Agent(node.xid(3, 48)) as agent:
        agent.incident("xid.fault")
    assert node.run("capture", "-o", tmp_path / "node.tar.gz").returncode == 0
    for number, (path, word) in enumerate(
        ((tmp_path / "node.tar.gz", "saved"), (agent.db, "STALE"))
    ):
        (folder := tmp_path / str(number)).mkdir()
        with top_in_tmux(folder, path) as tmux:
            assert "FAIL GPU 3: Xid 48" in tmux.sees(word)
