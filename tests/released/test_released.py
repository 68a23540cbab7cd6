"""What each release stored opens whole, whatever the date."""

import json
import sqlite3
import tarfile
import zlib
from contextlib import closing

import msgspec
import pytest

from nodevet import __version__
from nodevet.agent.saved import bundle
from nodevet.agent.store.export import SavedHistory
from nodevet.agent.store.schema import MIGRATIONS, migrate
from nodevet.model.events import Event
from nodevet.model.findings import Report
from nodevet.model.history import Incident
from nodevet.model.probes import ProbeRun
from nodevet.model.snapshot import Snapshot
from nodevet.rules.config import load_config
from nodevet.rules.service_config import load_service_config
from tests.released import making
from tests.released.making import BASELINE, CAPTURE, CONFIG, digests, rows
from tests.released.sets import NAMES, Released, lost

DAY = 86400
TEN_YEARS = 3652 * DAY


@pytest.fixture(params=NAMES)
def released(request, tmp_path):
    return Released(request.param, tmp_path / "files")


def as_plain(value):
    return json.loads(msgspec.json.encode(value))


def lost_in_loading(stored, kind):
    """msgspec passes over a key that it does not know, so a renamed field would go unnoticed."""
    loaded = msgspec.json.encode(msgspec.json.decode(stored, type=kind))
    return list(lost(*(json.loads(text, object_hook=_sets_in_order) for text in (stored, loaded))))


def _sets_in_order(table):
    return table | {"complete": sorted(table["complete"])} if "complete" in table else table


def lost_from_views(released, only=None):
    for view, told in released.expected["views"].items():
        if only is None or view in only:
            if "digests" in told:
                yield from lost(told["digests"], digests(released.database, told["query"]), view)
            else:
                now = rows(released.database, told["query"])
                yield from (f"{view} lacks {row}" for row in told["rows"] if row not in now)


def test_this_release_and_each_earlier_database_schema_have_a_set(tmp_path):
    sets = [Released(name, tmp_path / name).expected for name in NAMES]
    assert {each["database_schema"] for each in sets} >= set(range(1, len(MIGRATIONS)))
    if "dev" not in __version__:
        assert __version__ in NAMES, f"run: scripts/freeze-release {__version__}"


@pytest.mark.parametrize("after_s", [1, TEN_YEARS], ids=["that day", "ten years on"])
def test_the_commands_read_what_that_release_read(released, after_s):
    for name, then in released.expected["answers"].items():
        now = released.answer(*then["arguments"], after_s=after_s)
        now["output"] = making.lasting(name, now["output"])
        assert list(lost(then, {**then, **now}, name)) == []
    assert list(lost_from_views(released)) == []


def test_nothing_in_the_capture_is_passed_over(released):
    kinds = {
        bundle.MANIFEST: bundle.Manifest,
        bundle.SNAPSHOT: Snapshot,
        bundle.LOG: bundle.CapturedLog,
        bundle.HISTORY: SavedHistory,
    }
    with tarfile.open(released.folder / CAPTURE) as archive:
        top = archive.getnames()[0].partition("/")[0]
        stored = {name: archive.extractfile(f"{top}/{name}").read() for name in kinds}
    for name, kind in kinds.items():
        assert lost_in_loading(stored[name], kind) == [], name
    snapshot = msgspec.json.decode(stored[bundle.SNAPSHOT], type=Snapshot)
    assert snapshot.settings["ignore"]["devices"]
    assert list(lost(snapshot.settings, as_plain(bundle.captured_settings(snapshot)))) == []


def test_nothing_in_the_databases_documents_is_passed_over(released):
    kinds = {"incidents": Incident, "events": Event}
    if released.expected["database_schema"] >= 2:
        kinds["probe_runs"] = ProbeRun
    for table, kind in kinds.items():
        stored = rows(released.database, f"select document from {table}")
        assert stored
        assert [x for (document,) in stored for x in lost_in_loading(document, kind)] == []
    states = rows(released.database, "select snapshot, report from states")
    assert states
    for snapshot, report in states:
        assert lost_in_loading(zlib.decompress(snapshot), Snapshot) == []
        assert lost_in_loading(zlib.decompress(report), Report) == []


def test_every_key_of_the_config_and_the_baseline_is_loaded(released):
    config, baseline = (
        msgspec.toml.decode((released.folder / name).read_bytes()) for name in (CONFIG, BASELINE)
    )
    path = str(released.folder / CONFIG)
    settings = load_config(path)
    loaded = as_plain(settings) | as_plain(load_service_config(path))
    # In full, where as_plain would leave out a key that has its default.
    loaded["affinity"] = {
        name.removeprefix("site."): as_plain(msgspec.structs.asdict(rule))
        for name, rule in settings.affinity.items()
    }
    del config["version"], baseline["version"]
    baseline["parts"] = baseline.pop("part")
    assert list(lost(config | {"profile": baseline}, loaded)) == []


def test_migration_keeps_every_row_and_ends_at_todays_schema(released):
    tables = "select name from sqlite_master where type = 'table'"
    # sqlite-utils 3 writes FLOAT where 4 writes REAL, and SQLite takes them alike.
    layout = """select m.type, m.name, c.name, replace(c.type, 'FLOAT', 'REAL') from sqlite_master m
                left join pragma_table_info(m.name) c where m.type != 'view' order by 1, 2, 3"""
    queries = []
    for (table,) in rows(released.database, tables):
        names = rows(released.database, f"select name from pragma_table_info('{table}')")
        queries.append(f"select {', '.join(f'[{name}]' for (name,) in names)} from {table}")
    before = [rows(released.database, query) for query in queries]
    for path in (released.database, fresh := released.folder / "fresh.db"):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            migrate(connection)
    assert rows(released.database, "pragma user_version") == [[len(MIGRATIONS)]]
    assert rows(released.database, layout) == rows(fresh, layout)
    assert [rows(released.database, query) for query in queries] == before
    assert list(lost_from_views(released)) == []


def test_the_agent_carries_on_in_the_database(released, tmp_path):
    (tmp_path / "state").mkdir()
    for path in released.folder.glob(f"{making.DATABASE}*"):
        path.rename(tmp_path / "state" / path.name)
    with making.agent_at(released.made + 400 * DAY, making.node_in(tmp_path)) as agent:
        released.database = agent.db
    assert rows(agent.db, "pragma user_version") == [[len(MIGRATIONS)]]
    assert [path.name for path in agent.db.parent.glob("*damaged*")] == []
    # The others have columns that a running agent fills in, such as when an incident closed.
    kept = ("samples", "event_log", "recording_log", "measurements")
    assert list(lost_from_views(released, kept)) == []
    asked = released.expected["answers"]["incidents"]
    arguments = [agent.db if word == making.DATABASE else word for word in asked["arguments"]]
    listed = released.answer(*arguments, after_s=401 * DAY)["output"]["incidents"]
    now = {each["id"]: each for each in listed}
    for then in asked["output"]["incidents"]:
        lasting = then if then["closed"] else {k: then[k] for k in ("rule", "device", "opened")}
        assert list(lost(lasting, now[then["id"]])) == []


def test_a_loss_is_noticed():
    before = {"a": [{"b": 1, "c": None}], "d": [1, 2]}
    assert list(lost(before, {"a": [{"b": 1, "c": None, "new": 0}], "d": [1, 2]})) == []
    assert list(lost(before, {"a": [{"b": 2}], "d": [1]})) == [
        ".a[0].b was 1, and is 2",
        ".a[0].c is gone",
        ".d was [1, 2], and is [1]",
    ]
