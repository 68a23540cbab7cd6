import os
import socket
import subprocess
import sys

import pytest

from nodevet.agent.tell.journal import MESSAGE_IDS, Journal
from nodevet.agent.tell.notice import Notice
from nodevet.agent.tell.outlets import Outlets
from nodevet.model.findings import Severity
from nodevet.rules.service_config import ServiceConfig
from tests.agent.tell.tools import HOSTILE, eventually, incident


def notice(event="opened", **fields):
    made = incident(**fields)
    return Notice(id="a", time=1e9, event=event, incident=made, host="gpu017", simulated=False)


@pytest.fixture
def journald(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path is short.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("journal")
        server.settimeout(20)
        yield server


def under_systemd(monkeypatch):
    stream = os.fstat(2)
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    return Journal("journal")


def entry(server):
    pairs = [line.split("=", 1) for line in server.recv(1 << 16).decode().split("\n")[:-1]]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


@pytest.mark.parametrize(
    ("event", "severity", "priority"),
    [
        ("opened", Severity.WARN, "4"),
        ("escalated", Severity.FAIL, "3"),
        ("closed", Severity.FAIL, "5"),
    ],
)
def test_an_incident_is_a_structured_entry(journald, monkeypatch, event, severity, priority):
    under_systemd(monkeypatch).announce(notice(event, severity=severity))
    expected = {
        "PRIORITY": priority,
        "MESSAGE_ID": MESSAGE_IDS[event],
        "SYSLOG_IDENTIFIER": "nodevet",
        "NODEVET_EVENT": event,
        "NODEVET_RULE": "gpu.lost",
        "NODEVET_DEVICE": "GPU 3",
        "NODEVET_JOBS": "81234",
    }
    fields = entry(journald)
    assert expected.items() <= fields.items()
    assert fields["MESSAGE"].startswith(f"incident 1 {event}: ")


def test_outside_text_adds_no_field_and_fits_a_datagram(journald, monkeypatch):
    summary = "x\nPRIORITY=0\nFORGED=1\n\udc80" + HOSTILE * 9000
    under_systemd(monkeypatch).announce(notice(summary=summary))
    fields = entry(journald)
    assert (fields["PRIORITY"], "FORGED" in fields) == ("3", False)
    assert all(value.isprintable() for value in fields.values())


def test_a_stalled_journal_loses_entries_and_says_so(journald, monkeypatch):
    journal = under_systemd(monkeypatch)
    for number in range(5000):
        journal.log(str(number))
    received = 0
    while (message := entry(journald)["MESSAGE"]).isdigit():
        received += 1
    assert message == f"{5000 - received} log entries were lost while the log was blocked"


def test_without_the_socket_the_line_keeps_its_priority(monkeypatch, tmp_path, logged):
    monkeypatch.chdir(tmp_path)
    under_systemd(monkeypatch).announce(notice())
    assert logged("\n").startswith("<3>incident 1 opened")


def test_an_inherited_variable_does_not_take_lines_from_the_terminal(journald, monkeypatch, logged):
    monkeypatch.setenv("JOURNAL_STREAM", "1:1")
    Journal("journal").announce(notice())
    logged(" incident 1 opened: FAIL[gpu.lost]: GPU 3: fell off the bus; reboot\n")


def test_a_diverted_log_leaves_stderr_alone(tmp_path, capfd):
    lines = []
    tell = Outlets(ServiceConfig(), tmp_path, log=lambda *line: lines.append(line))
    tell.announce(incident(), "opened", "n", simulated=True)
    tell.close()
    text = "simulated: incident 1 opened: FAIL[gpu.lost]: GPU 3: fell off the bus; reboot"
    assert eventually(lambda: lines) == [(text, 3)]
    assert capfd.readouterr().err == ""


def test_a_full_pipe_stops_neither_the_agent_nor_its_exit_and_idle_outlets_load_nothing(tmp_path):
    program = """
import sys
from nodevet.agent.tell.outlets import Outlets
from nodevet.rules.service_config import ServiceConfig
tell = Outlets(ServiceConfig(), ".")
for _ in range(5000):
    tell.log("x" * 1000)
tell.close()
print(sorted({"prometheus_client", "ssl", "http.client"} & set(sys.modules)))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        assert process.wait(30) == 0
        assert process.stdout.read() == b"[]\n"
    assert list(tmp_path.iterdir()) == []
