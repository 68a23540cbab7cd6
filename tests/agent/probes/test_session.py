"""What every probe shares, shown through the GPU probe and the storage probe."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from nodevet.agent.store.schema import MIGRATIONS, migrate
from tests.rig import command
from tests.rig.agent import Agent, eventually, is_running
from tests.rig.cuda import HOST, Cuda


@pytest.fixture
def cuda(rig):
    return Cuda(rig("hgx-h100-4"))


def probe(node, *words):
    db = node.folder / "state" / "nodevet.db"
    options = ["--json", "--root", node.root, "--db", db]
    return command.Checked(command.run("probe", *words, *options, env=node.environment()))


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"processes": [{"pid": 4242}]}, "pid 4242"),
        ({"memory_used_bytes": 30 << 30}, "30,720 MiB"),
        ({"utilization_percent": 30}, "30% busy"),
    ],
)
def test_a_busy_gpu_is_refused(cuda, values, reason):
    result = probe(cuda.node.set("gpu 2", **values), "gpu")
    assert (result.exit_code, result.json["measurements"]) == (3, {})
    [gap] = result.gaps("probe.completed")
    assert all(words in gap["reason"] for words in ("busy GPU 2", reason))
    assert "--force" in gap["remedy"]


def test_the_idle_gpus_can_be_named_and_a_busy_one_forced(cuda):
    def loaded(*options):
        result = probe(cuda.node, "gpu", *options)
        assert result.exit_code == 0
        return {m["device"] for run in result.json["probes"] for m in run["measurements"]}

    cuda.node.set("gpu 2", processes=[{"pid": 4242}]).set("gpu 0", utilization_percent=29)
    assert loaded("--gpus", "0-1") == {"GPU 0", "GPU 1"}
    assert loaded("--force", "--gpus", "2") == {"GPU 2"}


def test_a_decline_shows_against_earlier_runs(cuda):
    def run(gbs):
        cuda.speed(HOST, 0, gbs)
        return probe(cuda.node, "gpu", "--gpus", "0")

    assert [run(gbs).status("probe.decline") for gbs in (52, 50)] == ["not-applicable"] * 2
    assert run(40).status("probe.decline") == "pass"
    result = run(36)
    assert result.problems == [("probe.decline", "warn", "GPU 0")]
    assert "50.0 GB/s, as in 3 earlier runs" in str(result.finding("probe.decline")["evidence"])
    db = cuda.node.folder / "state" / "nodevet.db"
    assert "-20%" in command.run("probe", "history", "--db", db).stdout
    listed = json.loads(command.run("probe", "history", "--db", db, "--json").stdout)
    assert len(listed["probes"]) == 4
    with closing(sqlite3.connect(db)) as connection:
        query = "select round(value / 1e9) from measurements where name = 'host_to_device'"
        assert [value for (value,) in connection.execute(query)] == [52, 50, 40, 36]


def test_results_are_stored_beside_a_running_agent(node, tmp_path):
    with Agent(node) as agent:
        assert probe(node, "storage", tmp_path, "--size", "1MiB").exit_code == 0
        assert agent.query("select 1 from measurements where name = 'first_read'")


def test_a_database_without_the_table_of_probes_gains_it(node, tmp_path):
    db = node.folder / "state" / "nodevet.db"
    db.parent.mkdir()
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        migrate(connection, MIGRATIONS[:1])
        connection.execute("insert into marks (time, kind) values (1, 'start')")
    assert "no probe" in command.run("probe", "history", "--db", db).stdout
    probe(node, "storage", tmp_path, "--size", "1MiB")
    assert "first read" in command.run("probe", "history", "--db", db).stdout
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("select kind from marks").fetchall() == [("start",)]


def test_a_database_that_cannot_be_used_costs_no_result(node, tmp_path):
    db = node.folder / "state" / "nodevet.db"
    db.parent.mkdir()
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("create table theirs (x)")
    before = db.read_bytes()
    result = probe(node, "storage", tmp_path, "--size", "1MiB")
    assert result.json["measurements"]["first_read"] > 0
    assert "not stored" in result.stderr
    assert db.read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_load_running(cuda, number):
    node = cuda.fail("cuStreamSynchronize", 1, "hang").node
    process = subprocess.Popen(
        [command.NODEVET, "probe", "gpu", "--json", "--root", node.write()],
        env={**os.environ, **node.environment()},
        stdout=subprocess.PIPE,
    )
    eventually(cuda.hung.exists)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    out, _ = process.communicate(timeout=60)
    eventually(lambda: not any(map(is_running, children)))
    if number != signal.SIGKILL:
        assert (process.returncode, json.loads(out)["verdict"]) == (128 + number, "unknown")
