"""The agent's log: structured entries under systemd, and plain lines on stderr elsewhere."""

import contextlib
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Mapping

from nodevet.agent.tell.notice import Notice, as_fields, headline
from nodevet.report.inert import for_terminal

ERROR, WARNING, NOTICE, INFO = 3, 4, 5, 6
JOURNAL_SOCKET = "/run/systemd/journal/socket"
MESSAGE_IDS = {
    "opened": "1bd566df8e7c4661bfeef0a9bc2b6e14",
    "escalated": "e193e5c5db1f410eafc0608c47a2db11",
    "closed": "460360b8921c4ba7b83416e2661a1338",
}
_STDERR = 2
_BACKLOG = 1000
_MESSAGE_CHARACTERS = 4000

Log = Callable[[str, int], None]
_Entry = tuple[float, dict[str, str]]


def _stderr_is_the_journal() -> bool:
    """The variable alone proves nothing: a shell started by a service inherits it."""
    try:
        stream = os.fstat(_STDERR)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


class Journal:
    """Writes from a thread, since a stalled journald or a full pipe blocks the writer."""

    def __init__(self, socket_path: str = JOURNAL_SOCKET, divert: Log | None = None) -> None:
        self._divert = divert
        self._socket_path = socket_path if _stderr_is_the_journal() else None
        self._entries: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._lost = 0
        self._thread = threading.Thread(target=self._drain, name="journal", daemon=True)
        self._thread.start()

    def log(self, text: str, priority: int = INFO, fields: Mapping[str, str] = {}) -> None:
        if self._entries.qsize() >= _BACKLOG:
            self._lost += 1
            return
        self._entries.put((time.time(), _entry(text, priority, fields)))

    def announce(self, notice: Notice) -> None:
        priority = NOTICE if notice.event == "closed" else ERROR if notice.is_failure else WARNING
        fields = {name: value for name, value in as_fields(notice).items() if value}
        self.log(headline(notice), priority, {"MESSAGE_ID": MESSAGE_IDS[notice.event], **fields})

    def close(self, timeout_s: float) -> None:
        self._entries.put(None)
        self._thread.join(timeout_s)

    def _drain(self) -> None:
        while (entry := self._entries.get()) is not None:
            self._write(*entry)
            if self._lost and self._entries.empty():
                lost, self._lost = self._lost, 0
                text = f"{lost} log entries were lost while the log was blocked"
                self._write(time.time(), _entry(text, WARNING, {}))

    def _write(self, when: float, fields: dict[str, str]) -> None:
        if self._divert is not None:
            self._divert(fields["MESSAGE"], int(fields["PRIORITY"]))
            return
        if self._socket_path is None:
            prefix = time.strftime("%Y-%m-%d %H:%M:%S ", time.localtime(when))
        else:
            # No value holds a newline, so the protocol's simple form is enough.
            datagram = "".join(f"{name}={value}\n" for name, value in fields.items()).encode()
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s,
            ):
                s.sendto(datagram, self._socket_path)
                return
            prefix = f"<{fields['PRIORITY']}>"
        # Not sys.stderr: a thread that is blocked holding its lock aborts Python's exit.
        with contextlib.suppress(OSError):
            os.write(_STDERR, f"{prefix}{fields['MESSAGE']}\n".encode())


def _entry(text: str, priority: int, fields: Mapping[str, str]) -> dict[str, str]:
    return {
        "MESSAGE": for_terminal(text)[:_MESSAGE_CHARACTERS],
        "PRIORITY": str(priority),
        "SYSLOG_IDENTIFIER": "nodevet",
        **{name: for_terminal(value) for name, value in fields.items()},
    }
