"""Runs a worker's reads round after round, and sends only what has changed."""

import threading
import time
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import astuple, replace

from nodevet.agent.collectors.tasks import Key, Task, TaskRunner, Update
from nodevet.agent.service.messages import Held, Order, Patch, Round, Starting
from nodevet.agent.service.periods import DRIVER_TIMEOUT_S, TIMEOUT_S
from nodevet.model.snapshot import Stall


class Timer:
    """Says when a period is up. It is up at first."""

    def __init__(self, period_s: float) -> None:
        self.period_s = period_s
        self._due = 0.0

    def is_up(self, now: float) -> bool:
        if now < self._due:
            return False
        # Periods share one grid, so that reads and judgements of like period come together.
        self._due = (now // self.period_s + 1) * self.period_s
        return True

    def expire(self) -> None:
        self._due = 0.0


class Rounds:
    """A read that blocks keeps its thread, and is not started again until it has returned."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self.values: dict[Key, object] = {}  # As last sent.
        self._send = send
        self._lock = threading.Lock()
        self._busy: dict[Key, float] = {}  # Since when.
        self._fresh: dict[Key, object] = {}
        self._changes: dict[Key, object] = {}
        self._crashes: dict[Key, str] = {}
        self._stalls: dict[Key, tuple[float, Stall]] = {}  # With when the call began.
        self._last_queued: dict[Key, float] = {}
        self._skip: set[Key] = set()
        self._lingering: list[TaskRunner] = []
        self._last_answer: dict[str, float] = {}  # By area.
        self._open = self._careful = self._stalled = False

    def run(self, tasks: Iterable[Task], order: Order) -> None:
        with self._lock:
            self._open, self._careful = True, order.careful
            self._skip = {*self._busy, *order.skip}
        due = [task for task in tasks if task.key not in self._skip]
        runners = self._lingering
        if due:
            runners = [*runners, runner := TaskRunner(self._note, TIMEOUT_S, self._skip)]
            runner.run(due, time.monotonic() + order.wait_s)
        self._lingering = [runner for runner in runners if self._is_held_up(runner)]
        with self._lock:
            self._open = False
            self._report(answers_order=True)

    def _is_held_up(self, runner: TaskRunner) -> bool:
        """With nothing to run, a runner only says which of its calls are stuck."""
        if not self._busy:
            return False
        self._stalled = False
        runner.run((), 0)
        return self._stalled

    def _note(self, update: Update) -> None:
        key, kind, payload = update
        if kind == "value":
            self._fresh[key] = payload
        elif kind == "queued":
            self._busy[key] = time.monotonic()
        elif kind == "started":
            if self._careful:
                self._send(Starting(key))
        else:
            with self._lock:
                if not isinstance(payload, Stall):
                    self._finish(key, payload)
                elif key in self._busy:
                    self._stalls[key] = time.monotonic() - payload.seconds, payload
                    self._stalled = True

    def _finish(self, key: Key, crash: object) -> None:
        self._busy.pop(key, None)
        self._stalls.pop(key, None)
        self._last_answer[key[0]] = time.monotonic()
        value = self._fresh.pop(key, None)
        if crash:
            self._crashes[key] = str(crash)
            self.values.pop(key, None)
        elif value is not None and value != (old := self.values.get(key)):
            self.values[key] = value
            self._changes[key] = value if key in self._changes else _difference(old, value)
        if not self._open:
            self._report(answers_order=False)

    def _report(self, answers_order: bool) -> None:
        self._send(Round(self._changes, self._crashes, self._held(), answers_order))
        self._changes, self._crashes = {}, {}

    def _held(self) -> dict[Key, Held]:
        """Of calls that block behind one lock, in whichever round, only the first is to blame."""
        now, held = time.monotonic(), {}
        blocked: set[str] = set()
        for key, (since, stall) in sorted(self._stalls.items(), key=lambda item: item[1][0]):
            area = key[0]
            queued = area in blocked and self._last_answer.get(area, 0) < since
            blocked.add(area)
            if queued:
                self._last_queued[key] = now
            # The time that a call spent waiting its turn is not held against its device.
            own_s = min(stall.seconds, now - self._last_queued.get(key, 0))
            timeout_s = DRIVER_TIMEOUT_S if area == "driver" else TIMEOUT_S
            held[key] = Held(
                replace(stall, seconds=own_s, queued=queued, timeout_s=timeout_s),
                now - self._busy[key],
                None if key in self.values else self._fresh.get(key),
            )
        return held


def _difference(old: object, new: object) -> object:
    if not (isinstance(new, Struct) and isinstance(old, Struct) and type(old) is type(new)):
        return new
    fields = zip(new.__struct_fields__, astuple(old), astuple(new), strict=True)
    return Patch({name: now for name, was, now in fields if was is not now and was != now})
