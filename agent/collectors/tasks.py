"""Runs reads that may block for ever, inside a worker process.

Tasks run one after another. When one is slow the rest move on in a new thread, so a stuck device
hides nothing else, and the order in which calls blocked shows which one is to blame.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from nodevet.model.snapshot import Stall

Key: TypeAlias = tuple[str, str]  # Area and name, as in Stall.
_MAX_THREADS = 128


class Task(NamedTuple):
    """`read` yields ever fuller versions of its result, and any further tasks that it finds."""

    key: Key
    read: Callable[[], Iterator[object]]


class Update(NamedTuple):
    key: Key
    kind: str  # queued, started, value, done, crashed or stalled
    payload: object = None


class _Progress:
    def __init__(self) -> None:
        self.call = ""
        self.since = time.monotonic()


_local = threading.local()


def entering(call: str) -> None:
    """Names the call that this thread is about to make, in case it never returns."""
    if progress := getattr(_local, "progress", None):
        progress.call, progress.since = call, time.monotonic()


class TaskRunner:
    def __init__(self, send: Callable[[Update], None], timeout_s: float, skip: set[Key]) -> None:
        self._send = send
        self._timeout_s = timeout_s
        self._skip = skip
        self._changed = threading.Condition()
        self._waiting: deque[Task] = deque()
        self._running: dict[Key, _Progress] = {}
        self._last_start = time.monotonic()
        self._last_finish = 0.0

    def run(self, tasks: Iterable[Task], deadline: float) -> None:
        patience = min(0.1, self._timeout_s / 50)
        for task in tasks:
            self._queue(task)
        self._start_thread()
        with self._changed:
            while (self._waiting or self._running) and (left := deadline - time.monotonic()) > 0:
                self._changed.wait(min(patience, left))
                held_up = time.monotonic() - self._last_start >= patience
                if self._waiting and held_up and len(self._running) < _MAX_THREADS:
                    self._start_thread()
            self._report_stalls()

    def _queue(self, task: Task) -> None:
        if task.key not in self._skip:
            self._send(Update(task.key, "queued"))
            self._waiting.append(task)

    def _start_thread(self) -> None:
        self._last_start = time.monotonic()
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._changed.notify()
                    return
                task = self._waiting.popleft()
                _local.progress = self._running[task.key] = _Progress()
                self._last_start = time.monotonic()
            self._send(self._perform(task))
            with self._changed:
                del self._running[task.key]
                self._last_finish = time.monotonic()

    def _perform(self, task: Task) -> Update:
        self._send(Update(task.key, "started"))
        try:
            for item in task.read():
                entering("")
                if isinstance(item, Task):
                    self._queue(item)
                else:
                    self._send(Update(task.key, "value", item))
        except Exception as error:  # A bug in one reader must not hide the other devices.
            return Update(task.key, "crashed", f"{type(error).__name__}: {error}")
        return Update(task.key, "done")

    def _report_stalls(self) -> None:
        now = time.monotonic()
        blocked = sorted(self._running.items(), key=lambda item: item[1].since)
        for position, (key, progress) in enumerate(blocked):
            stall = Stall(
                area=key[0],
                name=key[1],
                call=progress.call,
                # Between calls the time is ours, and says nothing about the device.
                seconds=now - progress.since if progress.call else 0,
                timeout_s=self._timeout_s,
                queued=position > 0 and self._last_finish < progress.since,
            )
            self._send(Update(key, "stalled", stall))
