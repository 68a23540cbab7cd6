import os
import random
import sqlite3

from nodevet.model.metrics import Series
from tests.agent.store.recordings import Recording, hours_ago, query, xid

CAP = 1 << 20
SERIES = [Series("gpu.power_w", f"GPU-{n}") for n in range(8)]
DRAW = random.Random(0)


def noisy(second):
    return {series: DRAW.random() for series in SERIES}


def size(db):
    return sum(os.path.getsize(f"{db}{suffix}") for suffix in ("", "-wal"))


def test_the_cap_holds_and_spares_incidents_and_the_newest_samples(tmp_path):
    db = tmp_path / "nodevet.db"
    recording = Recording(db, hours_ago(9), max_bytes=CAP).run(60, noisy)
    recording.open()
    assert max(size(recording.run(120, noisy).path) for _ in range(90)) <= CAP
    recording.stop()
    [(oldest, newest)] = query(db, "select min(time), max(time) from samples")
    assert newest == recording.now - 1
    assert recording.start + 3600 < oldest < newest - 600
    assert query(db, "select min(time) from rollups") == [(recording.start,)]
    assert query(db, "select id from incident_log") == [(1,)]


def test_a_lowered_cap_gives_space_back(tmp_path):
    db = tmp_path / "nodevet.db"
    recording = Recording(db, hours_ago(9)).run(7200, noisy)
    assert size(db) > 2 * CAP
    recording.store.configure(interval_s=1, max_bytes=CAP)
    recording.run(600, noisy)
    assert size(db) <= CAP
    recording.stop()


def test_a_storm_of_log_lines_does_not_crowd_out_the_samples(tmp_path):
    db = tmp_path / "nodevet.db"
    recording = Recording(db, hours_ago(9), max_bytes=CAP)
    for _ in range(900):
        recording.log(xid(13), xid(31, 1))
        recording.run(1)
    recording.stop()
    assert size(db) <= CAP
    assert query(db, "select count(*) from samples where metric = 'ib.active'") == [(900,)]


def test_a_reader_that_never_finishes_cannot_fill_the_disk(tmp_path):
    db = tmp_path / "nodevet.db"
    recording = Recording(db, hours_ago(9), max_bytes=CAP).run(10, noisy)
    reader = sqlite3.connect(db, isolation_level=None)
    reader.execute("begin")
    reader.execute("select count(*) from tail").fetchall()
    recording.run(1200, noisy)
    assert "a reader" in recording.store.problem
    recording.open()
    assert query(db, "select id from incidents") == [(1,)]
    assert size(db) < 1.2 * CAP
    reader.close()
    recording.run(10, noisy)
    assert recording.store.problem == ""
    recording.stop()
