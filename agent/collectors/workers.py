"""Forks worker processes and gathers what they send, until a deadline.

A process stuck in the driver can survive SIGKILL. So a worker holds none of our files open, and is
never waited for: whoever reads our output sees it end on time.
"""

import contextlib
import fcntl
import os
import pickle
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

from nodevet.agent.collectors.tasks import Key, Task, TaskRunner, Update
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Stall

Plan: TypeAlias = Callable[[], Iterable[Task]]
_GRACE_S = 0.25  # For a worker to say which calls are stuck.
_HEADER_BYTES = 4
_PIPE_BYTES = 1 << 20


@dataclass
class Result:
    value: object = None
    state: str = "queued"
    stall: Stall | None = None
    crash: str = ""

    @property
    def trouble(self) -> Missing | None:
        """Why the task did not finish."""
        if self.crash:
            return Missing(Why.CRASHED, f"the reader crashed ({self.crash})")
        if self.state == "done":
            return None
        return Missing(Why.TIMED_OUT, "time ran out", "raise --timeout if the node is only slow")


@dataclass
class _Worker:
    plan: Plan
    pid: int
    pipe: int
    skip: set[Key]
    keys: set[Key] = field(default_factory=set)
    buffer: bytearray = field(default_factory=bytearray)


def run_workers(
    plans: Iterable[Plan],
    deadline: float,
    timeout_s: float,
    meanwhile: Callable[[], object] = tuple,
) -> dict[Key, Result]:
    """Runs each plan in a process of its own. Call it before any thread has started.

    `meanwhile` is short work for this process to do while the workers start.
    """
    results: dict[Key, Result] = {}
    workers: dict[int, _Worker] = {}
    poller = select.poll()

    def start(plan: Plan, skip: set[Key]) -> None:
        worker = _fork(plan, skip, deadline, timeout_s)
        workers[worker.pipe] = worker
        poller.register(worker.pipe, select.POLLIN)

    try:
        for plan in plans:
            start(plan, set())
        meanwhile()
        end = max(deadline, time.monotonic()) + _GRACE_S
        while workers and (left := end - time.monotonic()) > 0:
            for pipe, _ in poller.poll(min(left, 60) * 1000):
                worker = workers[pipe]
                if _receive(worker, results):
                    continue
                poller.unregister(pipe)
                _dismiss(workers.pop(pipe))
                if crashed := _blame_crash(worker, results):
                    start(worker.plan, worker.skip | crashed)
    finally:
        for worker in workers.values():
            _dismiss(worker)
    return results


def _fork(plan: Plan, skip: set[Key], deadline: float, timeout_s: float) -> _Worker:
    reader, writer = os.pipe()
    with contextlib.suppress(OSError):  # Room for all of a healthy node, so that no worker waits.
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if not (pid := os.fork()):
        _serve(plan, skip, writer, deadline, timeout_s)
    os.close(writer)
    return _Worker(plan, pid, reader, skip)


def _serve(plan: Plan, skip: set[Key], pipe: int, deadline: float, timeout_s: float) -> NoReturn:
    try:
        os.setpgid(0, 0)  # So that helpers such as journalctl die with it.
        output = open(keep_only(pipe), "wb")  # noqa: SIM115
        lock = threading.Lock()

        def send(update: Update) -> None:
            data = pickle.dumps(update)
            with lock:
                output.write(len(data).to_bytes(_HEADER_BYTES, "big") + data)
                output.flush()

        TaskRunner(send, timeout_s, skip).run(plan(), deadline)
        output.close()
    finally:
        os._exit(0)


def keep_only(pipe: int) -> int:
    kept = fcntl.fcntl(pipe, fcntl.F_DUPFD_CLOEXEC, 3)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    try:
        inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    except OSError:
        inherited = list(range(1024))
    for descriptor in inherited:
        if descriptor > 2 and descriptor != kept:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    return kept


def _receive(worker: _Worker, results: dict[Key, Result]) -> bool:
    """False once the worker has closed its pipe."""
    data = os.read(worker.pipe, 1 << 16)
    buffer = worker.buffer
    buffer += data
    while len(buffer) >= _HEADER_BYTES:
        end = _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES], "big")
        if len(buffer) < end:
            break
        update: Update = pickle.loads(buffer[_HEADER_BYTES:end])
        del buffer[:end]
        worker.keys.add(update.key)
        _apply(update, results.setdefault(update.key, Result()))
    return bool(data)


def _apply(update: Update, result: Result) -> None:
    if update.kind == "value":
        result.value = update.payload
        return
    if isinstance(update.payload, Stall):
        if result.state != "started":  # It finished at the last moment.
            return
        result.stall = update.payload
    elif update.kind == "crashed":
        result.crash = str(update.payload)
    result.state = update.kind


def _blame_crash(worker: _Worker, results: dict[Key, Result]) -> set[Key]:
    """Marks the tasks that a dead worker was running, and returns them if others still wait."""
    running = {key for key in worker.keys if results[key].state == "started"}
    for key in running:
        results[key].state, results[key].crash = "crashed", "its process died"
    return running if any(results[key].state == "queued" for key in worker.keys) else set()


def _dismiss(worker: _Worker) -> None:
    os.close(worker.pipe)
    for kill in (os.killpg, os.kill):  # The group does not exist until the worker has run.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(worker.pid, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(worker.pid, os.WNOHANG)
