"""Puts an application on the terminal. Textual is slow to import, so this does without it."""

import gc
import locale
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from textual.app import App


def require_terminal() -> None:
    advice = "over ssh, use ssh -t; for a pipe or a script, use nodevet check"
    for name, stream in (("input", sys.stdin), ("output", sys.stdout), ("error", sys.stderr)):
        if stream is None or not stream.isatty():
            raise InputError(f"this needs a terminal, and standard {name} is not one", help=advice)
    if os.environ.get("TERM") == "dumb":
        raise InputError(
            "this needs a terminal that can move its cursor, and TERM is dumb", help=advice
        )


def lacks_unicode() -> bool:
    # Python swaps the C locale for C.UTF-8, which says nothing about the terminal.
    coerced = bool(sys.flags.utf8_mode) and os.environ.get("LC_CTYPE") == "C.UTF-8"
    if coerced and os.environ.get("LANG") in ("C", "POSIX"):
        return True
    encodings = (locale.nl_langinfo(locale.CODESET), getattr(sys.__stdout__, "encoding", "utf-8"))
    return not all(each.lower().replace("-", "") == "utf8" for each in encodings)


def run(app: "App[Any]") -> None:
    require_terminal()
    for name in ("COLUMNS", "LINES"):  # Textual would believe them over a resized terminal.
        os.environ.pop(name, None)
    gc.freeze()
    sys.setswitchinterval(0.001)  # A key must not wait long for the feed's thread.
    signal.signal(signal.SIGTERM, lambda *_: app.exit())  # Or the terminal is left in our mode.
    app.run()
    if app.return_code:
        raise RuntimeError("the dashboard crashed")
