"""The dashboard over a database that the real writer has made."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from nodevet.agent.store.recent import read_history
from nodevet.agent.store.writer import Store
from nodevet.model.metrics import Series, device_labels, gpu_key, samples_of
from nodevet.model.reading import Missing
from nodevet.tui.feeds.database import DatabaseFeed
from nodevet.tui.feeds.saved import SavedFeed
from tests.rig.agent import Agent
from tests.tui.driving import dashboard, piloted
from tests.tui.nodes import BROKE, NOW, START, lost_gpu


@pytest.fixture(scope="module")
def story():
    return lost_gpu()


@pytest.fixture
def copied(story, tmp_path):
    """Only two states are saved, so all else must come from the samples."""
    path = str(tmp_path / "copy.db")
    store = Store(path, boot_id="boot", hostname="sim-node", interval_s=10, now=START)
    for moment in range(START, NOW + 1, 10):
        frame = story.frame(moment)
        snapshot = frame.snapshot
        store.record(moment, samples_of(snapshot), device_labels(snapshot), moment)
        store.set_workloads(frame.workloads, moment)
        if moment == BROKE:
            store.add_events(snapshot.log.events[-1:])
            store.save_incidents(story.incidents.values())
        if moment in (START, BROKE + 10):
            store.save_state(snapshot, frame.report)
    store.close(NOW + 1)
    return path


@pytest.mark.parametrize("at", [START + 130, BROKE - 10, BROKE + 60, NOW])
def test_any_moment_is_as_it_was(story, copied, at):
    was, got = story.frame(at), DatabaseFeed(copied).frame(at)
    assert (got.snapshot.time, got.stale) == (at, "")
    assert got.report.findings == was.report.findings
    assert (set(got.workloads), got.rates, got.rises) == (set(was.workloads), was.rates, was.rises)
    for mine, theirs in zip(got.snapshot.gpus, was.snapshot.gpus, strict=True):
        assert (mine.utilization_percent, mine.trouble) == (
            theirs.utilization_percent,
            theirs.trouble,
        )
    assert any(event.code == 79 for event in got.snapshot.log.events) == (at >= BROKE)


def test_a_fault_shows_before_any_state_holds_it(copied):
    frame = DatabaseFeed(copied).frame(BROKE)
    assert [each.rule for each in frame.report.findings] == ["gpu.lost"]
    assert frame.snapshot.gpus[3].trouble is not None


@piloted
async def test_a_capture_brings_its_incidents_and_its_last_hour(story, copied):
    history, then = read_history(copied, NOW), story.frame()
    async with dashboard(SavedFeed(then.snapshot, then.report, history)) as operator:
        assert "1 ✖ FAIL OPEN" in await operator.press("4")
        await operator.press("a")
        assert "saved evidence cannot be changed" in await operator.enter("")
        assert "Temperature (C)  last 53" in await operator.press("5")
        await operator.press("3", "m")
        assert operator.row("GPU 5") == "GPU 5" + " 6" * 18


def test_roll_ups_stand_in_for_samples_that_have_expired(story, tmp_path):
    frame, path = story.frame(START), str(tmp_path / "old.db")
    snapshot = replace(frame.snapshot, gpus=frame.snapshot.gpus[:1], nics=())
    heat = Series("gpu.temperature_c", gpu_key(snapshot.gpus[0]))
    store = Store(path, interval_s=1800, now=NOW)
    for step in range(100):
        store.record(NOW + step * 1800, {heat: step}, {}, step * 1800)
        if step == 99:
            store.save_state(snapshot, frame.report)
    store.close(NOW + 99 * 1800)
    feed = DatabaseFeed(path)
    then = feed.frame(NOW + 7 * 1800 + 5)
    assert then.snapshot.gpus[0].temperature_c == 7
    assert isinstance(then.snapshot.gpus[0].power_w, Missing)
    assert "with the parts as of" in then.note
    assert {value for _, value in feed.series([heat], NOW, NOW + 10**6)[heat]} == set(range(100))


@piloted
async def test_a_copy_looks_stale_rewinds_and_survives_a_lock(copied):
    async with dashboard(DatabaseFeed(copied)) as operator:
        assert operator.lines[0].startswith(" STALE  sim-node (simulated): was FAIL")
        assert "Not current: the recording ended" in operator.text
        await operator.press("left_square_bracket", "comma")
        assert operator.lines[0].startswith(" PASS")
        assert operator.row("GPU 3 ✔ ok 77%")
        assert "Utilisation (%)  last 77  50 to 77" in await operator.press("5")
        await operator.press("l", "4", "a")
        assert "Incident 1 is acknowledged" in await operator.enter("seen")
        assert "acked" in operator.text
        with closing(sqlite3.connect(copied, isolation_level=None)) as other:
            other.executescript("pragma locking_mode = exclusive; begin exclusive")
            await operator.sees("database is locked")
            assert "[2 Topology]" in await operator.press("2")
        await operator.sees("the recording ended")


@piloted
async def test_it_follows_a_running_agent(node):
    with Agent(node) as agent:
        async with dashboard(DatabaseFeed(str(agent.db))) as operator:
            await operator.sees(" PASS ")
            node.set("gpu 2", temperature_c=66).xid(2, 48, ago=0).update()
            await operator.sees("FAIL GPU 2: Xid 48")
            await operator.sees("66C")
            assert agent.run("pause").returncode == 0
            await operator.sees("Not current: the agent is paused")
            assert agent.stop() == 0
            await operator.sees("Not current: the recording ended")
