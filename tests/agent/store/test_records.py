import time

import msgspec
import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.agent.store.acks import acknowledge
from nodevet.agent.store.export import SavedHistory, export_history
from nodevet.agent.store.incident_rows import acknowledged
from nodevet.agent.store.paths import default_database, existing_database
from nodevet.agent.store.reader import open_reader
from nodevet.agent.store.recent import read_history
from nodevet.agent.store.schema import VIEWS
from nodevet.agent.store.writer import LogCursor
from nodevet.checks.engine import judge
from nodevet.model.history import Workload
from nodevet.rules.settings import Settings
from tests.agent.store.recordings import GPUS, Recording, hours_ago, query, xid

JOB = Workload(pid=7, gpu=GPUS[1], name="python", user="ada", slurm_job="81234")


@pytest.fixture
def recording(tmp_path):
    recording = Recording(tmp_path / "nodevet.db", hours_ago(1))
    yield recording
    recording.stop()


def restarted(recording, **options):
    return Recording(recording.stop(), recording.now + 1, **options)


def test_events_the_cursor_and_memory_outlive_a_restart(recording):
    recording.store.remember("gpus", "two")
    recording.log(xid(79))
    assert query(recording.path, "select code from event_log") == [(79,)]
    again = restarted(recording, boot_id="boot-2")
    assert (again.store.log_cursor, again.store.memory) == (LogCursor("boot-1", 1), {"gpus": "two"})
    assert [event.code for event in again.store.events_of_boot("boot-1")] == [79]
    assert again.store.events_of_boot("boot-2") == []
    again.run(1).stop()
    assert ("boot",) in query(again.path, "select kind from recording_log")


def test_an_incident_comes_back_whole_and_ids_go_on(recording):
    incident = recording.open(serial="165", recurrence=2, workloads=(JOB,), logged=(1.5, 3))
    assert read_history(recording.path, recording.now).incidents == (incident,)
    again = restarted(recording)
    assert (again.store.history().incidents, again.store.next_incident_id) == ((incident,), 2)
    again.stop()


def test_text_that_is_not_utf8_is_stored_all_the_same(recording):
    odd = replace(JOB, name="caf\udce9")
    recording.store.set_workloads([odd], recording.now)
    recording.open(summary="caf\udce9", workloads=(odd,))
    assert recording.store.problem == ""
    assert query(recording.path, "select summary from incident_log") == [("caf?",)]
    assert query(recording.path, "select name from jobs") == [("caf\\udce9",)]


def test_a_write_by_the_agent_cannot_undo_an_ack(recording):
    incident = recording.open()
    assert recording.store.new_acks() == []
    acknowledge(recording.path, 1, "reseated", time.time())
    recording.store.save_incidents([replace(incident, last_seen=incident.opened + 1)])
    recording.store.flush()
    [seen] = read_history(recording.path, time.time()).incidents
    assert (seen.cleared_by, seen.note) == ("ack", "reseated")
    assert [(ack.incident, ack.note) for ack in recording.store.new_acks()] == [(1, "reseated")]
    assert recording.store.new_acks() == []


def test_an_ack_that_was_taken_in_does_not_close_the_incident_again(recording):
    incident = recording.open()
    acknowledge(recording.stop(), 1, "", time.time())
    again = Recording(recording.path, recording.now)
    [ack] = again.store.new_acks()
    again.store.save_incidents([acknowledged(incident, ack)])
    again.store.save_incidents([incident])  # The fault is back.
    assert read_history(again.path, time.time()).incidents == (incident,)
    third = restarted(again)
    assert third.store.new_acks() == []
    third.stop()


def test_workloads_are_kept_from_first_to_last_sight(recording):
    recording.run(5).store.set_workloads([JOB], recording.now)
    recording.run(5).store.set_workloads([JOB], recording.now)
    recording.run(5).store.set_workloads([], recording.now)
    with open_reader(recording.stop()) as reader:
        [stay] = reader.stays_of_job("81234")
    assert (stay.workload, stay.started, stay.ended) == (JOB, recording.start + 5, recording.now)


def test_few_states_are_kept_and_each_comes_back_whole(recording):
    well, ill = simulate("hgx-h100", recording.now), simulate("demo", recording.now)
    for snapshot, ticks in ((well, 900), (ill, 100)):
        report = judge(snapshot, Settings())
        for _ in range(ticks // 5):
            recording.run(5).store.save_state(snapshot, report)
    with open_reader(recording.stop()) as reader:
        assert reader.state_at(recording.start + 899)[0] == well
        assert reader.state_at(recording.start + 910) == (ill, report)
        assert len(reader.gpus()) == 8
    assert query(recording.path, "select count(*) from states") == [(4,)]


def test_an_export_survives_json_and_gives_the_same_history(recording):
    recording.run(200).log(xid(48))
    recording.open()
    saved = export_history(recording.path, recording.now)
    again = msgspec.json.decode(msgspec.json.encode(saved), type=SavedHistory)
    assert again.history() == read_history(recording.path, recording.now)
    assert len(again.history().buckets) == 3
    assert [logged.event.code for logged in again.record.events] == [48]


def test_each_view_and_column_is_documented(recording, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/database.md").read_text()
    for view in VIEWS:
        [row] = (line for line in manual.splitlines() if line.startswith(f"| `{view}` |"))
        for (column,) in query(recording.path, "select name from pragma_table_info(?)", view):
            assert f"`{column}`" in row, (view, column)


def test_the_manuals_queries_find_something(recording, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/database.md").read_text()
    recording.store.set_workloads([JOB], recording.now)
    recording.run(1300).log(xid(79))
    recording.open()
    blocks = [part.partition("```")[0] for part in manual.split("```sql\n")[1:]]
    assert len(blocks) >= 3
    for sql in blocks:
        assert query(recording.path, sql), sql


def test_under_a_root_no_other_database_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    root = str(tmp_path / "host")
    Recording(tmp_path / "nodevet/nodevet.db", hours_ago(1)).stop()
    assert existing_database(root) is None
    Recording(default_database(root), hours_ago(1)).stop()
    assert existing_database(root) == f"{root}/var/lib/nodevet/nodevet.db"
