"""The supervisor's hold on one worker process. Nothing here waits for it."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Any

from nodevet.agent.collectors.tasks import Key
from nodevet.agent.service.messages import Order, frame, unframe

_LONGEST_BACKOFF_S = 30
_SKIP_S = 300
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Child:
    """A worker that is killed may stay in the kernel for ever. Until it ends, none replaces it."""

    def __init__(self, kind: str, root: str) -> None:
        self.kind = kind
        self.pipe: int | None = None  # Open while it works for us.
        self.since = 0.0  # When it was started or stopped.
        self.asked: float | None = None  # When the unanswered order was sent.
        self.settled = False  # It has read everything once.
        self.last_started: Key | None = None
        self.refresh: set[str] = set()
        self._root = root
        self._process: subprocess.Popen[bytes] | None = None
        self._lock: int | None = None
        self._orders = -1
        self._buffer = bytearray()
        self._crashes = 0
        self._not_before = self._careful_until = 0.0
        self._skip: dict[Key, float] = {}

    def has_ended(self) -> bool:
        if self.pipe is None and self._process is not None and self._process.poll() is not None:
            self._process = None
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
        return self._process is None

    def may_start(self, now: float) -> bool:
        return self.has_ended() and now >= self._not_before

    def start(self, lock: int | None = None) -> None:
        """The worker shares the lock, so it is held until the worker has ended, even if we die."""
        environment = {k: v for k, v in os.environ.items() if k not in _SYSTEMD_VARIABLES}
        environment["MALLOC_ARENA_MAX"] = "1"
        self.since = time.monotonic()
        (its_input, orders), (answers, its_output) = os.pipe(), os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "nodevet.agent.service.worker", self.kind, self._root],
                stdin=its_input,
                stdout=its_output,
                stderr=subprocess.DEVNULL,  # A stuck worker must not hold our caller's pipe open.
                cwd="/",
                env=environment,
                pass_fds=() if lock is None else (lock,),
                start_new_session=True,
            )
        except OSError:
            self._not_before = self.since + _LONGEST_BACKOFF_S
            for descriptor in (orders, answers, *filter(None, [lock])):
                os.close(descriptor)
            raise
        finally:
            os.close(its_input)
            os.close(its_output)
        self._lock, self.pipe, self._orders = lock, answers, orders
        self.asked, self.settled, self.last_started = None, False, None
        self._buffer.clear()

    def order(self, gauges: bool, wait_s: float, now: float) -> None:
        if self.pipe is None or self.asked is not None:
            return
        skip = frozenset(key for key, until in self._skip.items() if now < until)
        order = Order(gauges, wait_s, frozenset(self.refresh), skip, now < self._careful_until)
        self.refresh.clear()
        self.asked = now
        with contextlib.suppress(OSError):  # Its death shows on the other pipe.
            os.write(self._orders, frame(order))

    def receive(self) -> list[Any] | None:
        """None once it has died."""
        assert self.pipe is not None
        data = os.read(self.pipe, 1 << 16)
        self._buffer += data
        return list(unframe(self._buffer)) if data else None

    def crashed(self, now: float) -> Key | None:
        """The next one names each read, so that a second crash leaves just that read out."""
        self._crashes = self._crashes + 1 if now - self.since < 2 * _LONGEST_BACKOFF_S else 1
        self._careful_until = now + _SKIP_S
        if self.last_started is not None:
            self._skip[self.last_started] = now + _SKIP_S
        self.stop(wait_s=min(0.1 * 2 ** min(self._crashes, 10), _LONGEST_BACKOFF_S))
        return self.last_started

    def skipped(self, now: float) -> list[Key]:
        return [key for key, until in self._skip.items() if now < until]

    def stop(self, wait_s: float = 0) -> None:
        if self.pipe is None or self._process is None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        os.close(self._orders)
        os.close(self.pipe)
        self.pipe = self.asked = None
        self.since, self.settled = time.monotonic(), False
        self._not_before = self.since + wait_s
