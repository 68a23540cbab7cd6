"""Binds this process as a plan says, and turns it into the user's command."""

import errno
import os
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

import psutil

from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.placing.memory_policy import bind_memory
from nodevet.model.cpus import format_list
from nodevet.model.reading import Missing
from nodevet.topology.placement_cpus import Binding

_NOT_FOUND, _CANNOT_RUN = 127, 126  # As the shell has them.
_REAPING_S = 1.0  # A reader that is stuck in the driver never ends.


class LaunchError(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@contextmanager
def leaving_no_children() -> Iterator[None]:
    """The command would inherit our readers, and its wait() would take them for its own."""
    before = _children()
    yield
    psutil.wait_procs(_children() - before, timeout=_REAPING_S)


def _children() -> set[psutil.Process]:
    try:
        return set(psutil.Process().children())
    except (psutil.Error, OSError):  # /proc is absent, or is another PID namespace's.
        return set()


def bind(binding: Binding) -> list[str]:
    """Returns what could not be done, which is no reason not to run."""
    problems = []
    try:
        if binding.cpus:
            os.sched_setaffinity(0, binding.cpus)
    except OSError as error:
        problems.append(f"cannot bind to CPUs {format_list(binding.cpus)}: {error.strerror}")
    try:
        if binding.memory_nodes:
            bind_memory(binding.memory_nodes)
    except OSError as error:
        nodes = format_list(binding.memory_nodes)
        hint = " (a container needs CAP_SYS_NICE)" if error.errno == errno.EPERM else ""
        problems.append(f"memory cannot be bound to NUMA node {nodes}: {error.strerror}{hint}")
    return problems


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    environment = {**_inherited_environment(), **variables}
    # Python ignores these two, and an ignored signal stays ignored across exec.
    ours = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        _execute(command, environment)
    except OSError as error:
        for each, handler in ours.items():
            signal.signal(each, handler)
        raise _explain(command[0], error) from None


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        script = shutil.which(command[0])
        if error.errno != errno.ENOEXEC or script is None or not _is_text(script):
            raise
        os.execve("/bin/sh", ["sh", script, *command[1:]], environment)  # It has no #! line.


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(80)


def _explain(program: str, error: OSError) -> LaunchError:
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return LaunchError(f"{program}: cannot be run: {error.strerror}", _CANNOT_RUN)
    if shutil.which(program):
        return LaunchError(f"{program}: the interpreter that it names was not found", _NOT_FOUND)
    return LaunchError(f"{program or repr(program)}: command not found", _NOT_FOUND)


def _inherited_environment() -> dict[str, str]:
    """Python sets LC_CTYPE for itself when it starts in the C locale."""
    environment = dict(os.environ)
    original = DirectoryTree("/").data("proc/self/environ")
    if not isinstance(original, Missing):
        environment.pop("LC_CTYPE", None)
        for entry in original.split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment
