"""Puts the installed agent through kills, bad disks, clock jumps and storms, and audits it.

    python -m benchmarks.endurance [SCENARIO…] [--size 1] [--seed 0]

The node is simulated. Each scenario gives the agent known faults, and then compares the database
with them: every incident and every Xid once, and nothing else. It also weighs each process before
and after. The disk scenarios need root, to mount a small tmpfs that only this process can see.
The clock steps only for the agent. Exits 1 on any miss.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.endurance_scenarios import SCENARIOS
from benchmarks.endurance_trial import Trial

_ROW = "{:15} {:>9} {:>4} {:>5} {:>9} {:>16} {:>10} {:>6} {:>7}  {}"


def run(name: str, size: float, seed: int) -> bool:
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Trial(Path(folder, "node"), seed)) as trial,
    ):
        try:
            SCENARIOS[name](trial, size)
            result = trial.audit()
        except (AssertionError, PermissionError, SystemExit) as error:
            print(f"{name:15} MISS: it could not be finished: {str(error)[-2000:]}", flush=True)
            return False
    ends = result.before.values(), result.after.values()
    memory = " to ".join(f"{sum(each.megabytes for each in end):.1f}" for end in ends)
    files = " to ".join(str(sum(each.files for each in end)) for end in ends)
    counts = result.incidents, result.lost, result.extra, result.integrity[:9]
    took, verdict = f"{time.monotonic() - began:.0f}", "MISS" if result.misses else "ok"
    print(_ROW.format(name, *counts, memory, files, result.strays, took, verdict))
    for line in (*trial.notes, *(f"MISS: {miss}" for miss in result.misses)):
        print(f"    {line}")
    sys.stdout.flush()
    return not result.misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--size", type=float, default=1, help="0.1 is a tenth, and 10 ten times")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {min(unknown)}; there are: {', '.join(SCENARIOS)}")
    if not 0 < options.size <= 1000:
        parser.error("--size must be above 0, and at most 1000")
    columns = "incidents", "lost", "extra", "integrity", "memory, MB", "files", "strays", "seconds"
    print(_ROW.format("simulated node", *columns, ""), flush=True)
    passed = [run(name, options.size, options.seed) for name in options.scenarios or SCENARIOS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
