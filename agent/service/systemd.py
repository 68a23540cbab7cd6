"""Tells systemd how the agent is, as sd_notify(3) describes."""

import contextlib
import os
import socket
import time


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no hook of ours speaks for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        self._ping_s = int(microseconds) / 4e6 if microseconds.isdecimal() else None
        self._pinged = float("-inf")
        self._status = ""

    def send(self, *lines: str) -> None:
        if self._socket is not None:
            with contextlib.suppress(OSError):
                data = "\n".join(lines).encode(errors="replace")
                self._socket.sendto(data, socket.MSG_DONTWAIT, self._address)

    def alive(self, now: float) -> None:
        if self._ping_s is not None and now - self._pinged >= self._ping_s:
            self._pinged = now
            self.send("WATCHDOG=1")

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def status(self, text: str) -> None:
        if text != self._status:
            self._status = text
            self.send("STATUS=" + " ".join(text.split()))
