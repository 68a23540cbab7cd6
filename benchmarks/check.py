"""Times `nodevet check --json` beside `gpumedic scan` on the simulated 8-GPU node.

    python -m benchmarks.check [--runs N]

The rig answers at once, so no figure includes a real driver's time: the count of NVML calls stands
in for that. The peer is installed into build/peers, and nodevet from a wheel beside it.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.peers import CHECKOUT, install
from tests.rig.node import Rig

HANG_TIMEOUT_S = 3


def time_once(command: list[str], environment: dict[str, str]) -> tuple[float, int]:
    """Wall time until the output has closed and the process has gone, and the exit code."""
    started = time.perf_counter()
    code = subprocess.run(command, env=environment, capture_output=True, check=False).returncode
    return time.perf_counter() - started, code


def peak_memory_mb(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """The largest process's RSS, and the PSS of all of them together, sampled as it runs."""
    largest = together = 0
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            sizes = [each.memory_full_info() for each in (process, *process.children())]
        except psutil.Error:
            continue
        largest = max(largest, *(size.rss for size in sizes))
        together = max(together, sum(size.pss for size in sizes))
    return largest / 1e6, together / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=31)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        counting = {**os.environ, **rig.environment()}
        quiet = {name: value for name, value in counting.items() if name != "NVML_RIG_CALLS"}
        ours = install("nodevet", str(CHECKOUT))
        peer = install("gpumedic", "gpumedic==0.1.0", "nvidia-ml-py")
        commands = {
            "nodevet": [str(ours), "check", "--json", "--root", str(rig.root)],
            "gpumedic": [str(peer), "scan", "--expect-gpus", "8"],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(runs):  # In turn, so that both meet the same load.
            for name, command in commands.items():
                seconds, code = time_once(command, quiet)
                assert code == 0, f"{name} did not find the healthy node healthy"
                times[name].append(seconds)
        for name, command in commands.items():
            Path(counting["NVML_RIG_CALLS"]).unlink(missing_ok=True)
            time_once(command, counting)
            calls = Counter(function for _, function in rig.calls())
            rss, pss = map(
                max, zip(*(peak_memory_mb(command, quiet) for _ in range(5)), strict=True)
            )
            print(
                f"{name:9} {statistics.median(times[name]) * 1000:4.0f} ms,"
                f" largest RSS {rss:.0f} MB,"
                f" PSS of all {pss:.0f} MB, {calls.total()} NVML calls"
                f" ({calls['nvmlDeviceGetFieldValues']} of them batches)"
            )
        ratio = statistics.median(times["nodevet"]) / statistics.median(times["gpumedic"])
        print(f"ratio {ratio:.2f} (target: at most 2.5, under 45 MB), medians of {runs}")
        rig.change("gpu 3", call="*", answer="block").write()
        seconds, code = time_once([*commands["nodevet"], "--timeout", str(HANG_TIMEOUT_S)], quiet)
        print(
            f"hung GPU: exit {code}, {seconds - HANG_TIMEOUT_S:.2f} s after --timeout (target: 1)"
        )


if __name__ == "__main__":
    main()
