"""Lets data age out, and holds the file under its size cap."""

import sqlite3
from collections.abc import Iterator

from nodevet.agent.store.connect import HOUR, KEYS_PER_BLOCK, MINUTE, TEN_MINUTES

DAY = 86400
KEEP_S = {MINUTE: DAY, TEN_MINUTES: 7 * DAY, HOUR: 90 * DAY}
AROUND_INCIDENT_S = 300  # On either side.
_MOST_ROWS = {"events": 50_000, "workloads": 200_000, "marks": 50_000, "states": 1_000}
_SHARE_FOR_INCIDENTS = 0.4  # Of the blocks of seconds, once something has to go.

_NEAR_INCIDENT = f"""exists (select 1 from incidents where opened
    between first_time - {AROUND_INCIDENT_S} and last_time + {AROUND_INCIDENT_S})"""


def expire(connection: sqlite3.Connection) -> None:
    now = _odometer(connection)
    for span, keep_s in KEEP_S.items():
        spared = f"and not {_NEAR_INCIDENT}" if span == MINUTE else ""
        for block in _oldest(connection, span, now - keep_s, spared):
            _drop(connection, block)
    for block in _oldest(connection, MINUTE, now - KEEP_S[HOUR]):
        _drop(connection, block)
    for table, most in _MOST_ROWS.items():
        connection.execute(
            f"delete from {table} where id <= (select max(id) from {table}) - {most}"
        )


def shrink(connection: sqlite3.Connection, most_bytes: int) -> None:
    """Gives up what will be missed least, until the rest fits. Open incidents always stay."""
    steps = _sacrifices(connection, most_bytes)
    while used_bytes(connection) > most_bytes and next(steps, False):
        pass


def used_bytes(connection: sqlite3.Connection) -> int:
    [(used,)] = connection.execute(
        "select (page_count - freelist_count) * page_size"
        " from pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(used)


def _sacrifices(connection: sqlite3.Connection, most_bytes: int) -> Iterator[bool]:
    now = _odometer(connection)
    # Text may not crowd out the samples, however much of it a storm of log lines brings.
    for table, column in (
        ("states", "snapshot"),
        ("events", "document"),
        ("probe_runs", "document"),
    ):
        weight = f"select 2 * total(length({column})) > {most_bytes // 8} from {table}"
        while connection.execute(weight).fetchone()[0] and _drop_rows(connection, table):
            yield True
    near = _oldest(connection, MINUTE, now - HOUR, f"and {_NEAR_INCIDENT}")
    others = _oldest(connection, MINUTE, now - HOUR, f"and not {_NEAR_INCIDENT}")
    excess = max(0, len(near) - int(_SHARE_FOR_INCIDENTS * (len(near) + len(others))))
    for block in (
        *_oldest(connection, TEN_MINUTES, now - DAY, "and rolled_up"),
        *near[:excess],
        *others,
        *_oldest(connection, TEN_MINUTES, now - HOUR, "and rolled_up"),
        *near[excess:],
        *_oldest(connection, HOUR, now - DAY),
        *_oldest(connection, MINUTE, now, f"and odometer >= {now - HOUR}"),
        *_oldest(connection, HOUR, now, f"and odometer >= {now - DAY}"),
    ):
        _drop(connection, block)
        yield True
    for table, condition in (
        *((table, "true") for table in ("states", "events", "marks")),
        ("workloads", "ended is not null"),
        ("incidents", "closed is not null"),
    ):
        while _drop_rows(connection, table, condition):
            yield True


def _odometer(connection: sqlite3.Connection) -> float:
    [(now,)] = connection.execute("select max(odometer) from blocks where span = ?", (MINUTE,))
    return float(now or 0)


def _oldest(connection: sqlite3.Connection, span: int, before: float, more: str = "") -> list[int]:
    query = f"select id from blocks where span = ? and odometer < ? {more} order by odometer"
    return [block for (block,) in connection.execute(query, (span, before))]


def _drop(connection: sqlite3.Connection, block: int) -> None:
    keys = (block * KEYS_PER_BLOCK, (block + 1) * KEYS_PER_BLOCK - 1)
    connection.execute("delete from readings where id between ? and ?", keys)
    connection.execute("delete from trends where id = ?", (block,))
    connection.execute("delete from blocks where id = ?", (block,))


def _drop_rows(connection: sqlite3.Connection, table: str, condition: str = "true") -> bool:
    """The oldest tenth. The newest row stays, or its id would be used again."""
    dropped = connection.execute(
        f"delete from {table} where id in (select id from {table}"
        f" where {condition} and id < (select max(id) from {table})"
        f" order by id limit (select count(*) / 10 + 1 from {table}))"
    )
    return dropped.rowcount > 0
