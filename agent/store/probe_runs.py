"""Keeps what the probes measured, beside a running agent or without one."""

import os
import sqlite3
from collections.abc import Sequence

import msgspec

from nodevet.agent.store.connect import connect, schema_version
from nodevet.agent.store.documents import as_json
from nodevet.agent.store.files import Files, close_for_readers, transaction
from nodevet.agent.store.recent import reading
from nodevet.agent.store.schema import migrate
from nodevet.model.errors import InputError
from nodevet.model.probes import ProbeRun

MOST_RUNS = 1000
_FIRST_SCHEMA_WITH_PROBES = 2
_LOG_BYTES = 32 << 20


def store_runs(path: str, runs: Sequence[ProbeRun]) -> None:
    rows = [(run.time, run.probe, run.tool, as_json(run)) for run in runs]
    connection = None
    try:
        connection = _open(path)
        with transaction(connection, durable=True):
            connection.executemany(
                "insert into probe_runs (time, probe, tool, document) values (?, ?, ?, ?)", rows
            )
            connection.execute(
                "delete from probe_runs where id <= (select max(id) from probe_runs) - ?",
                (MOST_RUNS,),
            )
    except (sqlite3.Error, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot write {path}: {reason}") from None
    finally:
        if connection is not None:
            close_for_readers(connection, path)


def _open(path: str) -> sqlite3.Connection:
    files = Files(path, _LOG_BYTES)
    files.refuse_if_foreign()
    if not os.path.exists(path) or not os.path.getsize(path):
        try:
            return files.open()
        finally:
            files.unlock()
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: Permission denied")
    connection = connect(path, "mode=rw", wait_s=5)
    try:
        migrate(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def stored_runs(path: str, since: float = 0) -> tuple[ProbeRun, ...]:
    """Oldest first."""
    with reading(path) as connection:
        if schema_version(connection, path) < _FIRST_SCHEMA_WITH_PROBES:
            return ()
        rows = connection.execute(
            "select document from probe_runs where time >= ? order by id", (since,)
        )
        decoder = msgspec.json.Decoder(ProbeRun)
        return tuple(decoder.decode(document) for (document,) in rows)
