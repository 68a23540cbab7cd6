"""Keeps the two workers running, and takes in what they send."""

import os
import time
from collections.abc import Callable

from nodevet.agent.service import periods
from nodevet.agent.service.child import Child
from nodevet.agent.service.log_feed import LogFeed
from nodevet.agent.service.messages import LogLines, LogState, Round, Starting, XidEvent
from nodevet.agent.service.picture import DRIVER, Picture
from nodevet.agent.service.roles import DriverGate
from nodevet.model.gpu import DriverState, Gpu
from nodevet.model.reading import Missing, Why

_SETTLE_S = 3  # How long a judgement waits for a new worker's first readings.
_SILENT_S = 3
_GIVE_UP_S = 60
_RENEW_S = 5  # The shortest life of an NVML worker that we replace.
_DRIVER_GONE = (1, 9, 18)  # NVML's "uninitialized", "driver not loaded" and "version mismatch".
_PAUSED = Missing(Why.ABSENT, "the agent is paused", "nodevet resume")
_STILL_HELD = Missing(Why.TIMED_OUT, "an earlier reader is still stuck in the driver")


class Crew:
    def __init__(
        self,
        root: str,
        picture: Picture,
        feed: LogFeed,
        pause: DriverGate,
        warn: Callable[[str], None],
    ) -> None:
        self.nvml, self.sysfs = Child("nvml", root), Child("sysfs", root)
        self.children = (self.nvml, self.sysfs)
        self.paused = False
        self._picture, self._feed, self._pause, self._warn = picture, feed, pause, warn
        self._renew_at: float | None = None
        self._first_count: int | None = None

    def tend(self, now: float) -> None:
        """Starts what should be running, and stops what should not."""
        if self.paused:
            if self._picture.values.get(DRIVER) is not _PAUSED:
                self.nvml.stop()
                self._picture.forget("nvml", _PAUSED)
        elif self.nvml.pipe is not None and self._needs_new_session(now):
            self._stop(self.nvml)
        for child in self.children:
            if child.asked is not None and now - child.asked > _SILENT_S:
                self._picture.silence(child.kind)
                if now - child.asked > _GIVE_UP_S:
                    self._warn(f"the {child.kind} reader has stopped answering, and is replaced")
                    self._stop(child)
            if child.may_start(now) and not (self.paused and child is self.nvml):
                self._start(child, now)

    @property
    def is_changing_over(self) -> bool:
        """A worker has just been stopped, so there will soon be more to do."""
        stopped = (c for c in self.children if c.pipe is None and time.monotonic() - c.since < 1)
        return any(not (child.has_ended() and self.paused) for child in stopped)

    def _start(self, child: Child, now: float) -> None:
        lock = None
        if child is self.nvml:
            try:
                lock = self._pause.take_driver()
            except BlockingIOError:
                if self._picture.values.get(DRIVER) is not _STILL_HELD:
                    self._picture.forget("nvml", _STILL_HELD)
                return
            except OSError:  # A full disk is no reason not to watch.
                pass
            if self._pause.until() is not None:  # It began while we were taking the lock.
                if lock is not None:
                    os.close(lock)
                return
            self._renew_at = self._first_count = None
        try:
            child.start(lock)
        except OSError as error:
            self._warn(f"cannot start the {child.kind} reader: {error.strerror}")
            return
        self._picture.forget(child.kind)
        for key in child.skipped(now):
            self._picture.crashed(key, "its process died")
        child.order(True, 0.5, now)

    def _stop(self, child: Child) -> None:
        child.stop()
        self._picture.silence(child.kind)

    def renew_driver(self) -> None:
        """Handles do not outlive the driver or a GPU's removal, nor the library an upgrade."""
        if self._renew_at is None:
            self._renew_at = max(time.monotonic() + 0.5, self.nvml.since + _RENEW_S)

    def _needs_new_session(self, now: float) -> bool:
        if self._renew_at is not None:
            return now >= self._renew_at
        found = self._picture.values.get(DRIVER)
        if found is None:  # Starting NVML hangs, so there is nothing to lose by trying again.
            return DRIVER in self._picture.held and now - self.nvml.since > _GIVE_UP_S
        driver, count = found
        if driver.state is DriverState.READY:
            self._first_count = count if self._first_count is None else self._first_count
            return bool(count != self._first_count)
        stale_library = driver.state in (DriverState.MISMATCH, DriverState.BROKEN)
        return stale_library and now - self.nvml.since > periods.OTHER_AREAS_S

    def order(self, gauges: bool, wait_s: float, now: float) -> None:
        for child in self.children:
            child.order(gauges, wait_s, now)

    def refresh(self, areas: set[str], now: float) -> None:
        self.sysfs.refresh |= areas
        if self.sysfs.refresh:
            self.sysfs.order(False, 0.25, now)

    def is_settled(self, now: float) -> bool:
        starting = [c for c in self.children if not c.settled and now - c.since < _SETTLE_S]
        unread_log = self._feed.state is None and now - self.sysfs.since < _SETTLE_S
        return not (unread_log or any(c is self.sysfs or not self.paused for c in starting))

    def receive(self, child: Child, now: float) -> None:
        messages = child.receive()
        if messages is None:
            key = child.crashed(now)
            during = f" while it read {' '.join(key).strip()}" if key else ""
            self._warn(f"the {child.kind} reader died{during}, and is started again")
            self._picture.silence(child.kind)
        for message in messages or ():
            if isinstance(message, Round):
                if self._driver_has_gone(message, now):
                    self._stop(child)
                    return
                self._picture.take(child.kind, message)
                if child.last_started not in message.held:
                    child.last_started = None
                child.settled |= not message.held and child.asked is None
                if message.answers_order:
                    child.asked, child.settled = None, child.settled or not message.held
            elif isinstance(message, LogLines):
                self._feed.take_lines(message, now)
            elif isinstance(message, LogState):
                self._feed.take_state(message)
            elif isinstance(message, Starting):
                child.last_started = message.key
            elif isinstance(message, XidEvent) and (
                address := self._picture.address_of(message.gpu)
            ):
                self._feed.take_xid(address, message.code, now)

    def _driver_has_gone(self, news: Round, now: float) -> bool:
        """A GPU that answered and now says that there is no driver has not been lost."""
        for key, value in news.values.items():
            trouble = getattr(value, "fields", {}).get("trouble")
            if isinstance(trouble, Missing) and trouble.code in _DRIVER_GONE:
                old = self._picture.values.get(key)
                return isinstance(old, Gpu) and old.trouble is None
        return False

    def stop(self) -> None:
        for child in self.children:
            child.stop()
        deadline = time.monotonic() + 0.5
        while not all(c.has_ended() for c in self.children) and time.monotonic() < deadline:
            time.sleep(0.01)
