"""Prints the campaign's result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from textwrap import fill

from benchmarks.campaign.cases import Case
from benchmarks.campaign.faults import read_toml
from benchmarks.campaign.nvml_errors import NvmlCase
from benchmarks.campaign.scoring import Score

Results = Sequence[tuple[Case | NvmlCase, Score]]
TITLES = {
    "healthy": "Healthy nodes",
    "near-misses": "Near misses",
    "faults": "Single faults",
    "pairs": "Pairs of faults",
    "probes": "Faults under probe gpu",
    "nvml": "NVML calls that fail",
}
_OUT_OF_REACH = Path(__file__).with_name("out_of_reach.toml")


def print_misses(results: Results) -> None:
    platforms = defaultdict(list)
    for case, score in results:
        if score.complaints:
            platforms[case.name].append((case.platform, score))
    for name, misses in platforms.items():
        platform, score = misses[0]
        print(_wrapped(f"MISS {name}, on {', '.join(platform for platform, _ in misses)}"))
        for line in (*score.complaints[:4], *(f"{platform}: {seen}" for seen in score.seen[:5])):
            print(f"    {line}")
        for note in score.notes:
            print(_wrapped(f"    note: {note}"))
    print(end="\n" * bool(platforms))


def print_table(results: Results) -> None:
    row = "{:24}{:>7}{:>7}{:>8}{:>12}{:>14}".format
    print(row("On simulated nodes", "Kinds", "Cases", "Caught", "Right part", "False alarms"))
    for section, title in TITLES.items():
        if not (own := [(case, score) for case, score in results if case.section == section]):
            continue
        kinds = len({getattr(case, "function", case.name) for case, _ in own})
        caught, named = (sum(getattr(s, column) for _, s in own) for column in ("caught", "named"))
        alarms = sum(score.false_alarm for _, score in own)
        if section in ("healthy", "near-misses"):
            caught, named, alarms = "", "", sum(bool(score.complaints) for _, score in own)
        print(row(title, kinds, len(own), caught, named, alarms))


def print_left_out(left_out: Counter[str]) -> None:
    if left_out:
        needs = ", ".join(f"{need} {count}" for need, count in left_out.most_common())
        print("\n" + _wrapped(f"Left out for a need that the platform lacks: {left_out.total()}"))
        print(_wrapped(f"    {needs}"))


def print_coverage(results: Results) -> None:
    known = set().union(*(score.rules_known for _, score in results))
    fired = set().union(*(score.rules_fired for case, score in results if case.section != "nvml"))
    idle = sorted(known - fired)
    print(f"\nRules that fired: {len(known) - len(idle)} of {len(known)}")
    for reason, globs in {**read_toml(_OUT_OF_REACH), "have no fault here": ["*"]}.items():
        if own := [rule for rule in idle if any(fnmatchcase(rule, glob) for glob in globs)]:
            print(_wrapped(f"  {len(own)} {reason}: {', '.join(own)}"))
            idle = [rule for rule in idle if rule not in own]


def _wrapped(text: str) -> str:
    return fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)
