"""What the rules are told of pauses and of old acknowledgements, by the agent and by `check`."""

import pytest

from nodevet.agent.store.acks import acknowledge
from nodevet.agent.store.incident_rows import acknowledged
from nodevet.agent.store.recent import read_history
from tests.agent.store.recordings import ACTIVE, Recording, hours_ago, usual

DAY = 86400


def histories(recording):
    """In memory, from the file, and after a restart."""
    yield recording.store.history()
    yield read_history(recording.stop(), recording.now)
    again = Recording(recording.path, recording.now, recording.boot_id)
    yield again.store.history()
    again.stop()


@pytest.mark.parametrize(("drop_at", "drops"), [(50, 1), (130, 0), (245, 0), (310, 1)])
def test_a_port_that_drops_in_a_pause_is_excused(tmp_path, drop_at, drops):
    def samples(second):
        return usual(second) | {ACTIVE: int(second != drop_at)}

    recording = Recording(tmp_path / "nodevet.db", hours_ago(1)).run(125, samples)
    recording.store.mark("pause", recording.now)
    recording.run(110, samples).store.mark("resume", recording.now)
    for history in histories(recording.run(120, samples)):
        assert sum(bucket.falls for bucket in history.buckets[ACTIVE]) == drops
        assert min(bucket.low for bucket in history.buckets[ACTIVE]) == 0


def test_a_pause_that_ran_out_while_the_agent_was_stopped_excuses_nothing_later(tmp_path):
    first = Recording(tmp_path / "nodevet.db", hours_ago(1)).run(5)
    first.store.mark("pause", first.now)
    recording = Recording(first.stop(), first.now + 60)
    recording.run(140, lambda second: {ACTIVE: int(second != 100)})
    for history in histories(recording):
        assert sum(bucket.falls for bucket in history.buckets[ACTIVE]) == 1


@pytest.mark.parametrize(("boot_id", "kept"), [("boot-1", [1]), ("boot-2", [])])
def test_an_ack_is_remembered_for_as_long_as_its_boot_lasts(tmp_path, boot_id, kept):
    recording = Recording(tmp_path / "nodevet.db", hours_ago(1000)).run(2)
    incident = recording.open("xid.fault")
    recording.open(closed=recording.now, cleared_by="recovery")
    acknowledge(recording.path, incident.id, "", recording.now)
    [ack] = recording.store.new_acks()
    recording.store.save_incidents([acknowledged(incident, ack)])
    if boot_id != recording.boot_id:
        recording = Recording(recording.stop(), recording.now, boot_id).run(2)
    recording.wait(31 * DAY)
    for history in histories(recording.run(70)):
        assert [each.id for each in history.incidents] == kept
