"""Runs the operator's own command, and watches the node until it ends."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nodevet.agent.placing.launch import LaunchError, become
from nodevet.agent.probes.session import Session
from nodevet.model.errors import InputError
from nodevet.model.snapshot import Snapshot

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON |= {signal.SIGUSR1, signal.SIGUSR2}  # Slurm warns a job of its end with these.


def require_runnable(command: Sequence[str]) -> None:
    if not command:
        raise InputError("there is no command to run", help="nodevet watch -- dcgmi diag -r 3")
    if shutil.which(command[0]) is None:
        exists = os.sep in command[0] and os.path.exists(command[0])
        raise InputError(f"{command[0]}: {'cannot be run' if exists else 'command not found'}")


def under_command(session: Session, command: Sequence[str], keep_stdout: bool) -> Snapshot:
    """With `keep_stdout`, what the command prints there goes to stderr instead."""
    before = session.read()
    observer = session.observe(before)
    began = time.monotonic()
    try:
        if session.stopped_by:
            raise SystemExit(128 + session.stopped_by)
        code = _run(command, keep_stdout)
    finally:
        tally = observer.stop()
    seconds = time.monotonic() - began
    after = session.read()
    program = os.path.basename(command[0])
    return replace(after, load=tally.finish(before, after, program, seconds, code))


def _run(command: Sequence[str], keep_stdout: bool) -> int:
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        if not (pid := os.fork()):
            _become(command, keep_stdout, usual)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            received = signal.sigwaitinfo(awaited)
            # The terminal signals the whole group, so the command has had those already.
            # Its hanging up is told only to the session's leader, which we are under ssh -t.
            hung_up = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            if received.si_signo in _PASSED_ON and (received.si_pid or hung_up):
                os.kill(pid, received.si_signo)
        while signal.sigtimedwait(awaited, 0):  # The command has answered for these.
            pass
        return os.waitstatus_to_exitcode(ended[1])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _become(command: Sequence[str], keep_stdout: bool, mask: set[int | signal.Signals]) -> None:
    code = 126
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if keep_stdout:
            os.dup2(2, 1)
        become(command, {})
    except LaunchError as error:
        print(f"error: {error!s}".encode("ascii", "backslashreplace").decode(), file=sys.stderr)
        code = error.exit_code
    finally:
        os._exit(code)
