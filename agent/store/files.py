"""The writer's hold on the files: the lock, the connection, and setting a corrupt file aside."""

import contextlib
import errno
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator

from nodevet.agent.store.connect import connect, connect_readonly, schema_version
from nodevet.agent.store.paths import require_trusted_database
from nodevet.agent.store.schema import migrate
from nodevet.model.errors import InputError

_WAIT_S = 0.25  # For another writer, such as `ack`. Polling must go on, so we retry later.
_PAGE_BYTES = 4096
_LARGEST_LOG_BYTES = 4 << 20
_LARGEST_CHECKED_BYTES = 32 << 20  # A larger file would delay the start; its faults show in use.
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_locked_here: set[str] = set()  # A record lock does not stop the process that holds it.


class Files:
    def __init__(self, path: str, max_bytes: int) -> None:
        self.path = os.path.realpath(path)
        self.max_bytes = max_bytes
        self._lock: int | None = None
        self._syncing: threading.Thread | None = None
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise InputError(f"{path} is not a file", help="name a file, such as nodevet.db")
        require_trusted_database(path)

    @property
    def log_bytes(self) -> int:
        return min(_LARGEST_LOG_BYTES, self.max_bytes // 8)

    @property
    def data_bytes(self) -> int:
        """What the cap leaves, after the log and the minute in progress."""
        return self.max_bytes - 3 * self.log_bytes

    def refuse_if_foreign(self) -> None:
        if not os.path.exists(self.path):
            return
        try:
            with contextlib.closing(connect_readonly(self.path, _WAIT_S)) as connection:
                schema_version(connection, self.path)
        except sqlite3.Error as error:
            ours = self.path.endswith(_DATABASE_SUFFIXES) or os.path.exists(f"{self.path}.lock")
            if "not a database" in str(error) and not ours:
                raise InputError(
                    f"{self.path} is not a database", help="it was left untouched; check --db"
                ) from None

    def lock(self) -> None:
        """A POSIX record lock: unlike flock's, a forked child does not inherit it."""
        if self._lock is not None:
            return
        taken = InputError(
            f"another agent is already writing to {self.path}",
            help="stop that one, or give this one its own file with --db",
        )
        if self.path in _locked_here:
            raise taken
        try:
            _make_folders(os.path.dirname(self.path))
            require_trusted_database(self.path)  # In /tmp, another may have made them first.
            # Whoever can open the lock can hold it, so it is private.
            lock = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
            raise self._unwritable(error.strerror or str(error)) from None
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(lock)
            held = error.errno in (errno.EAGAIN, errno.EACCES)
            raise taken if held else self._unwritable(f"no lock: {error.strerror}") from None
        self._lock = lock
        _locked_here.add(self.path)
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            self.unlock()
            raise self._unwritable("Permission denied")

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
            _locked_here.discard(self.path)

    def _unwritable(self, reason: str) -> InputError:
        return InputError(f"cannot write {self.path}: {reason}", help="name another file with --db")

    def open(self) -> sqlite3.Connection:
        self.lock()
        if not os.path.exists(self.path):
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o644))
            os.chmod(self.path, 0o644)  # Whatever the umask. SQLite gives its side files the same.
        connection = connect(self.path, "mode=rw", _WAIT_S)
        try:
            if schema_version(connection, self.path) == 0:
                connection.execute(f"pragma page_size = {_PAGE_BYTES}")
                connection.execute("pragma auto_vacuum = incremental")
            elif os.path.getsize(self.path) <= _LARGEST_CHECKED_BYTES:
                _check(connection)
            for setting in (
                "journal_mode = wal",
                "synchronous = normal",
                "secure_delete = off",  # Debian's default would write each freed page again.
                "cache_size = -1024",
                f"wal_autocheckpoint = {self.log_bytes // _PAGE_BYTES}",
                f"journal_size_limit = {2 * self.log_bytes}",
            ):
                connection.execute(f"pragma {setting}").fetchall()
            migrate(connection)
        except BaseException:
            close_for_readers(connection, self.path)
            raise
        return connection

    def log_is_pinned(self, connection: sqlite3.Connection) -> bool:
        """A reader that never finishes makes the log grow with every write."""
        try:
            size = os.path.getsize(f"{self.path}-wal")
            if size <= 2 * self.log_bytes or size + os.path.getsize(self.path) <= self.max_bytes:
                return False
        except OSError:
            return False
        connection.execute("pragma busy_timeout = 0").fetchall()
        try:
            [(busy, _, _)] = connection.execute("pragma wal_checkpoint(truncate)")
        finally:
            connection.execute(f"pragma busy_timeout = {_WAIT_S * 1000:.0f}").fetchall()
        return bool(busy)

    def sync_soon(self) -> None:
        """Takes the log to disk, in case the node crashes, without waiting for a busy disk."""
        if self._syncing is None or not self._syncing.is_alive():
            self._syncing = threading.Thread(target=self._sync, name="store-sync", daemon=True)
            with contextlib.suppress(RuntimeError):  # Out of threads: the kernel will get to it.
                self._syncing.start()

    def _sync(self) -> None:
        # Closing a descriptor drops the process's locks on that file. SQLite has none on the log.
        with contextlib.suppress(OSError), open(f"{self.path}-wal", "rb", buffering=0) as log:
            os.fdatasync(log)

    def set_aside(self) -> str:
        stem = f"{self.path}.corrupt-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
        aside, attempt = stem, 1
        while os.path.lexists(aside):
            attempt += 1
            aside = f"{stem}-{attempt}"
        for suffix in ("-wal", "-shm", "-journal", ""):
            with contextlib.suppress(FileNotFoundError):
                os.rename(self.path + suffix, aside + suffix)
        return aside


def close_for_readers(connection: sqlite3.Connection, path: str) -> None:
    """The last writer to close deletes the side files, which other users need and cannot make.

    A read-only connection that outlives it keeps them.
    """
    keeper = None
    with contextlib.suppress(sqlite3.Error):
        keeper = connect_readonly(path, 0)
    connection.close()
    if keeper is not None:
        keeper.close()


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection, durable: bool = False) -> Iterator[None]:
    connection.execute(f"pragma synchronous = {'full' if durable else 'normal'}")
    connection.execute("begin immediate")
    try:
        yield
        connection.execute("commit")
    except BaseException:
        with contextlib.suppress(sqlite3.Error):  # On a full disk SQLite has rolled back itself.
            connection.execute("rollback")
        raise


def _check(connection: sqlite3.Connection) -> None:
    [(verdict,)] = connection.execute("pragma quick_check(1)")
    if verdict != "ok":
        raise sqlite3.DatabaseError(f"database disk image is malformed: {verdict}")


def _make_folders(folder: str) -> None:
    if not os.path.exists(folder):
        _make_folders(os.path.dirname(folder))
        os.mkdir(folder, 0o700)
        os.chmod(folder, 0o755 if os.geteuid() == 0 else 0o700)
