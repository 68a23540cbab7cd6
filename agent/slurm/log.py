"""Slurm discards what its scripts print, so each line also goes to syslog, and so the journal."""

import contextlib
import socket
import sys
from typing import NamedTuple

from nodevet.report.inert import for_terminal

ERROR, WARNING, NOTICE = 3, 4, 5
_DAEMON = 3 << 3
_LONGEST = 900


class Log(NamedTuple):
    socket_path: str
    caller: str

    def say(self, text: str, priority: int = NOTICE) -> None:
        line = for_terminal(f"nodevet: {self.caller}: {text}")[:_LONGEST]
        with contextlib.suppress(OSError):
            print(line, file=sys.stderr, flush=True)
        # Not syslog(3), which blocks for as long as the journal is stalled.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
            log.settimeout(0.2)
            log.sendto(f"<{_DAEMON | priority}>{line}".encode(), self.socket_path)
