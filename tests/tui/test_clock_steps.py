"""The dashboard over a recording whose clock was set back."""

import pytest
from msgspec.structs import replace

from nodevet.agent.store.reader import open_reader
from nodevet.tui.feeds.database import DatabaseFeed
from tests.agent.store.recordings import HEAT, Recording, hours_ago, xid
from tests.tui.nodes import START, lost_gpu


@pytest.fixture
def recording(tmp_path):
    """It began a month ahead, and had an incident then."""
    healthy = lost_gpu().frame(START)
    recording = Recording(tmp_path / "nodevet.db", hours_ago(-720)).run(70)
    recording.log(xid(13))
    incident = recording.open()
    recording.run(10).store.save_incidents([replace(incident, closed=recording.now)])
    recording.now = hours_ago(1)
    recording.run(70, lambda _: {HEAT: 77}).log(xid(31))
    recording.store.save_state(healthy.snapshot, healthy.report)
    recording.run(5).store.flush()
    yield recording
    recording.stop()


@pytest.mark.parametrize("stopped", [False, True])
def test_the_latest_is_what_came_last(recording, stopped):
    frame = DatabaseFeed(recording.stop() if stopped else recording.path).frame()
    assert frame.snapshot.time == recording.now - 1
    assert (frame.report.verdict.value, frame.report.findings) == ("pass", ())
    assert [event.code for event in frame.snapshot.log.events] == [13, 31]


def test_an_agent_that_began_in_the_future_can_still_fall_silent(recording):
    with open_reader(recording.path) as reader:
        assert reader.silent_since(recording.now) is None
        assert reader.silent_since(recording.now + 600) == recording.now - 1
