"""Sets `nodevet probe storage` beside fio, with the same pattern on the same disk.

    python -m benchmarks.storage [DIR] [--size-mib N] [--streams N] [--runs N]

They take turns, and change places each round. Each of fio's turns makes fresh files and goes
through the probe's passes in the probe's order. fio has a second turn, as a control: how far it
lands from itself is the disk's noise. It exits 1 if a median is more than 10% from that of fio's
first turns, or if the probe's processes together pass 300 MB.
"""

import argparse
import contextlib
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from nodevet.agent.probes.storage_worker import RANDOM_READ_S, RE_READ_S
from nodevet.model.probes import Unit, figure

NODEVET = str(Path(sys.executable).with_name("nodevet"))
FIGURES = ("checkpoint_write", "first_read", "random_read", "re_read")
MOST_APART = 0.10
MOST_MB = 300


def probe_command(options: argparse.Namespace, database: str) -> list[str]:
    sizes = ["--size", f"{options.size_mib}MiB", "--streams", str(options.streams)]
    return [NODEVET, "probe", "storage", options.shared, *sizes, "--db", database, "--json"]


def run_probe(command: list[str]) -> tuple[dict[str, float], bool]:
    """The figures, and whether it had O_DIRECT."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(result.stdout or "{}")
    if not set(FIGURES) <= set(report.get("measurements", ())):
        sys.exit(f"the probe did not finish:\n{result.stderr}{result.stdout}")
    setups = [each["setup"] for run in report["probes"] for each in run["measurements"]]
    return report["measurements"], any(setup["io"] == "direct" for setup in setups)


def run_fio(options: argparse.Namespace, direct: bool) -> dict[str, float]:
    uncached = [f"--direct={int(direct)}", "--invalidate=1"]
    cached = ["--rw=read", "--direct=0", "--invalidate=0"]
    small = ["--rw=randread", "--bs=4k", f"--runtime={RANDOM_READ_S * 1000:.0f}ms"]
    passes = {
        "checkpoint_write": ["--rw=write", "--end_fsync=1", *uncached],
        "first_read": ["--rw=read", *uncached],
        "random_read": [*small, *uncached, *(["--time_based"] if direct else [])],
        "warm": cached,
        "re_read": [*cached, "--time_based", f"--runtime={RE_READ_S * 1000:.0f}ms"],
    }
    figures = {}
    job = ["fio", "--output-format=json", "--name=stream", "--ioengine=psync", "--bs=1M"]
    job += [f"--numjobs={options.streams}", f"--size={options.size_mib // options.streams}M"]
    for name, flags in passes.items():
        command = [*job, "--group_reporting", *flags]
        output = subprocess.run(
            command, cwd=options.shared, capture_output=True, text=True, check=True
        )
        [group] = json.loads(output.stdout[output.stdout.index("{") :])["jobs"]
        side = group["write" if name == "checkpoint_write" else "read"]
        figures[name] = side["iops" if name == "random_read" else "bw_bytes"]
    for file in Path(options.shared).iterdir():
        file.unlink()
    return figures


def peak_memory_mb(command: list[str]) -> tuple[float, float]:
    """The sums of RSS and of PSS over all its processes. Sampling costs time, so it runs apart."""
    rss = pss = 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [p.memory_full_info() for p in (process, *process.children(recursive=True))]
            rss = max(rss, sum(size.rss for size in sizes))
            pss = max(pss, sum(size.pss for size in sizes))
        time.sleep(0.02)
    return rss / 1e6, pss / 1e6


def spread(values: list[float], unit: Unit) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{figure(middle, unit)} ({figure(low, unit)} to {figure(high, unit)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", default="/var/tmp", metavar="DIR")
    parser.add_argument("--size-mib", type=int, default=4096)
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    if shutil.which("fio") is None:
        sys.exit("fio is not installed")
    ours: list[dict[str, float]] = []
    theirs: list[dict[str, float]] = []
    control: list[dict[str, float]] = []
    # One folder for both, since a filesystem puts each folder's files in another part of the disk.
    shared = tempfile.TemporaryDirectory(dir=options.folder, prefix="nodevet-benchmark-")
    with tempfile.TemporaryDirectory() as scratch, shared as options.shared:
        command = probe_command(options, f"{scratch}/runs.db")
        rss, pss = peak_memory_mb(command)  # It warms the disk for both, too.
        direct = True
        orders = itertools.cycle(itertools.permutations((ours, theirs, control)))
        for order in itertools.islice(orders, options.runs):
            for series in order:
                if series is ours:
                    figures, direct = run_probe(command)
                else:
                    figures = run_fio(options, direct)
                series.append(figures)

    version = subprocess.check_output(["fio", "--version"], text=True).strip()
    print(f"{options.folder}: {options.size_mib} MiB in {options.streams} streams, ", end="")
    print(f"{'O_DIRECT' if direct else 'buffered'}; medians and ranges of {options.runs} runs")
    print(f"{'':18}{'nodevet':38}{version:38}difference  control")
    within = rss < MOST_MB
    for name in FIGURES:
        unit = Unit.PER_S if name == "random_read" else Unit.BYTES_PER_S
        mine, peers = [run[name] for run in ours], [run[name] for run in theirs]
        apart = statistics.median(mine) / statistics.median(peers) - 1
        noise = statistics.median(run[name] for run in control) / statistics.median(peers) - 1
        within &= abs(apart) <= MOST_APART
        print(f"{name:18}{spread(mine, unit):38}{spread(peers, unit):38}", end="")
        print(f"{apart:+10.1%}{noise:+9.1%}")
    print(f"peak memory, all processes: {rss:.0f} MB RSS, {pss:.0f} MB PSS")
    sys.exit(0 if within else 1)


if __name__ == "__main__":
    main()
