"""Each scenario of the endurance benchmark in small, and proof that its audit can fail."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from benchmarks import endurance_scenarios, endurance_trial
from benchmarks.endurance_trial import Trial, Usage

# The disks need root, and the others more processor time than the first tier can spare.
SECOND_TIER = ("full-disk", "read-only-disk", "dashboards", "driver-reloads")


@pytest.mark.parametrize(
    "scenario",
    [
        *("kills", "clock-jumps", "xid-storm"),
        *(pytest.param(name, marks=pytest.mark.system) for name in SECOND_TIER),
    ],
)
def test_the_agent_endures(pytestconfig, scenario):
    size = "0.01" if scenario == "kills" else "0.04"
    command = [sys.executable, "-m", "benchmarks.endurance", scenario, "--size", size]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines()[1].split()[0] == scenario


def test_the_audit_finds_each_kind_of_miss(tmp_path, monkeypatch):
    with closing(Trial(tmp_path / "node")) as trial:
        trial.begin()
        trial.fault(1)
        trial.catch_up()
        survivor = trial.cleanup.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        trial.orphans.append(psutil.Process(survivor.pid))
        trial.before["agent"] = Usage(megabytes=1, files=1)
        trial.before["ghost"] = Usage(megabytes=1, files=1)
        with closing(sqlite3.connect(trial.agent.db, timeout=30)) as db, db:
            db.execute("update events set count = count + 1")
            db.execute("update incidents set document = json_set(document, '$.closed', 0)")
            db.execute("update incidents set document = replace(document, 'GPU 1', 'GPU 0')")
            db.execute("update incidents set document = json_set(document, '$.opened', 1)")
        monkeypatch.setattr(trial, "catch_up", lambda: None)
        result = trial.audit()
    assert (result.lost, result.extra, result.strays) == (2, 1, 1)
    for words in (
        *("lost: {('xid.fault', 'GPU 1'): 1}", "duplicated or false", "gone or overwritten"),
        *("closed before they opened", "Xids stored {48: 4}", "stray or zombie"),
        *("agent grew from", "open files", "ghost is no longer running"),
    ):
        assert any(words in miss for miss in result.misses), (words, result.misses)


def test_the_audit_finds_a_dead_agent_and_a_damaged_file(tmp_path, monkeypatch):
    with closing(Trial(tmp_path / "node")) as trial:
        trial.agent.__enter__()
        monkeypatch.setattr(endurance_trial, "PATIENCE_S", 0)
        trial.wait(lambda: False, "nothing")
        trial.agent.stop(signal.SIGKILL)
        with closing(sqlite3.connect(trial.agent.db)) as db:
            db.execute("pragma writable_schema = on")
            db.execute("update sqlite_master set sql = replace(sql, '(name)', '(value)')")
            db.commit()
        misses = trial.audit().misses
    assert [miss.split(":")[0] for miss in misses] == [
        "waited in vain for nothing",
        "the agent failed",
        "integrity_check",
    ]


@pytest.mark.system
def test_the_soak_finds_a_leak_in_the_process_that_has_it(tmp_path, monkeypatch):
    leak = (
        "from nodevet.agent.store.minute import Minute; add, kept = Minute.add, [];"
        "Minute.add = lambda *them: (kept.append(bytes(4000)), add(*them));"
    )
    monkeypatch.setattr(endurance_scenarios, "_HURRIED", leak + endurance_scenarios._HURRIED)
    with closing(Trial(tmp_path / "node")) as trial:
        endurance_scenarios.soak(trial, 0.01)
    assert [miss.partition(" grew")[0] for miss in trial.misses] == ["the heap of agent"]


def test_an_old_storm_is_counted_whole_and_does_not_stay_in_memory(tmp_path):
    with closing(Trial(tmp_path / "node")) as trial:
        trial.begin()
        trial.kill()
        trial.xid(7, endurance_trial.HARMLESS, 40_000)
        trial.agent.__enter__()
        assert trial.audit().misses == []
