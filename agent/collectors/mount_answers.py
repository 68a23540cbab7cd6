"""Asks network filesystems whether they answer, and outlives those that never do.

A call to a dead server cannot be cancelled. So each server gets one thread, and no other until that
one has returned: an agent that runs for months holds one stuck thread for each dead server.
"""

import errno
import os
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from nodevet.agent.collectors.mount_table import Entry
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.model.reading import Missing, Reading, Why

_MOST_THREADS = 64
# Any look at an automount restarts its expiry, which is ten minutes or less by default.
_AUTOMOUNT_REST_S = 900
_BROKEN = (
    *(errno.ESTALE, errno.EIO, errno.ENOTCONN, errno.ESHUTDOWN, errno.ETIMEDOUT),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ECONNREFUSED, errno.ECONNABORTED),
)
_NOT_HERE = Missing(Why.ABSENT, "it is not mounted under this root")
_QUEUED = Missing(Why.FAILED, "it waits behind a mount that does not answer")
_TOO_SLOW = Missing(Why.FAILED, "its server has too many mounts to ask in time")
_TOO_MANY = Missing(Why.FAILED, "too many servers are being asked already")


class Answer(NamedTuple):
    answers: Reading[bool]
    error: str = ""
    silent_s: float = 0


class _Round(threading.Thread):
    """Asks the mounts of one server in turn."""

    def __init__(self, tree: DirectoryTree, entries: Sequence[Entry]) -> None:
        super().__init__(daemon=True)
        self._tree, self.entries = tree, entries
        self.answers: dict[Entry, Answer] = {}
        self.began = time.monotonic()
        self.asking = entries[0], self.began

    def run(self) -> None:
        for entry in self.entries:
            self.asking = entry, time.monotonic()
            self.answers[entry] = _ask(self._tree, entry)


_rounds: dict[str, _Round] = {}  # By server.
_threads: list[_Round] = []
_rested_until: dict[Entry, float] = {}


def ask_servers(
    tree: DirectoryTree, entries: Sequence[Entry], automounts: set[Entry], patience_s: float
) -> dict[Entry, Answer]:
    """Returns within `patience_s` and a little, and at once for a server already known silent."""
    now = time.monotonic()
    for entry in [e for e, until in _rested_until.items() if until <= now or e not in automounts]:
        del _rested_until[entry]
    answers = dict.fromkeys(_rested_until, Answer(True))
    servers: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry not in answers:
            servers.setdefault(entry.device.rpartition(":/")[0] or entry.device, []).append(entry)
    _threads[:] = [thread for thread in _threads if thread.is_alive()]
    for server, round_ in list(_rounds.items()):
        # A thread can stay stuck in a mount that has been detached, and mounted anew.
        if not round_.is_alive() or round_.asking[0] not in servers.get(server, ()):
            del _rounds[server]
    for server, own in servers.items():
        if server not in _rounds and len(_threads) < _MOST_THREADS:
            _threads.append(_rounds.setdefault(server, _Round(tree, own)))
            _rounds[server].start()
    for server, own in servers.items():
        found = _wait(_rounds[server], own, patience_s) if server in _rounds else {}
        answers |= {entry: found.get(entry, Answer(_TOO_MANY)) for entry in own}
    for entry in automounts.difference(_rested_until):
        if answers[entry].answers is True:
            _rested_until[entry] = now + _AUTOMOUNT_REST_S
    silent = tuple(f"{e.mount.rstrip('/')}/" for e, answer in answers.items() if answer.silent_s)
    # The path to a mount inside a silent one may block, whatever its own server does.
    inside = (e for e, a in answers.items() if a.silent_s and e.mount.startswith(silent))
    return answers | {entry: Answer(_QUEUED) for entry in inside if entry.mount != "/"}


def _wait(round_: _Round, entries: Sequence[Entry], patience_s: float) -> dict[Entry, Answer]:
    # The margin gives a mount that hangs its full time after quick answers from those before it.
    latest = round_.began + patience_s * 1.25
    while round_.is_alive():
        left_s = min(round_.asking[1] + patience_s, latest) - time.monotonic()
        if left_s <= 0:
            break
        round_.join(left_s)
    stuck, since = round_.asking
    answers, silent_s = dict(round_.answers), time.monotonic() - since
    if stuck not in answers and silent_s >= patience_s:
        # What the others said before it blocked goes out of date.
        fresh = answers if silent_s < 2 * patience_s else {}
        answers = dict.fromkeys(entries, Answer(_QUEUED)) | fresh
        answers[stuck] = Answer(False, silent_s=round(silent_s, 1))
    return dict.fromkeys(entries, Answer(_TOO_SLOW)) | answers


def _ask(tree: DirectoryTree, entry: Entry) -> Answer:
    path = tree.path(entry.mount.lstrip("/"))
    try:
        # Unlike statfs of a path, this does not mount an automount that has just expired.
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            os.fstatvfs(descriptor)  # NFS never answers this from its cache.
            here = tree.is_this_machine or _is_mounted(descriptor, path, entry)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _BROKEN:
            return Answer(False, errno.errorcode[error.errno])
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            return Answer(_NOT_HERE)
        why = Why.DENIED if isinstance(error, PermissionError) else Why.FAILED
        return Answer(Missing(why, f"cannot ask the mount: {error.strerror}"))
    except ValueError:  # A NUL, in a table that no kernel wrote.
        return Answer(_NOT_HERE)
    return Answer(True if here else _NOT_HERE)


def _is_mounted(descriptor: int, path: str, entry: Entry) -> bool:
    """Under another root it may be a plain folder, which always answers."""
    number = os.fstat(descriptor).st_dev
    listed = entry.number == f"{os.major(number)}:{os.minor(number)}"
    return listed or number != os.stat(os.path.dirname(path)).st_dev
