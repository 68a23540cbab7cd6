"""Xids from two sources, across restarts, over the real database."""

import time

import pytest

from nodevet.agent.service.log_feed import LogFeed
from nodevet.agent.service.messages import LogLines, LogState
from nodevet.agent.store.writer import Store
from nodevet.evidence.kmsg import Record
from tests.agent.store.recordings import PCI, query, xid

LOAD = "NVRM: loading NVIDIA UNIX Kernel Module  570.86.15"
UPTIME_S = 5000


class Boot:
    def __init__(self, path):
        self.path, self.ring, self.store = str(path), [], None
        self._sequence = 0
        self.restart()

    def restart(self, source="kmsg"):
        if self.store:
            self.feed.save()
            self.store.close()
        self.store = Store(self.path, boot_id="boot")
        self.feed = LogFeed(self.store, "boot", time.time() - UPTIME_S)
        self.feed.take_lines(LogLines(source, self.ring, True), time.monotonic())
        self.feed.take_state(LogState(""))
        return self.counted()

    def log(self, text):
        self._sequence += 1
        self.ring.append(record := Record(self._sequence, UPTIME_S + self._sequence, text, True))
        self.feed.take_lines(LogLines("kmsg", [record], False), time.monotonic())

    def raise_events(self, *codes):
        for code in codes:
            self.feed.take_xid(PCI[0], code, time.monotonic())
        self.feed.settle(time.monotonic() + 1)

    def counted(self):
        return [(event.code or "load", event.count) for event in self.feed.log.events]

    def stored(self):
        self.feed.save()
        return dict(query(self.path, "select code, sum(count) from events where code group by 1"))


@pytest.fixture
def boot(tmp_path):
    yield (boot := Boot(tmp_path / "nodevet.db"))
    boot.store.close()


def test_a_storm_of_events_crowds_out_no_other_xid(boot):
    boot.raise_events(*[13] * 20_000, 79)
    assert boot.stored() == {13: 20_000, 79: 1}


def test_an_xid_that_only_nvml_told_of_outlives_a_restart_in_its_place(boot):
    boot.log(LOAD)
    boot.raise_events(48, 48)
    boot.log(LOAD)
    boot.raise_events(79)
    assert boot.counted() == [("load", 1), (48, 2), ("load", 1), (79, 1)]
    assert boot.counted() == boot.restart() == boot.restart()
    assert boot.stored() == {48: 2, 79: 1}


def test_a_late_line_is_not_counted_by_the_next_agent_but_a_second_one_is(boot):
    boot.raise_events(48)
    boot.log(xid(48))
    assert (boot.restart(), boot.stored()) == ([(48, 1)], {48: 1})
    boot.log(xid(48))
    assert boot.stored() == {48: 2}


def test_the_journals_line_stands_for_the_event(boot):
    boot.raise_events(48)
    boot.ring = [Record(0, UPTIME_S - 30, xid(48), True)]
    assert (boot.restart("journal"), boot.stored()) == ([(48, 1)], {48: 1})


@pytest.mark.parametrize("overwritten", [0, 1, 2, 3])
def test_a_stored_xid_outlives_its_line_in_the_kernels_buffer(boot, overwritten):
    for text in (xid(48), LOAD, xid(13)):
        boot.log(text)
    del boot.ring[:overwritten]
    assert boot.restart() == [(48, 1), ("load", 1), (13, 1)]
    assert boot.stored() == {48: 1, 13: 1}


def test_an_events_uptime_does_not_follow_the_wall_clock(boot, monkeypatch):
    next_year = time.time() + 365 * 86400
    monkeypatch.setattr(time, "time", lambda: next_year)
    boot.raise_events(48)
    [event] = boot.feed.log.events
    assert (event.first.time, event.first.uptime_s) == (next_year, pytest.approx(UPTIME_S, abs=600))
