"""Loads nodevet once, then forks for each command and calls the installed entry point.

Each line of stdin is a JSON list of arguments, and is answered with the exit code. The command's
output goes to the files `out` and `err` in the folder that is this program's argument.
"""

import contextlib
import gc
import importlib
import io
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import NoReturn


def call(main: Callable[[], object], arguments: list[str]) -> int:
    sys.argv = ["nodevet", *arguments]
    try:
        main()
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def load() -> Callable[[], object]:
    """The demo loads the rules and their data, and reads nothing of the rig or of NVML."""
    [entry] = entry_points(group="console_scripts", name="nodevet")
    main = entry.load()
    with contextlib.redirect_stdout(io.StringIO()):
        call(main, ["check", "--demo", "--json"])
    collectors = importlib.import_module("nodevet.agent.collectors")
    for module in pkgutil.walk_packages(collectors.__path__, f"{collectors.__name__}."):
        importlib.import_module(module.name)
    for name in ("psutil", "nodevet.agent.recall"):
        importlib.import_module(name)
    gc.freeze()
    return main


def run_in_child(main: Callable[[], object], arguments: list[str], folder: str) -> NoReturn:
    code = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream, name in ((1, "out"), (2, "err")):
            os.dup2(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
        code = call(main, arguments)
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def serve(folder: str) -> None:
    main = load()
    for line in sys.stdin:
        if not (pid := os.fork()):
            run_in_child(main, json.loads(line), folder)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
