"""Follows the kernel log from the start of this boot, in a thread of the sysfs worker."""

import os
import select
import stat
import time
from collections.abc import Callable, Iterable

from nodevet.agent.collectors.kernel_log import KMSG, notable, read_records
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service.messages import LogLines, LogState
from nodevet.evidence.kmsg import Record, batches
from nodevet.model.reading import Missing

_JOURNAL_S = 5
_FILE_POLL_S = 0.5  # A plain file always polls as readable.
_REOPEN_S = 2
_CHUNK_BYTES = 1 << 16
_OVERRUN = "kernel log lines were overwritten before the agent could read them"
_NOT_FOLLOWED = "/dev/kmsg is closed to the agent, so of new log lines it sees only Xids"


def follow_log(tree: DirectoryTree, send: Callable[[object], None]) -> None:
    def send_lines(records: Iterable[Record], replayed: bool, source: str = "kmsg") -> None:
        for batch in batches(records):
            send(LogLines(source, batch, replayed))

    send(state := _replay(tree, send_lines))
    while True:
        try:
            with open(tree.path(KMSG), "rb", buffering=0, opener=_without_blocking) as file:
                if state.trouble is not None:
                    send(state := LogState(""))
                while _follow(file.fileno(), tree.path(KMSG), send_lines):
                    send(LogState(_OVERRUN))
        except OSError:
            time.sleep(_REOPEN_S)


def _replay(
    tree: DirectoryTree, deliver: Callable[[Iterable[Record], bool, str], None]
) -> LogState:
    """A function of its own, so that the lines of an old storm are let go once they are sent."""
    *_, log = read_records(tree, _JOURNAL_S)
    if isinstance(log, Missing):
        return LogState("", log)
    for source, records in log.parts:
        deliver(records, True, source)
    return LogState(log.gap if "kmsg" in dict(log.parts) else _NOT_FOLLOWED)


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _follow(descriptor: int, path: str, deliver: Callable[[list[Record], bool], None]) -> bool:
    """Returns True on an overrun, and False once a plain file has been replaced or cut."""
    opened = os.fstat(descriptor)
    pending, replayed = bytearray(), True
    while True:
        try:
            chunk = os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            chunk = None
        except BrokenPipeError:
            deliver(_take_whole_lines(pending), replayed)
            return True
        pending += chunk or b""
        if not chunk or len(pending) >= _CHUNK_BYTES:
            deliver(_take_whole_lines(pending), replayed)
            replayed = replayed and bool(chunk)
        if chunk is None:
            select.select([descriptor], [], [])
        elif not chunk:
            time.sleep(_FILE_POLL_S)
            now = os.stat(path)
            cut = stat.S_ISREG(now.st_mode) and now.st_size < os.lseek(descriptor, 0, os.SEEK_CUR)
            if cut or now.st_ino != opened.st_ino:
                return False


def _take_whole_lines(pending: bytearray) -> list[Record]:
    end = pending.rfind(b"\n") + 1 or (len(pending) if len(pending) >= _CHUNK_BYTES else 0)
    text = pending[:end].decode(errors="replace")
    del pending[:end]
    return notable(text)
