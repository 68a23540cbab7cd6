"""Takes the backlog to the file, and outlasts a bad disk and a corrupt or deleted file."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping

import msgspec

from nodevet.agent.store import retention
from nodevet.agent.store.backlog import Backlog
from nodevet.agent.store.blocks import BlockWriter
from nodevet.agent.store.connect import connect_readonly, is_corruption, schema_version
from nodevet.agent.store.files import Files, close_for_readers, transaction
from nodevet.agent.store.minute import Minute
from nodevet.agent.store.resume import Past, read_past
from nodevet.model.errors import InputError

_PAGES_RETURNED_AT_ONCE = 2000
_TRY_ANYWAY_EVERY = 12  # With the disk full, since the file may have room inside it.
_DAMAGE = (msgspec.DecodeError, LookupError, ValueError, TypeError)  # From rows that make no sense.


class Sink:
    def __init__(
        self, path: str, max_bytes: int, interval_s: float, refill: Callable[[str], None]
    ) -> None:
        self.files = Files(path, max_bytes)
        self.interval_s = interval_s
        self.problem = ""
        self.notices: list[str] = []
        self.replaced = ""  # Why the file found at the start was given up.
        self._refill = refill
        self._connection: sqlite3.Connection | None = None
        self._blocks: BlockWriter | None = None
        self._inode = self._writes = 0
        self._data_version: int | None = None

    def open(self, now: float) -> Past:
        past = Past()
        self.files.refuse_if_foreign()
        try:
            with contextlib.suppress(OSError, sqlite3.OperationalError):  # The first write tells.
                if not self._has_turned_read_only():
                    self._connect()
            if os.path.exists(self.files.path):
                with self.reading() as connection:
                    if schema_version(connection, self.files.path):
                        read_past(connection, past, now)
        except InputError:
            self.close()
            raise
        except (sqlite3.Error, *_DAMAGE) as error:
            if isinstance(error, sqlite3.OperationalError) and "no such" not in str(error):
                self.close()  # Going on blind would reuse the ids of incidents.
                raise InputError(f"cannot read {self.files.path}: {error}") from None
            with contextlib.suppress(sqlite3.Error, *_DAMAGE), self.reading() as connection:
                read_past(connection, past, now)
            try:
                self.replaced = self._set_aside(error)
            except OSError as failure:
                self.close()
                raise InputError(f"{self.files.path} is corrupt, and stuck: {failure}") from None
        return past

    def configure(self, interval_s: float, max_bytes: int) -> None:
        self.interval_s, self.files.max_bytes, self._blocks = interval_s, max_bytes, None

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        if self._connection is not None:
            yield self._connection
        else:
            with contextlib.closing(connect_readonly(self.files.path, 0.25)) as connection:
                yield connection

    def others_have_written(self) -> bool:
        if self._connection is None:
            return False
        before = self._data_version
        [(self._data_version,)] = self._connection.execute("pragma data_version")
        return bool(self._data_version != before)

    def write(
        self, backlog: Backlog, minute: Minute, labels: Mapping[str, str], durable: bool
    ) -> None:
        self._writes += 1
        if self.problem and not durable and self._writes % _TRY_ANYWAY_EVERY and self._no_room():
            self._write_records_alone(backlog)  # Failing to write ten minutes of samples is dear.
            return
        try:
            try:
                self._write(backlog, minute, labels, durable)
            except sqlite3.DatabaseError as error:
                if not is_corruption(error):
                    raise
                self._refill(self._set_aside(error))
                self._write(backlog, minute, labels, durable=True)
        except (sqlite3.Error, OSError, InputError) as error:
            self._blocks = None
            self._report(self._explain(error))
            self._write_records_alone(backlog)

    def close(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(sqlite3.Error):  # So that the one file is a whole copy.
                self._connection.execute("pragma wal_checkpoint(truncate)").fetchall()
        self._disconnect()
        self.files.unlock()

    def _write(
        self, backlog: Backlog, minute: Minute, labels: Mapping[str, str], durable: bool
    ) -> None:
        if self._connection is not None and self._file_is_gone():
            self._disconnect()
            self.files.unlock()
            self.notices.append(f"{self.files.path} was removed or replaced; starting it again")
            self._refill("the database file was removed or replaced")
        connection = self._connection or self._connect()
        if self.files.log_is_pinned(connection):
            raise sqlite3.OperationalError("a reader has held it open until it reached its cap")
        with transaction(connection, durable):
            backlog.write_records(connection)
            blocks = self._blocks = self._blocks or BlockWriter(connection, self.interval_s)
            blocks.label(labels)
            # Deleting writes the pages that it frees, so we delete first and fill those same pages.
            blocks.drop_old_tail(minute)
            if backlog.blocks:
                retention.expire(connection)
            for block in backlog.blocks:
                blocks.write(block)
            blocks.write_tail(minute)
            if backlog.blocks:
                retention.shrink(connection, self.files.data_bytes)
        backlog.records_written()
        if backlog.blocks:
            backlog.blocks.clear()
            if os.path.getsize(self.files.path) > self.files.data_bytes + self.files.log_bytes:
                pages = min(_PAGES_RETURNED_AT_ONCE, self.files.log_bytes // 4096)
                connection.executescript(f"pragma incremental_vacuum({pages})")
        if not durable:
            self.files.sync_soon()
        self._report("")

    def _write_records_alone(self, backlog: Backlog) -> None:
        """An incident is small, and may fit where the samples did not."""
        if self._connection is None or "locked" in self.problem:
            return
        with contextlib.suppress(sqlite3.Error):
            self._connection.execute("pragma wal_checkpoint(passive)").fetchall()
        backlog.state = None
        with contextlib.suppress(sqlite3.Error):
            with transaction(self._connection, durable=True):
                backlog.write_records(self._connection)
            backlog.records_written()

    def _connect(self) -> sqlite3.Connection:
        self._connection = self.files.open()
        self._inode = os.stat(self.files.path).st_ino
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            close_for_readers(self._connection, self.files.path)
        self._connection = self._blocks = self._data_version = None

    def _file_is_gone(self) -> bool:
        try:
            return os.stat(self.files.path).st_ino != self._inode
        except FileNotFoundError:
            return True

    def _set_aside(self, error: Exception) -> str:
        self._disconnect()
        aside = self.files.set_aside()
        self.notices.append(
            f"{self.files.path} is corrupt ({error}); it is set aside as {aside}, "
            "and a new database takes its place"
        )
        return f"the corrupt database was set aside as {aside}"

    def _explain(self, error: Exception) -> str:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        if "is full" in reason or ("I/O" in reason and self._no_room()) or "No space" in reason:
            reason = "the disk is full"
        elif self._has_turned_read_only():
            reason = "the disk is read-only"
        prefix = f"cannot write {self.files.path}: "
        return prefix + reason.removeprefix(prefix)

    def _has_turned_read_only(self) -> bool:
        """A database on a read-only disk is a fault to outlast. No database there is a mistake."""
        try:
            return bool(os.statvfs(self.files.path).f_flag & os.ST_RDONLY)
        except OSError:
            return False

    def _no_room(self) -> bool:
        try:
            return os.statvfs(os.path.dirname(self.files.path)).f_bavail < 16
        except OSError:
            return False

    def _report(self, problem: str) -> None:
        if problem and not self.problem:
            self.notices.append(f"{problem}; still watching, and holding incidents in memory")
        elif self.problem and not problem:
            self.notices.append(f"writing to {self.files.path} again")
        self.problem = problem
