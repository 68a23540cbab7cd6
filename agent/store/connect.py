"""Opens the database for reading, and tells ours from any other file."""

import os
import sqlite3

from nodevet.model.errors import InputError

APPLICATION_ID = 0x4E564554  # "NVET"
SCHEMA_VERSION = 2
KEYS_PER_BLOCK = 1 << 20  # A reading's key is its block times this, plus its series.
MINUTE, TEN_MINUTES, HOUR = 60, 600, 3600

_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3f", "#": "%23"})


def connect(path: str, options: str, wait_s: float) -> sqlite3.Connection:
    address = f"file://{os.path.realpath(path).translate(_URI_ESCAPES)}?{options}"
    return sqlite3.connect(
        address, uri=True, timeout=wait_s, isolation_level=None, check_same_thread=False
    )


def connect_readonly(path: str, wait_s: float) -> sqlite3.Connection:
    try:
        return _tried(connect(path, "mode=ro", wait_s))
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            raise
    # SQLite could not make its side files: the folder is another user's, or the disk is full.
    # Without a log, the file itself is the whole database.
    log = f"{os.path.realpath(path)}-wal"
    logged = os.path.exists(log) and os.path.getsize(log) > 0
    return _tried(connect(path, "mode=ro&" + ("readonly_shm=1" if logged else "immutable=1"), 0))


def _tried(connection: sqlite3.Connection) -> sqlite3.Connection:
    try:
        connection.execute("select count(*) from sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def schema_version(connection: sqlite3.Connection, path: str) -> int:
    """0 for an empty database. One that is not ours to use is refused."""
    [(owner,)] = connection.execute("pragma application_id")
    [(version,)] = connection.execute("pragma user_version")
    [(objects,)] = connection.execute("select count(*) from sqlite_master")
    if owner != APPLICATION_ID and (owner or version or objects):
        raise InputError(
            f"{path} is an SQLite database, but not one of nodevet's",
            help="it was left untouched; name another file with --db",
        )
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{path} was written by a newer nodevet: its schema version is {version}, "
            f"and this release knows {SCHEMA_VERSION}",
            help="it was left untouched; upgrade nodevet, or name another file with --db",
        )
    return int(version)


def is_corruption(error: BaseException) -> bool:
    """Python raises the base class itself only for SQLITE_CORRUPT and SQLITE_NOTADB."""
    return type(error) is sqlite3.DatabaseError


def inert_text(text: str) -> str:
    """SQLite takes only valid UTF-8, which a process name need not be."""
    return text.encode(errors="backslashreplace").decode()
