"""A program that a probe runs, which never outlives the probe or its deadline.

A process stuck in the driver can survive SIGKILL. So it writes to files of its own, holds none of
our streams, and is not waited for.
"""

import contextlib
import ctypes
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import IO, NamedTuple

from nodevet.evidence.pieces import Line, Text
from nodevet.model.reading import Missing, Why

TIME_RAN_OUT = Missing(Why.TIMED_OUT, "time ran out", "raise --timeout if the node is only slow")
_POLL_S = 0.02
_GRACE_S = 0.5  # For a tool to release the device, or for mpirun to stop its ranks.
_MOST_BYTES = 16 << 20
_PR_SET_PDEATHSIG = 1


class Output(NamedTuple):
    command: tuple[str, ...]
    code: int | None  # Negative for a signal; None if it did not start or did not end.
    stdout: str
    stderr: str
    trouble: Missing | None  # Why there is no code.

    @property
    def command_line(self) -> str:
        return shlex.join(self.command)

    @property
    def text(self) -> Text:
        """Both streams, as the readers of saved evidence take them."""
        lines = [*self.stdout.splitlines(), *self.stderr.splitlines(), ""]
        name = os.path.basename(self.command[0])
        return Text(name, [Line(number, line) for number, line in enumerate(lines, 1)])

    @property
    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip()[:300] if lines else "no output"


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], deadline: float) -> None:
        self._command = tuple(command)
        self._deadline = deadline
        self._files = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._trouble: Missing | None = None
        self._lines_end = 0
        self.grace_s = _GRACE_S  # Between SIGTERM and SIGKILL.
        self._stdout, self._stderr = self._scratch(), self._scratch()
        if time.monotonic() >= deadline:
            self._trouble = TIME_RAN_OUT
            return
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._stdout,
                stderr=self._stderr,
                env={**os.environ, "LC_ALL": "C", **env},
                start_new_session=True,
                preexec_fn=partial(die_with_parent, signal.SIGTERM),
            )
        except OSError as error:
            self._trouble = Missing(Why.FAILED, f"cannot run {command[0]}: {error.strerror}")

    def _scratch(self) -> IO[bytes]:
        return self._files.enter_context(tempfile.TemporaryFile())

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._files.close()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def lines(self, limit_s: float | None = None) -> Iterator[str]:
        """Each whole line of its standard output as it comes, until it ends or time runs out."""
        for _ in self._turns(limit_s):
            fresh = _read(self._stdout, self._lines_end)
            whole = fresh[: fresh.rfind(b"\n") + 1]
            for line in whole.splitlines(keepends=True):
                self._lines_end += len(line)
                yield line.decode(errors="replace").rstrip("\r\n")

    def finish(self, limit_s: float | None = None) -> Output:
        for _ in self._turns(limit_s):
            pass
        code = self._process.poll() if self._process else None
        self.stop()
        stdout, stderr = (_read(f).decode(errors="replace") for f in (self._stdout, self._stderr))
        trouble = None if code is not None else self._trouble or TIME_RAN_OUT
        return Output(self._command, code, stdout, stderr, trouble)

    def _turns(self, limit_s: float | None) -> Iterator[None]:
        """The last turn comes after the end, so that nothing written is missed."""
        end = self._deadline if limit_s is None else min(self._deadline, time.monotonic() + limit_s)
        while self.is_running and time.monotonic() < end:
            if (
                max(os.fstat(f.fileno()).st_size for f in (self._stdout, self._stderr))
                > _MOST_BYTES
            ):
                reason = f"{self._command[0]} printed more than {_MOST_BYTES >> 20} MiB"
                self._trouble = Missing(Why.FAILED, reason)
                break
            yield
            time.sleep(_POLL_S)
        yield

    def stop(self) -> None:
        if (process := self._process) is None:
            return
        for number, wait_s in ((signal.SIGTERM, self.grace_s), (signal.SIGKILL, _GRACE_S)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(wait_s)
        self._process = None  # Only now, so that a stop that is interrupted is made again.


def die_with_parent(number: int) -> None:
    """Even a kill -9 of nodevet must not leave a load running."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def _read(file: IO[bytes], start: int = 0) -> bytes:
    size = min(os.fstat(file.fileno()).st_size, _MOST_BYTES)
    return os.pread(file.fileno(), max(0, size - start), start)
