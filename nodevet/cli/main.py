"""The entry point. It turns every failure of ours into a message and the right exit code."""

import contextlib
import gc
import itertools
import os
import sys
import time
from types import SimpleNamespace
from typing import NoReturn

_CRASHED = 3  # Python's own 1 would drain the node.
_NPD_UNKNOWN = 2
_UNKNOWN_LINES = {"nagios": ("NODEVET UNKNOWN - ", 240), "npd": ("could not judge: ", 80)}


def main() -> NoReturn:
    started = time.monotonic()
    # Imports make many objects and no garbage, so collecting as often as usual only costs time.
    gc.set_threshold(50_000)
    output = _format_asked_for(sys.argv[1:])
    try:
        code = _run(started, output)
    except Exception as error:  # Even the imports can fail, in a broken installation.
        if os.environ.get("NODEVET_TRACEBACK"):
            import traceback

            traceback.print_exc()
        with contextlib.suppress(OSError):
            print(f"error: nodevet itself failed: {error!a}", file=sys.stderr)
            print("help: this is a bug; NODEVET_TRACEBACK=1 shows where", file=sys.stderr)
        _tell_monitor(output, "nodevet itself failed")
        code = _NPD_UNKNOWN if output == "npd" else _CRASHED
    gc.freeze()  # Spares the collection at exit.
    sys.exit(code)


def _format_asked_for(arguments: list[str]) -> str:
    """The parser may be what failed, so this is found without it."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    words = [word for each in own for word in each.lower().split("=", 1)]
    asked = [value for option, value in itertools.pairwise(words) if option == "--format"]
    return asked[-1] if asked else "text"


def _tell_monitor(output: str, problem: str) -> None:
    """Nagios and node-problem-detector show what is on stdout, and nothing else."""
    if output in _UNKNOWN_LINES and sys.stdout is not None:
        lead, longest = _UNKNOWN_LINES[output]
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), f"{(lead + problem)[:longest]}\n".encode())


def _run(started: float, output: str) -> int:
    import typer

    from nodevet.cli import console
    from nodevet.cli.app import build_app
    from nodevet.cli.exits import usage_exit_code
    from nodevet.model.errors import InputError
    from nodevet.report.inert import for_one_line

    try:
        build_app(sys.argv[1:])(prog_name="nodevet", obj=SimpleNamespace(started=started))
    except InputError as error:
        console.tell(str(error), "error")
        if error.help:
            console.tell(error.help, "help")
        _tell_monitor(output, for_one_line(str(error)).replace(";", ","))
        return usage_exit_code(output)
    except BrokenPipeError:  # The parser could not print its objection.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return usage_exit_code(output)
    except SystemExit as stop:
        # The parser exits 1 when it cannot print its own message, and 1 would drain the node.
        if stop.code not in (1, 2) or isinstance(stop.__context__, typer.Exit):
            return int(stop.code or 0)
        _tell_monitor(output, "wrong usage, see nodevet check --help")
        return usage_exit_code(output)
    return 0
