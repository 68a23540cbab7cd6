"""Pausing, reloading and stopping the agent, and what it tells systemd."""

import fcntl
import os
import signal
import socket
import subprocess
import time

import pytest

from tests.rig import command
from tests.rig.agent import Agent, eventually


def test_pause_lets_go_and_stays_silent_across_a_restart(node):
    with Agent(node) as agent:
        [reader] = agent.workers("nvml")
        result = agent.run("pause")
        assert (result.returncode, reader.is_running()) == (0, False)
        assert result.stdout.startswith("Paused until")
    calls = len(node.calls())
    node.xid(1, 48).set("nic mlx5_2 port 1", state="Down").update()
    with agent:
        agent.wait(lambda: agent.xids() == {48: 1})
        assert (len(node.calls()), agent.incidents()) == (calls, [])
        node.set("nic mlx5_2 port 1", state="Active").update()
        assert agent.run("resume").stdout == "Resumed.\n"
        assert agent.incident("xid.fault")["finding"]["subject"]["device"] == "GPU 1"
        assert agent.run("resume").stdout == "The agent was not paused.\n"


def test_a_pause_ends_by_itself(node):
    with Agent(node) as agent:
        assert agent.run("pause", "--for", "1s").returncode == 0
        node.set("gpu 0 link 0", state="down").update()
        agent.incident("nvlink.down")
    marks = agent.query("select kind from marks where kind in ('pause', 'resume') order by time")
    assert marks == [("pause",), ("resume",)]


def test_no_second_reader_starts_while_one_still_holds_the_driver(node):
    agent = Agent(node)
    agent.db.parent.mkdir()
    with open(f"{agent.db}.driver", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with agent:
            assert agent.query("select verdict from states") == [("unknown",)]
            assert agent.workers("nvml") == []
            held.close()
            agent.wait(lambda: agent.workers("nvml"))


def test_a_bad_config_keeps_the_old_one_and_a_good_one_takes_over(node):
    with Agent(node, *node.config("[ignore]\ndevices = ['GPU 1']")) as agent:
        node.config("[ignore]\ndevice = []")
        agent.process.send_signal(signal.SIGHUP)
        agent.wait(lambda: "the old config stays in force" in agent.log)
        node.xid(1, 48, ago=0).xid(2, 48, ago=0).update()
        agent.incident("xid.fault")
        assert len(agent.incidents()) == 1
        node.config("[ignore]\ndevices = ['GPU 2']")
        agent.process.send_signal(signal.SIGHUP)
        agent.wait(lambda: len(agent.incidents()) == 2)
    assert [each.get("cleared_by") for each in agent.incidents()] == ["ignored", None]


def test_systemd_hears_from_it_even_while_nvml_will_not_start(node):
    node.change(call="nvmlInitWithFlags", answer="block")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(30)
        address = "@" + systemd.getsockname()[1:].decode()
        agent = Agent(node, env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"})
        agent.start()
        try:
            heard = []
            while heard.count(b"WATCHDOG=1") < 4:
                heard.append(systemd.recv(4096))
        finally:
            began = time.monotonic()
            status = agent.stop()
    assert (status, heard[0]) == (0, b"READY=1")
    assert time.monotonic() - began < 3
    assert any(line.startswith(b"STATUS=") for line in heard)


@pytest.mark.system
def test_without_root_it_works_in_the_users_state_directory(node, tmp_path):
    environment = {**os.environ, **node.environment(), "XDG_STATE_HOME": str(tmp_path)}
    as_a_user = ["unshare", "--user", command.NODEVET]
    with subprocess.Popen([*as_a_user, "agent"], env=environment) as agent:
        try:
            eventually((tmp_path / "nodevet/nodevet.db.driver").exists)
            subprocess.run([*as_a_user, "pause"], env=environment, check=True)
        finally:
            agent.terminate()
    assert agent.returncode == 0
    assert (tmp_path / "nodevet/nodevet.db.pause").exists()


def test_a_second_agent_is_refused(node):
    with Agent(node) as agent:
        second = node.run("agent", "--db", agent.db)
    assert second.returncode == 2
    assert "another agent" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("agent --interval 0", "--interval must be"),
        ("agent --interval nan", "--interval must be"),
        ("pause --for 03:12", "not a span"),
        ("pause --for 0s", "not a span"),
        ("pause --for 9w", "not a span"),
        ("pause", "no agent has a database"),
    ],
)
def test_wrong_usage_is_named_and_creates_nothing(tmp_path, arguments, complaint):
    result = command.run(*arguments.split(), "--db", tmp_path / "x.db", "--root", tmp_path)
    assert result.returncode == 2
    assert complaint in result.stderr
    assert list(tmp_path.iterdir()) == []
