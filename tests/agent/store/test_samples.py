import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodevet.agent.store.reader import open_reader
from nodevet.agent.store.recent import read_history
from nodevet.agent.store.summaries import join, summarise
from nodevet.model.metrics import Series
from tests.agent.store.recordings import ACTIVE, HEAT, SENT, Recording, hours_ago, query, usual

START = hours_ago(30)


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "nodevet.db")


def track(db, series, since=START, until=START + 10**6, step_s=1):
    with open_reader(db) as reader:
        [listed] = (each for each in reader.series() if each.series == series)
        return reader.tracks(since, until, step_s).read(listed)


def marks(db, kind):
    return query(
        db, "select time - ?, until - ?, detail from marks where kind = ?", *[START] * 2, kind
    )


VALUES = st.one_of(
    st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=70),
    st.lists(st.integers(0, 9).map(lambda n: 2**50 + 1024 * n), min_size=1, max_size=70),
    st.lists(
        st.none() | st.integers(-40, 90) | st.integers(0, 5600).map(lambda n: n / 8),
        min_size=1,
        max_size=70,
    ),
)


@settings(max_examples=30)
@given(VALUES)
def test_every_value_comes_back_exactly_by_reader_and_by_view(tmp_path_factory, values):
    db = str(tmp_path_factory.mktemp("exact") / "nodevet.db")
    recording = Recording(db, START)
    recording.run(len(values), lambda n: {} if values[n] is None else {HEAT: values[n]})
    recording.store.flush()
    expected = [(START + n, value) for n, value in enumerate(values) if value is not None]
    for finish in (lambda: None, recording.stop):
        finish()
        assert query(db, "select time, value from samples order by time") == expected
        assert not expected or list(track(db, HEAT).samples) == expected


@given(st.lists(st.integers(0, 5), min_size=2, max_size=30), st.data())
def test_joined_summaries_equal_the_summary_of_the_whole(values, data):
    cut = data.draw(st.integers(1, len(values) - 1))
    halves = summarise(0, values[:cut], None), summarise(0, values[cut:], values[cut - 1])
    steps = [after - before for before, after in pairwise(values)]
    rise, falls = sum(s for s in steps if s > 0), sum(s < 0 for s in steps)
    mean = sum(values) / len(values)
    expected = (0, min(values), mean, max(values), values[-1], rise, falls, len(values))
    assert tuple(join(halves)) == pytest.approx(expected)
    assert tuple(summarise(0, values, None)) == pytest.approx(expected)


def test_saturated_counters_and_nonsense_do_not_stop_the_writer(db):
    odd = [2**64 - 1, 5, math.nan, math.inf, 7]
    recording = Recording(db, START).run(70, lambda n: {SENT: odd[n % 5], HEAT: math.nan})
    recording.stop()
    assert recording.store.problem == ""
    assert [value for _, value in track(db, SENT).samples[:4]] == [2**64 - 1, 5, 7, 2**64 - 1]
    assert track(db, HEAT).samples == ()
    assert read_history(db, START + 70).buckets[SENT][0].samples == 36


def test_a_series_may_come_and_go_within_a_minute(db):
    late = Series("gpu.power_w", "GPU-new")
    Recording(db, START).run(
        90, lambda n: {late: 7, **usual(n)} if 20 <= n < 25 else usual(n)
    ).stop()
    assert track(db, late).samples == tuple((START + n, 7) for n in range(20, 25))
    assert len(track(db, HEAT).samples) == 90


def test_roll_ups_weigh_still_minutes_too(db):
    Recording(db, START).run(4400, lambda n: {HEAT: 100 if n == 1234 else 40}).stop()
    rows = query(db, "select min, mean, max, rise, falls, samples from rollups where span = 3600")
    assert rows == [(40, pytest.approx(40 + 60 / 3600), 100, 60, 1, 3600)]
    spans = [each.span_s for each in track(db, HEAT, step_s=3600).stretches]
    assert spans == [3600, 600, 60, 60, 60, 60]


def test_history_is_the_same_in_memory_from_the_file_and_after_a_restart(db):
    recording = Recording(db, START).run(3990, lambda n: {**usual(n), ACTIVE: int(n != 3000)})
    recording.store.flush()
    buckets = recording.store.history().buckets
    assert len(buckets[ACTIVE]) == 61
    assert [(b.start - START, b.falls) for b in buckets[ACTIVE] if b.falls] == [(3000, 1)]
    assert {b.rise for b in buckets[SENT][:-1]} == {60 * 1024}
    assert read_history(db, recording.now).buckets == buckets
    recording.stop()
    again = Recording(db, recording.now)
    assert again.store.history().buckets == buckets
    again.stop()


