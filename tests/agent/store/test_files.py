import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from nodevet.agent.store.connect import SCHEMA_VERSION
from nodevet.agent.store.reader import open_reader
from nodevet.agent.store.recent import read_history
from nodevet.agent.store.schema import MIGRATIONS, migrate
from nodevet.agent.store.writer import Store
from nodevet.model.errors import InputError
from tests.agent.store.recordings import SENT, Recording, hours_ago, query, xid

START = hours_ago(2)
SECONDS = "select count(*) from samples where metric = 'ib.active'"


@pytest.fixture
def db(tmp_path):
    return tmp_path / "nodevet.db"


@pytest.fixture
def writer(pytestconfig):
    """Runs some lines in a process of their own, with a recording as `it`."""
    started = []

    def start(db, lines):
        script = "from tests.agent.store.recordings import *\nimport os, sys\n"
        script += f"it = Recording({str(db)!r}, {START})\n{lines}\nsys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-uc", script]
        started.append(subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def change(db, *statements):
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def test_kill_9_loses_no_incident_or_event_and_few_seconds(db, writer):
    lines = "it.run(100).log(xid(79)); it.open()\nwhile True: it.run(1); print(it.steady)"
    process = writer(db, lines)
    for _ in range(333):
        line = process.stdout.readline()
    process.kill()
    taken = float([line, *process.stdout.read().split()][-1])
    [(stored,)] = query(db, SECONDS)
    assert taken - 10 <= stored <= taken + 1

    again = Recording(db, START + stored + 60, boot_id="boot-2").run(1)
    assert (len(again.store.history().incidents), again.store.log_cursor.sequence) == (1, 1)
    assert again.store.history().buckets[SENT][-2].last == 1024 * (stored - 1)
    again.stop()
    assert query(db, SECONDS) == [(stored + 1,)]
    assert query(db, "select code from event_log") == [(79,)]
    [(reason,)] = query(db, "select detail from recording_log where kind = 'gap'")
    assert "went down without stopping the agent" in reason


def test_a_second_agent_is_refused_by_any_name_for_the_file(db, writer):
    writer(db, "print()").stdout.readline()
    (db.parent / "link.db").symlink_to(db)
    for name in (db, db.parent / "link.db"):
        with pytest.raises(InputError, match="another agent"):
            Store(str(name))
    assert query(db, "select count(*) from runs") == [(1,)]


def test_a_forked_child_that_outlives_the_agent_does_not_keep_the_lock(db, writer):
    process = writer(db, "if not os.fork(): print(os.getpid()); time.sleep(30); os._exit(0)")
    child = int(process.stdout.readline())
    try:
        process.kill()
        process.wait()
        Recording(db, START + 60).stop()
    finally:
        os.kill(child, signal.SIGKILL)
    assert query(db, "select count(*) from runs") == [(2,)]


@pytest.mark.parametrize(
    ("ours", "statement", "words"),
    [
        (True, f"pragma user_version = {SCHEMA_VERSION + 1}", "newer nodevet"),
        (False, "create table recipes (name)", "not one of nodevet's"),
    ],
)
def test_a_newer_or_foreign_database_is_refused_untouched(db, ours, statement, words):
    if ours:
        Recording(db, START).run(5).stop()
    change(db, statement)
    before = db.read_bytes()
    for use in (Store, lambda path: read_history(path, START)):
        with pytest.raises(InputError, match=words):
            use(str(db))
    assert db.read_bytes() == before


def test_a_file_named_by_mistake_stays_where_it_is(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database at all\n" * 99)
    for path, words in (
        (notes, "not a database"),
        (tmp_path, "not a file"),
        (notes / "x", "write"),
    ):
        with pytest.raises(InputError, match=words):
            Store(str(path))
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_odd_characters_in_the_path_are_only_a_name(tmp_path):
    db = tmp_path / "a b?mode=ro#%41" / "nodevet.db"
    Recording(db, START).run(5).stop()
    assert read_history(str(db), START + 5).buckets


def scribble(db, table=None):
    """Overwrites the table's root page, or the file's header."""
    page = query(db, "select rootpage from sqlite_master where name = ?", table) or [(1,)]
    subprocess.run(  # In another process: closing the file here would drop SQLite's locks.
        ["dd", f"of={db}", "bs=4096", f"seek={page[0][0] - 1}", "conv=notrunc", "status=none"],
        input=b"\xa5" * 4096,
        check=True,
    )


@pytest.mark.parametrize(("table", "incidents"), [(None, 0), ("readings", 1), ("incidents", 0)])
def test_a_corrupt_file_is_set_aside_whole(db, table, incidents):
    recording = Recording(db, START).run(90)
    recording.open()
    scribble(recording.stop(), table)
    damaged = db.read_bytes()
    again = Recording(db, START + 100).run(5)
    [notice] = again.store.notices()
    again.stop()
    [aside] = db.parent.glob("*.corrupt-*Z")
    assert aside.read_bytes() == damaged
    assert str(aside) in notice
    assert query(db, SECONDS) == [(5,)]
    assert query(db, "select count(*) from incidents") == [(incidents,)]


def test_corruption_under_a_running_agent_keeps_its_incidents(db):
    recording = Recording(db, START).run(90)
    recording.log(xid(79))
    recording.open()
    change(db, "pragma wal_checkpoint(truncate)")
    scribble(db, "readings")
    recording.run(60)
    assert "set aside" in recording.store.notices()[0]
    assert recording.store.problem == ""
    recording.stop()
    assert query(db, "select id from incidents") == query(db, "select sequence from log_cursor")
    assert query(db, SECONDS) == [(90,)]


def test_a_removed_folder_is_made_again(tmp_path):
    recording = Recording(tmp_path / "state/nodevet.db", START).run(5)
    recording.open()
    shutil.rmtree(tmp_path / "state")
    recording.run(10)
    assert query(recording.stop(), "select id from incidents") == [(1,)]


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(db):
    def add_column(database):
        database.execute("alter table marks add column colour text")

    def fail(database):
        database.create_table("half_done", {"id": int})
        raise sqlite3.OperationalError("no room")

    assert len(MIGRATIONS) == SCHEMA_VERSION
    Recording(db, START).run(70).stop()
    schema = query(db, "select sql from sqlite_master")
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        with pytest.raises(sqlite3.OperationalError, match="no room"):
            migrate(connection, (*MIGRATIONS, add_column, fail))
        assert query(db, "select sql from sqlite_master") == schema
        assert query(db, "pragma user_version") == [(SCHEMA_VERSION,)]
        for _ in range(2):
            migrate(connection, (*MIGRATIONS, add_column))
    assert query(db, "pragma user_version") == [(SCHEMA_VERSION + 1,)]
    assert query(db, "select count(colour) from marks") == [(0,)]
    assert query(db, SECONDS) == [(70,)]


def test_another_writers_lock_delays_an_incident_and_blocks_no_reader(db):
    recording = Recording(db, START).run(5)
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("begin exclusive")
        recording.open()
        assert "locked" in recording.store.problem
        assert read_history(str(db), recording.now).buckets
    recording.run(6)
    assert query(db, "select id from incidents") == [(1,)]
    recording.stop()


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m,mode=755", "tmpfs", tmp_path], check=True
    )
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(folder):
    with open(folder / "ballast", "wb", buffering=0) as ballast:
        ballast.write(bytes(4 << 20))
    assert shutil.disk_usage(folder).free == 0


@pytest.mark.system
@pytest.mark.parametrize("when", ["running", "restarting", "first start"])
def test_a_full_disk_is_told_and_outlasted(small_disk, when):
    db, earlier = small_disk / "nodevet.db", int(when != "first start")
    if earlier:
        recording = Recording(db, START).run(60)
        recording.open()
    if when == "restarting":
        recording.stop()
    fill(small_disk)
    if when != "running":
        recording = Recording(db, START + 60)
    recording.run(6000, lambda n: {SENT: hash(str(n)) % 10**15, SENT._replace(part=str(n % 99)): n})
    recording.log(xid(79))
    assert recording.open().id == earlier + 1
    assert recording.store.problem.endswith("the disk is full")
    assert "the disk is full" in recording.store.notices()[-1]
    assert len(recording.store.history().buckets[SENT]) >= 60
    if earlier:
        assert read_history(str(db), recording.now).incidents

    (small_disk / "ballast").unlink()
    recording.run(6)
    assert recording.store.problem == ""
    assert recording.store.notices() == [f"writing to {db} again"]
    assert query(db, "select count(*) from incidents") == [(earlier + 1,)]
    assert query(db, "select code from event_log") == [(79,)]
    assert ("the database could not be written",) in query(db, "select detail from recording_log")
    recording.stop()
    assert query(db, "pragma integrity_check") == [("ok",)]


AS_NOBODY = """
import os, sqlite3, sys
from nodevet.agent.store.acks import InputError, acknowledge
from nodevet.agent.store.recent import read_history
os.setgid(65534); os.setuid(65534)
print(len(read_history(sys.argv[1], 0).incidents))
print(*sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True).execute(sys.argv[2]).fetchone())
try: acknowledge(sys.argv[1], 1, "", 0)
except InputError as error: print(error.help)
"""


@pytest.mark.system
def test_another_user_can_read_whatever_became_of_the_agent(writer):
    def read(db, sql=SECONDS):
        command = [sys.executable, "-c", AS_NOBODY, db, sql]
        return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()

    expected = ["1", "70", "run it as the agent's user: sudo nodevet ack 1"]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        db, umask = Path(folder, "state/nodevet.db"), os.umask(0o077)
        try:
            process = writer(db, "it.run(70).open(); print()")
        finally:
            os.umask(umask)
        process.stdout.readline()
        assert read(db) == expected
        process.kill()
        process.wait()
        assert read(db) == expected
        Recording(db, START + 99).stop()
        assert read(db) == expected
        subprocess.run([sys.executable, "-m", "nodevet", "ack", "1", "--db", db], check=True)
        assert read(db) == expected
        change(db, "pragma wal_checkpoint(truncate)")  # As root's sqlite3 shell would leave it.
        assert not os.path.exists(f"{db}-wal")
        assert read(db)[0] == "1"


def test_a_stopped_agents_file_is_whole_by_itself(db):
    shutil.copy(Recording(db, START).run(70).stop(), db.parent / "copy.db")
    with open_reader(str(db.parent / "copy.db")) as reader:
        assert reader.recorded() == (START, START + 69)
        assert reader.silent_since(time.time()) == START + 70
