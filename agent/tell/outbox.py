"""Notices that wait for one receiver: in order, bounded, and kept on disk across a restart."""

import contextlib
import random
import threading
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from nodevet.agent.tell.files import replace_file
from nodevet.agent.tell.journal import NOTICE, WARNING, Log
from nodevet.agent.tell.notice import Notice
from nodevet.report.as_metrics_state import Deliveries

MAX_PENDING = 500
MAX_AGE_S = 24 * 3600
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1.0, 300.0
_COMPLAIN_EVERY_S = 3600


class Failure(NamedTuple):
    cause: str  # Fit for the log: it holds no secret.
    final: bool = False  # Trying again would not help.
    wait_s: float = 0  # What the receiver asked for.


class Sender(Protocol):
    repeatable: bool  # Whether a notice that may have arrived can be sent again.

    def send(self, notice: Notice, stop: threading.Event) -> Failure | None: ...


class Outbox:
    """One thread sends and another saves, so that a slow receiver does not hold up the saving."""

    def __init__(self, name: str, path: Path, log: Log) -> None:
        self._name, self._path, self._log = name, path, log
        self.sender: Sender | None = None
        self._sent = self._failures = self._dropped = 0
        self._complained: dict[str, float] = {}
        self._pending = deque(self._load())
        self._changed = threading.Condition()
        self._saving = threading.Lock()
        self._unsaved, self._stop = threading.Event(), threading.Event()
        self._closing = False
        self._wait_s = 0.0
        self._threads = [
            threading.Thread(target=job, name=name, daemon=True)
            for job in (self._keep_sending, self._keep_saving)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def deliveries(self) -> Deliveries:
        return Deliveries(self._sent, self._failures, self._dropped, len(self._pending))

    def use(self, sender: Sender | None) -> None:
        """Also ends a back-off, since a reload often follows a repair."""
        with self._changed:
            self.sender, self._wait_s = sender, 0
            self._changed.notify_all()

    def put(self, notice: Notice) -> None:
        with self._changed:
            if self.sender is None:
                return
            if len(self._pending) >= MAX_PENDING:
                self._pending.popleft()
                self._dropped += 1
                self._complain(f"{MAX_PENDING} notifications wait, so the oldest are dropped")
            self._pending.append(notice)
            self._changed.notify_all()
        self._unsaved.set()

    def finish(self, deadline: float) -> None:
        """Gives a receiver that works until `deadline` to take what waits."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._threads[0].join(max(0, deadline - time.monotonic()))
        self._stop.set()
        self._unsaved.set()

    def join(self, deadline: float) -> None:
        # Waiting for a hook lets it be killed. A webhook's request just dies with the agent.
        repeatable = self.sender is not None and self.sender.repeatable
        for thread in self._threads[1:] if repeatable else self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _keep_sending(self) -> None:
        while not self._stop.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self._closing or (self._pending and self.sender))
                if not self._pending or self.sender is None:
                    return
                notice, sender = self._pending[0], self.sender
            if self._closing and not sender.repeatable:
                return  # It would be cut short, and never run again.
            if time.time() - notice.time > MAX_AGE_S:
                self._dropped += 1
                self._complain("notifications that have waited for a day are dropped")
                self._remove(notice)
            elif failure := self._attempt(sender, notice):
                if self._closing:
                    return
                self._back_off(sender, failure)

    def _attempt(self, sender: Sender, notice: Notice) -> Failure | None:
        """The failure, if the notice is to be tried again."""
        if not sender.repeatable:
            # Before it runs: a hook that reboots the node must not run again at each boot.
            self._remove(notice)
            self._save()
        try:
            failure = sender.send(notice, self._stop)
        except Exception as error:  # Its text might quote the URL.
            failure = Failure(f"internal error ({type(error).__name__})", final=True)
        if failure is None:
            self._sent += 1
            if self._wait_s:
                self._log(f"{self._name}: delivering again", NOTICE)
                self._complained.clear()
        else:
            self._failures += 1
            if not failure.final:
                self._complain(f"{failure.cause}; will keep trying")
                return failure
            self._dropped += 1
            what = f"incident {notice.incident.id} {notice.event}"
            self._log(f"{self._name}: {what}: {failure.cause}", WARNING)
        self._wait_s = 0
        self._remove(notice)
        return None

    def _back_off(self, sender: Sender, failure: Failure) -> None:
        with self._changed:
            self._wait_s = min(max(self._wait_s * 2, _FIRST_WAIT_S), _LONGEST_WAIT_S)
            # Uneven, or every node of a cluster would call at the same instant.
            wait_s = max(self._wait_s, min(failure.wait_s, _LONGEST_WAIT_S))
            wait_s *= random.uniform(1, 1.25)
            self._changed.wait_for(lambda: self._closing or self.sender is not sender, wait_s)

    def _remove(self, notice: Notice) -> None:
        with self._changed:
            if self._pending and self._pending[0] is notice:
                self._pending.popleft()
                self._unsaved.set()

    def _complain(self, text: str) -> None:
        now = time.monotonic()
        if text not in self._complained or now - self._complained[text] > _COMPLAIN_EVERY_S:
            self._complained[text] = now
            self._log(f"{self._name}: {text}", WARNING)

    def _keep_saving(self) -> None:
        saved, last = True, False
        while not last:
            self._unsaved.wait(None if saved else _LONGEST_WAIT_S / 10)
            self._unsaved.clear()
            last = self._stop.is_set()
            saved = self._save()

    def _save(self) -> bool:
        with self._saving:
            with self._changed:
                notices = list(self._pending)
            try:
                if notices:
                    replace_file(self._path, msgspec.json.encode(notices), 0o600, durable=True)
                else:
                    self._path.unlink(missing_ok=True)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                self._complain(f"cannot save {self._path} ({cause}): a restart loses what waits")
                return False
        return True

    def _load(self) -> list[Notice]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=list[Notice])[-MAX_PENDING:]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, msgspec.DecodeError) as error:
            aside = self._path.with_name(f"{self._path.name}.unreadable-{int(time.time())}")
            with contextlib.suppress(OSError):
                self._path.rename(aside)
            self._complain(f"cannot read {self._path} ({error}), so it is now {aside.name}")
            return []
