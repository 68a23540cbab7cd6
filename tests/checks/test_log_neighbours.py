"""A long log's events are not each compared with every other."""

import cProfile
import pstats

from hypothesis import given
from hypothesis import strategies as st

from nodevet.checks.engine import judge
from nodevet.checks.log_neighbours import Neighbours
from nodevet.checks.xid_chains import _are_close
from nodevet.model.events import Event, Kind, Moment
from nodevet.rules.settings import Settings
from tests.evidence.saved import dmesg, read_one

seconds = st.none() | st.integers(0, 200).map(float)
moments = st.builds(
    Moment,
    st.integers(0, 5000),
    st.just(""),
    boot=st.integers(0, 1),
    uptime_s=seconds,
    time=seconds,
)


def burst(ends):
    first, last = sorted(ends, key=lambda moment: moment.order)
    return Event(kind=Kind.XID, text="", first=first, last=last)


bursts = (st.tuples(moments, moments) | moments.map(lambda at: (at, at))).map(burst)


@given(st.lists(bursts, min_size=2, max_size=8), st.sampled_from([0, 10, 60]))
def test_no_close_event_is_missed(events, window):
    near = Neighbours(events, window)
    for owner, event in enumerate(events):
        near.add(event, owner)
    for event in events:
        close = {n for n, other in enumerate(events) if _are_close(other, event, window)}
        assert close - {events.index(event)} <= set(near.owners_near(event))


def calls_to_judge(count):
    lines = (f"NVRM: Xid (PCI:0000:{n % 7:02}:00): {(13, 45, 74)[n % 3]}, x" for n in range(count))
    snapshot = read_one([dmesg(1000 * n + 1, line) for n, line in enumerate(lines)])
    (profile := cProfile.Profile()).runcall(judge, snapshot, Settings())
    return pstats.Stats(profile).total_calls


def test_ten_times_the_xids_take_about_ten_times_the_calls():
    calls_to_judge(9)  # Loads the catalogues.
    assert calls_to_judge(1000) < 12 * calls_to_judge(100)
