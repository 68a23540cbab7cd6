"""Runs the site's command for a notice: no shell, JSON on stdin, and a time limit."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import IO

from nodevet.agent.tell.notice import Notice, as_document, as_fields
from nodevet.agent.tell.outbox import Failure
from nodevet.agent.trusted_programs import find_program, require_trusted_command
from nodevet.model.errors import InputError

# With these a hook could pass for the agent, to systemd.
_WITHHELD = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")
_POLL_S = 0.02
_STDERR_BYTES = 300


class Hook:
    repeatable = False

    def __init__(self, command: Sequence[str], timeout_s: float) -> None:
        if any("\0" in word for word in command):
            raise InputError("notify.command holds a NUL character")
        if (program := find_program(os.path.expanduser(command[0]))) is None:
            # A whole command line may have been given as one word, with a token in it.
            named = re.sub(r"( |://).*", r"\1...", command[0], flags=re.DOTALL)
            raise InputError(
                f"notify.command: {named!r} is not a program that the agent can run",
                help='give the program, then each argument: ["/usr/bin/logger", "-t", "gpu"]',
            )
        self._command = [program, *command[1:]]
        require_trusted_command(self._command)
        self._timeout_s = timeout_s

    def send(self, notice: Notice, stop: threading.Event) -> Failure | None:
        inherited = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        try:
            require_trusted_command(self._command)  # It may have changed hands since the start.
            process = subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={**inherited, **as_fields(notice)},
                start_new_session=True,
            )
        except InputError as error:
            why = str(error).removeprefix(f"{self._command[0]}: ")
            return Failure(f"cannot run {self._command[0]} ({why})", final=True)
        except OSError as error:
            return Failure(f"cannot run {self._command[0]} ({error.strerror})", final=True)
        assert process.stdin is not None
        assert process.stderr is not None
        with process.stdin as stdin, process.stderr as stderr:
            document = json.dumps(as_document(notice)).encode() + b"\n"
            said = self._attend(process, _Pipes(stdin, stderr, document), stop)
        if (status := process.poll()) == 0:
            return None
        if status is None:
            _kill(process)
            late = "the agent stopped" if stop.is_set() else f"it ran for {self._timeout_s:g} s"
            ending = f"was killed: {late}"
        else:
            ending = f"died of signal {-status}" if status < 0 else f"exited with status {status}"
        return Failure(f"{self._command[0]} {ending}" + (f": {said}" if said else ""), final=True)

    def _attend(
        self, process: "subprocess.Popen[bytes]", pipes: "_Pipes", stop: threading.Event
    ) -> str:
        """Waits for the process, not for its pipes, which a child of it may hold for ever."""
        deadline = time.monotonic() + self._timeout_s
        pipes.exchange()
        while process.poll() is None and time.monotonic() < deadline and not stop.wait(_POLL_S):
            pipes.exchange()
        pipes.exchange()
        return pipes.said.decode(errors="replace").strip()


class _Pipes:
    def __init__(self, stdin: IO[bytes], stderr: IO[bytes], unsent: bytes) -> None:
        self._stdin, self._stderr, self._unsent = stdin, stderr, unsent
        self.said = b""
        for pipe in (stdin, stderr):
            os.set_blocking(pipe.fileno(), False)

    def exchange(self) -> None:
        if not self._stdin.closed:
            try:
                self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
            except BrokenPipeError:  # A hook need not read its input.
                self._unsent = b""
            if not self._unsent:
                self._stdin.close()
        self.said = (self.said + (self._stderr.read(1 << 16) or b""))[-_STDERR_BYTES:]


def _kill(process: "subprocess.Popen[bytes]") -> None:
    # One that is stuck in the GPU's driver cannot die, and is not waited for.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(0.1)
