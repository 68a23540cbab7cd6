"""Writes results to stdout, and everything else to stderr."""

import contextlib
import os
import shutil
import sys

from nodevet.report.inert import for_terminal
from nodevet.report.page import Page

_WIDEST = 120
_WIDTH_IN_A_PIPE = 100


def new_page() -> Page:
    if sys.stdout is None or not sys.stdout.isatty():
        return Page(_WIDTH_IN_A_PIPE)
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Page(min(shutil.get_terminal_size().columns, _WIDEST), colour)


def show(result: object) -> None:
    if sys.stdout is None:
        return
    encoding = sys.stdout.encoding or "ascii"
    try:
        print(str(result).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python would try again at exit, and replace our exit code with its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            tell(f"cannot write the result: {error.strerror}", "error")


def tell(message: str, label: str = "nodevet") -> None:
    with contextlib.suppress(OSError):
        print(f"{label}: {for_terminal(message)}", file=sys.stderr, flush=True)
