"""Keeps a file of metrics fresh for node_exporter's textfile collector."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from nodevet.agent.tell.files import replace_file
from nodevet.agent.tell.journal import NOTICE, WARNING, Log
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import resolve_own_links

PERIOD_S = 15
_WHAT = "metrics.textfile"


def textfile_path(text: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if os.path.isdir(path):
        path /= "nodevet.prom"
    if path.suffix != ".prom" or "\0" in text:
        raise InputError(
            f"metrics.textfile: {text!r} is neither a folder nor a name that ends in .prom",
            help="node_exporter reads only *.prom files in its --collector.textfile.directory",
        )
    if not os.path.isdir(path.parent):
        raise InputError(f"metrics.textfile: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(
            f"metrics.textfile: cannot write in {path.parent}",
            help="under systemd, list it in the unit's ReadWritePaths=, and have root own it",
        )
    resolve_own_links(str(path.parent), _WHAT)
    return path


@contextlib.contextmanager
def _held(path: Path) -> Iterator[Path]:
    """The folder may be node_exporter's, whose user must not lead root to write in another."""
    real = resolve_own_links(str(path.parent), _WHAT)
    descriptor = os.open(real, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(folder := f"/proc/self/fd/{descriptor}") != real:
            raise InputError("its folder has just been replaced")
        yield Path(folder, path.name)
    finally:
        os.close(descriptor)


class Textfile:
    """`render` is told whether this is the last writing, which must claim nothing of the node."""

    def __init__(self, path: Path, render: Callable[[bool], bytes], log: Log) -> None:
        self.path = path
        self._render, self._log = render, log
        self._due = threading.Event()
        self._stopping = self._unwanted = self._failing = False
        self._thread = threading.Thread(target=self._keep_fresh, name="textfile", daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        self._due.set()

    def remove(self) -> None:
        """Left behind, the file would clash with its successor, or tell of a dead agent."""
        self._unwanted = True
        self.close(0)

    def close(self, timeout_s: float) -> None:
        self._stopping = True
        self._due.set()
        self._thread.join(timeout_s)

    def _keep_fresh(self) -> None:
        last = False
        while not last:
            self._due.wait(PERIOD_S)
            self._due.clear()
            last = self._stopping
            self._write(last)
        if self._unwanted:
            with contextlib.suppress(OSError, InputError), _held(self.path) as path:
                path.unlink()

    def _write(self, last: bool) -> None:
        try:
            content = self._render(last)
            with _held(self.path) as path:
                replace_file(path, content, 0o644)
        except Exception as error:
            if not self._failing:
                cause = getattr(error, "strerror", None) or repr(error)
                cause = str(error) if isinstance(error, InputError) else cause
                self._log(f"cannot write metrics to {self.path}: {cause}", WARNING)
            self._failing = True
        else:
            if self._failing:
                self._log(f"writing metrics to {self.path} again", NOTICE)
            self._failing = False
