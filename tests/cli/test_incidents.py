import getpass
import json

import pytest
from msgspec.structs import replace

from nodevet.model.history import Workload
from tests.agent.store.recordings import GPUS, Recording, hours_ago
from tests.rig.command import run


@pytest.fixture
def db(tmp_path):
    recording = Recording(tmp_path / "var/lib/nodevet/nodevet.db", hours_ago(3)).run(5)
    flap = recording.open("ib.port-down", None, action="check-cable")
    recording.store.save_incidents([replace(flap, closed=flap.opened + 90, cleared_by="recovery")])
    job = Workload(pid=7, gpu=GPUS[1], name="python", user="ada", slurm_job="81234")
    recording.open("xid.fault", 1, summary="Xid 79 \x1b[2J", workloads=(job,), recurrence=1)
    return recording.stop()


def listed(*arguments):
    return json.loads(run("incidents", "--json", *arguments).stdout)


def test_json_is_findings_with_an_id_and_two_times(db):
    document = listed("--db", db)
    flap, fault = document["incidents"]
    assert (document["schema"], flap["id"], fault["id"], fault["closed"]) == (1, 1, 2, None)
    assert flap["opened"] < flap["closed"]
    contract = [fault[key] for key in ("rule", "severity", "device", "pci", "action")]
    assert contract == ["xid.fault", "fail", "GPU 1", "0000:2a:00.0", "reboot"]
    assert fault["workloads"][0]["slurm_job"] == "81234"


def test_since_leaves_out_the_closed_but_never_the_open(db):
    assert [each["id"] for each in listed("--db", db, "--since", "1h")["incidents"]] == [2]


def test_text_puts_the_open_first_and_says_that_the_agent_is_silent(db):
    text = run("incidents", "--db", db).stdout
    assert text.startswith("gpu017: 1 open incident, 1 closed since")
    assert text.index("FAIL[xid.fault]: GPU 1") < text.index("FAIL[ib.port-down]: mlx5_0")
    for words in ("job 81234 (ada)", "come back once", "is the agent running?", "advice to reboot"):
        assert words in text
    assert "\x1b" not in text


def test_the_database_is_found_under_a_root_or_by_the_config(db, tmp_path):
    (tmp_path / "config.toml").write_text(f'[agent]\ndb = "{db}"\n')
    for way in (("--root", tmp_path), ("--config", tmp_path / "config.toml")):
        assert len(listed(*way)["incidents"]) == 2


def test_ack_closes_it_and_records_who_and_why(db):
    result = run("ack", 2, "--note", "reseated", "--db", db, env={"SUDO_USER": "grace"})
    assert f"acknowledged by grace (as {getpass.getuser()}): reseated" in result.stdout
    fault = listed("--db", db)["incidents"][1]
    assert (fault["cleared_by"], fault["ack_note"]) == ("ack", "reseated")
    assert fault["closed"] is not None


def test_ack_of_a_closed_incident_only_adds_the_note(db):
    [flap] = json.loads(run("ack", 1, "--note", "new cable", "--json", "--db", db).stdout)[
        "incidents"
    ]
    assert (flap["cleared_by"], flap["ack_note"]) == ("recovery", "new cable")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("ack", 10**30, "--db", "DB"), "open now: 2"),
        (("incidents", "--db", "DB.missing"), "does not exist"),
        (("incidents", "--db", __file__), "not a database"),
        (("incidents", "--root", "DB.missing"), "nothing has been recorded"),
        (("incidents", "--db", "DB", "--since", "soon"), "not a time"),
    ],
)
def test_mistakes_are_named(db, arguments, words):
    result = run(*(str(each).replace("DB", db) for each in arguments))
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
