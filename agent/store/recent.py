"""Opens the database as a reader, and gives `check` its history."""

import contextlib
import gc
import os
import sqlite3
from collections.abc import Iterator

import msgspec

from nodevet.agent.store.connect import connect_readonly, is_corruption, schema_version
from nodevet.agent.store.incident_rows import RECENT_S, current_incidents, last_boot
from nodevet.agent.store.pauses import excused, read_pauses
from nodevet.agent.store.trends import (
    Trends,
    last_block_time,
    read_tail,
    series_names,
)
from nodevet.model.errors import InputError
from nodevet.model.history import WINDOW_S, History
from nodevet.model.record import LONGEST_BRIDGE_S


@contextlib.contextmanager
def reading(path: str, wait_s: float = 2.0) -> Iterator[sqlite3.Connection]:
    """One consistent view of the file. Whatever is wrong with it becomes an InputError."""
    try:
        if not os.path.isfile(path):
            os.stat(path)
            raise InputError(f"{path} is not a file", help="name the agent's database")
        if not os.access(path, os.R_OK):
            raise InputError(f"cannot read {path}: Permission denied")
        with contextlib.closing(connect_readonly(path, wait_s)) as connection:
            connection.execute("begin")
            if not schema_version(connection, path):
                raise InputError(f"{path} is empty: no agent has written to it")
            yield connection
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", help="nodevet agent creates it") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (sqlite3.Error, msgspec.DecodeError) as error:
        damaged = is_corruption(error) or isinstance(error, msgspec.DecodeError)
        advice = "if this is the agent's database, the agent sets it aside and starts a new one"
        raise InputError(f"cannot read {path}: {error}", help=advice if damaged else "") from None


def read_history(path: str, now: float) -> History:
    """Raises InputError, and waits a fifth of a second for a lock at most."""
    collecting = gc.isenabled()
    gc.disable()  # It would walk the many new tuples again and again.
    try:
        with reading(path, wait_s=0.2) as connection:
            return history_of(connection, now)
    finally:
        if collecting:
            gc.enable()


def history_of(connection: sqlite3.Connection, now: float) -> History:
    trends = Trends()
    trends.load(connection, series_names(connection), now)
    tail = read_tail(connection)
    if tail.times and not now - WINDOW_S <= tail.times[0] <= now + 1:
        tail.times = []
    before = last_block_time(connection)
    if tail.times and before is not None and tail.times[0] - before <= LONGEST_BRIDGE_S:
        tail.before = trends.last_values()
    incidents = current_incidents(connection, now - RECENT_S, last_boot(connection))
    buckets = excused(trends.with_minute(tail), read_pauses(connection))
    return History(buckets=buckets, incidents=tuple(incidents))
