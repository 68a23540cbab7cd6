"""What `nodevet fleet` needs of this machine: a judge of captures, files and a progress line."""

import contextlib
import os
import sys
import time
from typing import Any

from nodevet.cli import console
from nodevet.model.errors import InputError
from nodevet.report.as_json import dump, report_document

_QUIET_S = 5  # Between progress lines in a log.


def judge_capture(path: str) -> list[dict[str, Any]]:
    """As `nodevet check` would. Other evidence shows too little of a node to call it healthy."""
    from nodevet.agent.saved.bundle import captured_history
    from nodevet.agent.saved.inputs import read_inputs
    from nodevet.checks.all_rules import heeded_rules
    from nodevet.checks.remembering import judge_with_history
    from nodevet.cli.sources import settings_for
    from nodevet.rules.settings import Settings

    pieces = read_inputs([path], None)
    documents = []
    for piece in (each for each in pieces if "nodevet capture" in (each.input.format or "")):
        settings = settings_for(piece.snapshot, Settings(), given=False)
        rules = heeded_rules(settings)
        history = captured_history(piece.snapshot)
        report = judge_with_history(piece.snapshot, settings, rules, history)
        documents.append(report_document(report))
    if not documents:
        damage = next((each.input.incomplete for each in pieces if each.input.incomplete), "")
        raise InputError(damage or "the archive holds no capture; unpack it if it holds reports")
    return documents


def _write_whole(path: str, text: str) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe is never replaced.
        with open(path, "w", encoding="utf-8") as stream:
            stream.write(text)
        return
    folder, name = os.path.split(os.path.realpath(path))
    scratch = os.path.join(folder, f".nodevet-{os.getpid()}")
    try:
        with open(scratch, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(scratch, os.path.join(folder, name))
    finally:
        with contextlib.suppress(OSError):
            os.unlink(scratch)


def require_page(path: str) -> None:
    """Before any node is asked. `--html reports/*` must not overwrite the first report."""
    folder = os.path.dirname(os.path.realpath(path))
    if not path or os.path.isdir(path):
        raise InputError(f"--html needs a file's name, not {path!r}", help="such as fleet.html")
    if os.path.isfile(path) and not path.lower().endswith((".html", ".htm")):
        raise InputError(f"--html: {path} exists, and is not a page", help="end the name in .html")
    if not os.access(folder, os.W_OK) and (os.path.isfile(path) or not os.path.exists(path)):
        problem = "is not writable" if os.path.isdir(folder) else "does not exist"
        raise InputError(f"--html: the folder of {path} {problem}")


def write_page(path: str, page: str) -> None:
    try:
        _write_whole(path, page)
    except OSError as error:
        raise InputError(f"--html: cannot write {path}: {error.strerror}") from None
    console.tell(f"wrote {path}")


class Saver:
    """Writes a file for a node with no report too, so that its last good one does not stand."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self.unsaved: dict[str, str] = {}
        if folder is None:
            return
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"--save: cannot make {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise InputError(f"--save: {folder} is not writable")

    def __call__(self, node: str, document: dict[str, Any]) -> None:
        if self._folder is not None:
            try:
                _write_whole(os.path.join(self._folder, f"{node}.json"), dump(document) + "\n")
            except OSError as error:  # The other nodes' verdicts are still wanted.
                self.unsaved[node] = str(error.strerror)


class Progress:
    """One line that is redrawn on a terminal, and a line now and then in a log."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._started = self._told = time.monotonic()
        self._redraws = sys.stderr is not None and sys.stderr.isatty()

    def __call__(self, done: int) -> None:
        now = time.monotonic()
        line = f"{done:,} of {self._total:,} nodes done after {now - self._started:.0f} s"
        if self._redraws:
            with contextlib.suppress(OSError):
                shown = line * (done < self._total)
                print(f"\r{shown:{len(line)}}\r", end="", file=sys.stderr, flush=True)
        elif done == self._total or now - self._told >= _QUIET_S:
            self._told = now
            console.tell(line)
