"""The entry point. It turns every failure of ours into a message and the right exit code."""

import contextlib
import gc
import os
import sys
import time
from types import SimpleNamespace
from typing import NoReturn

_CRASHED = 3  # Python's own 1 would drain the node.


def main() -> NoReturn:
    started = time.monotonic()
    # Imports make many objects and no garbage, so collecting as often as usual only costs time.
    gc.set_threshold(50_000)
    try:
        code = _run(started)
    except Exception as error:  # Even the imports can fail, in a broken installation.
        if os.environ.get("NODEVET_TRACEBACK"):
            import traceback

            traceback.print_exc()
        with contextlib.suppress(OSError):
            print(f"error: nodevet itself failed: {error!a}", file=sys.stderr)
            print("help: this is a bug; NODEVET_TRACEBACK=1 shows where", file=sys.stderr)
        code = _CRASHED
    gc.freeze()  # Spares the collection at exit.
    sys.exit(code)


def _run(started: float) -> int:
    import typer

    from nodevet.cli import console
    from nodevet.cli.app import build_app
    from nodevet.cli.exits import Format, usage_exit_code
    from nodevet.model.errors import InputError

    # The parser may be what failed, so the format is found without it.
    words = " ".join(sys.argv[1:]).partition(" -- ")[0].replace("=", " ")
    output = Format.NAGIOS if "--format nagios" in words else Format.TEXT
    try:
        build_app(sys.argv[1:])(prog_name="nodevet", obj=SimpleNamespace(started=started))
    except InputError as error:
        console.tell(str(error), "error")
        if error.help:
            console.tell(error.help, "help")
        if output is Format.NAGIOS:
            console.show("NODEVET UNKNOWN - wrong usage or a bad config")
        return usage_exit_code(output)
    except BrokenPipeError:  # The parser could not print its objection.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return usage_exit_code(output)
    except SystemExit as stop:
        # The parser exits 1 when it cannot print its own message, and 1 would drain the node.
        parser_objected = stop.code in (1, 2) and not isinstance(stop.__context__, typer.Exit)
        return usage_exit_code(output) if parser_objected else int(stop.code or 0)
    return 0