def test_a_flap_on_the_minute_and_one_in_the_last_seconds_are_both_seen(db):
    recording = Recording(db, START).run(135, lambda n: {ACTIVE: int(n not in (60, 120, 124))})
    assert [b.falls for b in read_history(db, recording.now).buckets[ACTIVE]] == [0, 1, 2]
    recording.stop()


def test_an_old_recording_is_no_recent_history(db):
    Recording(db, START).run(90).stop()
    assert read_history(db, START + 7200).buckets == {}


def test_a_quick_interval_still_gives_one_bucket_a_minute(db):
    recording = Recording(db, START, interval_s=0.125).run(960)
    recording.store.flush()
    for history in (recording.store.history(), read_history(db, recording.now)):
        assert [bucket.samples for bucket in history.buckets[HEAT]] == [480, 480]
    recording.stop()


def test_what_a_counter_gained_during_a_long_stop_is_no_burst(db):
    Recording(db, START).run(60, lambda n: {SENT: 0}).stop()
    Recording(db, START + 1800).run(60, lambda n: {SENT: 10**6}).stop()
    assert [bucket.rise for bucket in read_history(db, START + 1860).buckets[SENT]] == [0, 0]
    assert marks(db, "gap") == [(59, 1800, "the agent was stopped")]


def test_a_stall_is_a_gap_and_not_a_clock_step(db):
    recording = Recording(db, START).run(10)
    recording.wait(30)
    recording.run(10).stop()
    assert [mark[:2] for mark in marks(db, "gap")] == [(9, 40)]
    assert marks(db, "clock-step") == []


@pytest.mark.parametrize("step", [-600, -20, 20, 10 * 365 * 86400])
def test_a_clock_step_is_marked_and_loses_nothing(db, step):
    recording = Recording(db, START).run(900)
    recording.now += step
    recording.run(900).stop()
    assert marks(db, "clock-step") == [(900, 900 + step, "")]
    assert marks(db, "gap") == []
    samples = track(db, SENT, until=math.inf).samples
    assert [value for _, value in samples] == [1024 * n for n in range(1800)]
    for history in (recording.store.history(), read_history(db, recording.now)):
        starts = [bucket.start for bucket in history.buckets[SENT]]
        assert starts == sorted(set(starts))
        assert starts[-1] <= recording.now


def test_seconds_last_a_day_and_longer_around_an_incident(db):
    recording = Recording(db, START, interval_s=30).run(60)
    opened = recording.open().opened
    recording.run(26 * 120).stop()
    times = [time for (time,) in query(db, "select time from samples where metric = 'ib.active'")]
    kept = [time - opened for time in times if time < recording.now - 86400 - 120]
    assert min(kept) in (-300, -360)
    assert kept == list(range(int(min(kept)), 360, 30))
    assert sum(time >= recording.now - 86400 for time in times) == 2880
    around = track(db, HEAT, opened - 200, opened + 200)
    assert (len(around.samples), around.stretches) == (13, ())
    whole = track(db, HEAT)
    assert len(whole.samples) + sum(s.bucket.samples for s in whole.stretches) == 60 + 26 * 120


def test_roll_ups_last_ninety_days(db):
    recording = Recording(db, hours_ago(93 * 24), interval_s=3600).run(92 * 24, lambda n: {HEAT: 1})
    recording.stop()
    ages = dict(
        query(db, "select span, (? - min(time)) / 86400 from rollups group by 1", recording.now)
    )
    assert ages == pytest.approx({60: 1, 600: 7, 3600: 90}, abs=0.1)
    assert ages[3600] >= 90


def test_a_roll_up_of_many_blocks_is_the_summary_of_them_all(db):
    recording = Recording(db, hours_ago(1), interval_s=0.5)
    recording.run(1400, lambda second: {HEAT: second}).stop()
    summary = "select min, mean, max, rise, samples from rollups where span = 600"
    assert query(db, summary) == [(0, pytest.approx(299.5), 599, 599, 1200)]


def test_still_series_share_one_bucket_though_a_minute_takes_several_blocks(db):
    ports = {Series("ib.active", f"port {number}"): 1 for number in range(20)}
    first = Recording(db, START, interval_s=0.25).run(480, lambda _: ports)
    running = first.store.history()
    first.stop()
    second = Recording(db, first.now)
    resumed = second.store.history()
    second.stop()
    for history in (running, resumed):
        assert {history.buckets[series][0].samples for series in ports} == {240}
        assert len({id(history.buckets[series][0]) for series in ports}) == 1
