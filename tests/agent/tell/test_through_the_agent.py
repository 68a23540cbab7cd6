"""The installed agent on a simulated node, with real receivers."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.agent.tell.tools import (
    SECRET,
    Scrape,
    eventually,
    fetch,
    fetch_once_up,
    free_port,
    hang,
    metrics_url,
    running,
)
from tests.rig.agent import Agent

MANUAL = Path(__file__).parents[3] / "docs/alerts.md"


def pasted(language, words):
    blocks = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [block] = (block for block in blocks if words in block)
    return block


def test_a_fault_and_its_end_reach_every_outlet(node, receiver, tmp_path):
    server, out = receiver(), tmp_path / "out"
    command = json.dumps(["sh", "-c", 'cat >> "$0"', str(out)])
    config = node.config(
        f'[agent]\nclear_after_s = 0\n[notify]\nwebhook = "{server.url}"\ncommand = {command}\n'
    )
    with Agent(node, *config, "--listen", "0") as agent:
        url = metrics_url(agent)
        agent.wait(lambda: Scrape(fetch(url)).value("nodevet_verdict", verdict="pass"))
        node.set("gpu 3 link 5", state="down").update()
        [opened] = server.wait_for(1)
        fault = opened["incident"]
        assert (opened["event"], fault["rule"], fault["device"]) == (
            "opened",
            "nvlink.down",
            "GPU 3",
        )
        agent.wait(lambda: Scrape(fetch(url)).value("nodevet_incidents_open", severity="fail"))
        scrape = Scrape(fetch(url))
        assert scrape.value("nodevet_nvlink_up", gpu="3", link="5") == 0
        assert scrape.value("nodevet_finding", rule="nvlink.down", gpu="3") == 1

        node.set("gpu 3 link 5", state="up").update()
        _, closed = server.wait_for(2)
        assert (closed["event"], closed["incident"]["id"]) == ("closed", fault["id"])
        agent.wait(lambda: out.exists() and out.read_text().count("\n") == 2)
    assert [json.loads(line) for line in out.read_text().splitlines()] == [opened, closed]
    assert opened["message"] in agent.log
    assert closed["message"] in agent.log
    assert SECRET not in agent.log + scrape.text


def test_a_hung_receiver_stops_no_watching_and_kill_9_loses_no_message(node, receiver):
    server = receiver(hang)
    config = node.config(f'[notify]\nwebhook = "{server.url}"\nwebhook_timeout_s = 600\n')
    with Agent(node, *config) as agent:
        node.set("gpu 3 link 5", state="down").update()
        server.wait_for(1)
        node.set("gpu 6", clock_reasons=0x88).update()
        agent.incident("gpu.power-brake")
        saved = agent.db.with_name("outbox-webhook.json")
        agent.wait(lambda: saved.exists() and "gpu.power-brake" in saved.read_text())
        assert len(server.requests) == 1
        agent.stop(signal.SIGKILL)
    with Agent(node, *config):
        hung, again, second = server.wait_for(3)
    assert hung == again
    assert second["incident"]["rule"] == "gpu.power-brake"
    assert len(server.requests) == 3


def test_a_bad_address_is_a_usage_error(node):
    result = node.run("agent", "--db", node.folder / "a.db", "--listen", "metrics")
    assert result.returncode == 2
    assert "expected [ADDR:]PORT" in result.stderr


@pytest.mark.parametrize(
    ("event", "severity", "simulated", "checks"),
    [
        ("opened", "fail", "0", True),
        ("escalated", "fail", "0", True),
        ("closed", "fail", "0", False),
        ("opened", "warn", "0", False),
        ("opened", "fail", "1", False),
    ],
)
def test_the_manuals_hook(event, severity, simulated, checks):
    fields = {"EVENT": event, "SEVERITY": severity, "SIMULATED": simulated}
    environment = {f"NODEVET_{name}": value for name, value in fields.items()}
    script = pasted("sh", "NODEVET_EVENT").replace("/usr/bin/nodevet", "/bin/echo")
    said = subprocess.check_output(["/bin/sh", "-c", script], env=environment)
    assert said == (b"slurm healthcheck\n" if checks else b"")


@pytest.mark.system
def test_node_exporter_serves_the_textfile_and_promtool_passes_it(node, tmp_path):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path / "collector"
    folder.mkdir()
    command = (
        "prometheus-node-exporter",
        f"--web.listen-address={address}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={folder}",
    )

    def served(name, **labels):
        return Scrape(fetch_once_up(f"http://{address}/metrics")).value(name, **labels)

    with running(*command):
        with Agent(node.xid(2, 13), *node.config(f'[metrics]\ntextfile = "{folder}"\n')) as agent:
            agent.wait(lambda: served("nodevet_verdict", verdict="pass"))
            assert served("node_textfile_scrape_error") == 0
            assert served("nodevet_gpu_xids_total", gpu="2", code="13") == 1
            text = (folder / "nodevet.prom").read_bytes()
            subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
        assert served("nodevet_agent_polling") == 0
        assert served("nodevet_verdict", verdict="pass") is None


@pytest.mark.system
def test_journald_keeps_the_fields(node, tmp_path):
    run = tmp_path / "run"
    (run / "systemd/journal").mkdir(parents=True)
    (run / "systemd/journald.conf.d").mkdir()
    settings = "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nForwardToWall=no\n"
    (run / "systemd/journald.conf.d/test.conf").write_text(settings)
    (tmp_path / "machine-id").write_text("ab" * 16 + "\n")
    script = """
        mount --bind "$0/run" /run && mount --bind "$0/machine-id" /etc/machine-id &&
        export SYSTEMD_LOG_TARGET=console JOURNAL_STREAM="$(stat -Lc %d:%i /dev/stderr)" &&
        exec "$@"
    """
    apart = ("unshare", "--mount", "--net", "sh", "-c", script, str(tmp_path))

    def entries(*matches):
        command = ["journalctl", "--directory", run / "log/journal", "--output=json", *matches]
        lines = subprocess.run(command, capture_output=True, check=False).stdout.splitlines()
        return [json.loads(line) for line in lines]

    with running(*apart, "/lib/systemd/systemd-journald"):
        eventually((run / "systemd/journal/socket").exists)
        with Agent(node.set("gpu 3", remap_failed=True), prefix=apart) as agent:
            [entry] = agent.wait(
                lambda: entries("NODEVET_DEVICE=GPU 3", "-p", "err", "-t", "nodevet")
            )
    assert entry["NODEVET_RULE"] == "gpu.remap-failed"
    assert (
        f"| `opened` | 3 for `fail`, 4 for `warn` | `{entry['MESSAGE_ID']}`" in MANUAL.read_text()
    )
    assert "gpu.remap-failed" not in agent.log
