"""Lets threads into a call one at a time, without letting a stuck one keep the rest out."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self._changed = threading.Condition()
        self._holder: object = None
        self._ends = 0.0

    @contextmanager
    def take(self) -> Iterator[None]:
        """A turn that has lasted `longest_s` is forfeit, and the next thread takes it over."""
        own = object()
        with self._changed:
            while self._holder is not None and (left := self._ends - time.monotonic()) > 0:
                self._changed.wait(left)
            self._holder, self._ends = own, time.monotonic() + self._longest_s
        try:
            yield
        finally:
            with self._changed:
                if self._holder is own:
                    self._holder = None
                    self._changed.notify()
