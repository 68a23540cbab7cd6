"""Runs every benchmark, one after another, beside the peers.

    python -m benchmarks [NAME...]

It takes over half an hour, on a machine that does nothing else. It needs fio, and root: the peers
get an empty network namespace, and the endurance run a small disk of its own. Each benchmark prints
its figures beside their targets. This exits 1 if any of them failed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers import CHECKOUT, install


def plans(kept: Path) -> dict[str, Callable[[], list[object]]]:
    """Each benchmark's arguments, made only if it runs: a peer is installed on first use."""

    def recorded() -> list[object]:
        return [word for db in sorted(kept.glob("*.db"))[:1] for word in ("--db", db)]

    return {
        "check": list,
        "logs": list,
        "agent": lambda: [
            *("--peer", install("nvitop-exporter", "nvitop-exporter==1.7.2")),
            *("--seconds", 90),
        ],
        "store": lambda: ["--keep", kept],
        "dashboard": lambda: [
            *("--peer", install("nvitop", "nvitop==1.7.2")),
            *("--seconds", 40, "--runs", 5, *recorded()),
        ],
        "storage": lambda: ["--runs", 12, "--size-mib", 2048],
        "fleet": list,
        "scale": list,
        "campaign": list,
        "endurance": list,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(plans(Path())))
    names = parser.parse_args().names or list(plans(Path()))
    if unknown := [name for name in names if name not in plans(Path())]:
        parser.error(f"there is no benchmark named {unknown[0]}")
    if os.geteuid() != 0 and {"agent", "dashboard", "endurance"} & set(names):
        parser.error("agent, dashboard and endurance need root")
    if "storage" in names and not shutil.which("fio"):
        parser.error("storage needs fio")
    failed = []
    with tempfile.TemporaryDirectory() as kept:
        for name in names:
            print(f"\n== {name}", flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}", *plans(Path(kept))[name]()]
            began = time.monotonic()
            if subprocess.run(list(map(str, command)), cwd=CHECKOUT, check=False).returncode:
                failed.append(name)
            print(f"({name} took {time.monotonic() - began:.0f} s)", flush=True)
    if failed:
        print(f"\nfailed: {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
