"""Runs every fault on every simulated platform through the installed nodevet.

Exits 1 on any miss or false alarm. docs/campaign.md gives the method.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from benchmarks.campaign import summary
from benchmarks.campaign.bench import Bench
from benchmarks.campaign.cases import Case, healthy_cases, pair_cases, single_cases
from benchmarks.campaign.faults import FOLDER, load_faults
from benchmarks.campaign.nvml_errors import NvmlCase, nvml_cases
from benchmarks.campaign.platforms import platform_names
from benchmarks.campaign.scoring import Score

_CHUNK = 40  # Neighbours share a platform, so a process seldom has to lay out another.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.campaign", description=__doc__)
    add = parser.add_argument
    add("--platform", action="append", metavar="GLOB", help="only these platforms")
    add("--fault", action="append", metavar="GLOB", help="only these faults, pairs or NVML calls")
    add("--section", action="append", choices=summary.TITLES, help="only these rows of the table")
    add("--faults", type=Path, default=FOLDER, metavar="DIR", help="another list of faults")
    add("--seed", type=int, default=1, help="picks the parts and the pairs (1)")
    add("--pairs", type=int, default=15, metavar="N", help="pairs on each platform (15)")
    add("--wait", type=float, default=1.5, metavar="S", help="--timeout where a call hangs (1.5)")
    add("--processes", type=int, default=2, metavar="N", help="cases that run at once (2)")
    add("--fresh", action="store_true", help="start the nodevet script anew for every case")
    return parser.parse_args()


def choose_cases(
    options: argparse.Namespace, scratch: str, left_out: Counter[str]
) -> list[Case | NvmlCase]:
    def matches(name: str, globs: Sequence[str] | None) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs or ["*"])

    platforms = [name for name in platform_names() if matches(name, options.platform)]
    faults, sections = load_faults(options.faults), options.section or summary.TITLES
    chosen = [f for f in faults if f.section in sections and matches(f.name, options.fault)]
    ours = [
        *healthy_cases(platforms),
        *single_cases(platforms, chosen, options.seed, left_out),
        *pair_cases(platforms, faults, options.seed, options.pairs * ("pairs" in sections)),
    ]
    cases: list[Case | NvmlCase] = [
        case for case in ours if case.section in sections and matches(case.name, options.fault)
    ]
    cases.sort(key=lambda case: case.platform)
    globs = [glob for glob in options.fault or ["*"] if glob.startswith(("nvml", "*"))]
    if "nvml" in sections and globs:
        with closing(Bench(Path(tempfile.mkdtemp(dir=scratch)), options.wait)) as bench:
            cases += nvml_cases(bench, faults, platforms, globs, options.seed)
    return cases


@cache
def _bench_of_this_process(scratch: str, wait_s: float, fresh: bool) -> Bench:
    return Bench(Path(tempfile.mkdtemp(dir=scratch)), wait_s, fresh)


def _score(scratch: str, wait_s: float, fresh: bool, case: Case | NvmlCase) -> Score:
    return case.score(_bench_of_this_process(scratch, wait_s, fresh))


def main() -> int:
    options, started, left_out = parse_options(), time.monotonic(), Counter[str]()
    results = []
    with tempfile.TemporaryDirectory(prefix="nodevet-campaign-") as scratch:
        if not (cases := choose_cases(options, scratch, left_out)):
            print("error: no case matches --platform, --fault and --section", file=sys.stderr)
            return 2
        score = partial(_score, scratch, options.wait, options.fresh)
        chunk = min(_CHUNK, -(-len(cases) // options.processes))
        # A worker that is not forked cannot import a package's __main__.
        with ProcessPoolExecutor(options.processes, multiprocessing.get_context("fork")) as pool:
            for case, result in zip(cases, pool.map(score, cases, chunksize=chunk), strict=True):
                results.append((case, result))
                if result.complaints:
                    print(f"{case.platform}: {case.name}: {result.complaints[0]}", file=sys.stderr)
                if len(results) % 500 == 0:
                    print(f"{len(results)} of {len(cases)} cases", file=sys.stderr)
    summary.print_misses(results)
    summary.print_table(results)
    summary.print_left_out(left_out)
    if not options.fault and "faults" in (options.section or summary.TITLES):
        summary.print_coverage(results)
    misses = sum(bool(score.complaints) for _, score in results)
    platforms = len({case.platform for case in cases})
    print(
        f"\n{misses} of {len(cases)} cases went wrong, on {platforms} simulated platforms,"
        f" with seed {options.seed}, in {time.monotonic() - started:.0f} s"
    )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
