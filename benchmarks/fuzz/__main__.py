"""Fuzzes our parsers with atheris, one at a time, and exits 1 if it finds a bug.

    pip install atheris
    python -m benchmarks.fuzz [TARGET-GLOB...] [--seconds S]
    python -m benchmarks.fuzz TARGET --replay FILE

A bug is any exception but InputError, a rule or reader that crashed, NaN or Infinity in JSON, or an
input that passes the cap on time or memory. Each target's corpus is kept for the next run.
"""

import argparse
import json
import os
import pkgutil
import sys
import traceback
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

# Coverage of the rules and reports would halve the executions, and reward the wrong inputs.
_PARSERS = (
    *("evidence", "agent.saved", "agent.collectors.tree", "agent.collectors.gds"),
    *("agent.collectors.mount_table", "agent.slurm.scontrol", "agent.capture.vpd", "cli.times"),
    *("fleet", "model.cpus", "rules.config", "topology.gres_conf", "topology.gres_check"),
)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fuzz",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("targets", nargs="*", default=["*"], metavar="TARGET-GLOB")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU, in all (600)")
    parser.add_argument("--input-seconds", type=float, default=2, help="of CPU, an input (2)")
    parser.add_argument("--memory-mib", type=int, default=512, help="that a target may add (512)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input, with no caps")
    return parser.parse_args()


def _instrument() -> None:
    try:
        import atheris
    except ImportError:
        sys.exit("this needs atheris: pip install atheris")
    import nodevet.evidence

    for module in pkgutil.walk_packages(nodevet.evidence.__path__, "nodevet.evidence."):
        import_module(module.name)
    for name in ("contents", "tar_members", "zip_members"):
        import_module(f"nodevet.agent.saved.{name}")
    prefixes = tuple(f"nodevet.{name}" for name in _PARSERS)
    modules = [module for name, module in sys.modules.items() if name.startswith(prefixes)]
    for module in modules:
        values = list(vars(module).values())
        values += [v for each in values if isinstance(each, type) for v in vars(each).values()]
        for value in {id(each): each for each in values}.values():
            if getattr(getattr(value, "__code__", None), "co_filename", "") == module.__file__:
                atheris.instrument_func(value)


def _fuzz(name: str, seconds: float, options: argparse.Namespace) -> tuple[int, dict[str, str]]:
    from benchmarks.fuzz.session import Caps, Session
    from benchmarks.fuzz.targets import TARGETS

    folder = options.out / name
    folder.mkdir(parents=True, exist_ok=True)
    (result := folder / "result.json").unlink(missing_ok=True)
    session = Session(
        TARGETS[name], folder, Caps(seconds, options.input_seconds, options.memory_mib)
    )
    if not (child := os.fork()):  # libFuzzer never returns, and runs once in a process.
        try:
            os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
            session.run(options.seed)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not result.exists():
        return 0, {f"the process ended with {code}; see its log": str(folder / "last-input")}
    told = json.loads(result.read_text())
    return told["executions"], told["bugs"]


def main() -> None:
    options = _options()
    from benchmarks.fuzz.targets import TARGETS

    names = [name for name in TARGETS if any(fnmatchcase(name, glob) for glob in options.targets)]
    if not names:
        sys.exit(f"no such target; there are: {' '.join(TARGETS)}")
    if options.replay:
        for name in names:
            TARGETS[name].run(options.replay.read_bytes())
        print("no bug")
        return
    _instrument()
    total, kinds = 0, set()
    for name in names:
        executions, bugs = _fuzz(name, options.seconds / len(names), options)
        print(f"{name:18} {executions:8,} executions", flush=True)
        for kind, path in bugs.items():
            print(f"    {kind!a}: {path}", flush=True)
        total += executions
        kinds.update(bugs)
    print(f"{total:,} executions of {len(names)} targets, {len(kinds)} kinds of bug")
    sys.exit(bool(kinds))


if __name__ == "__main__":
    main()
