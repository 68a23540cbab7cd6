"""The campaign's cases: each fault on each platform, and pairs of them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from benchmarks.campaign.bench import Bench
from benchmarks.campaign.faults import Fault, fitted
from benchmarks.campaign.platforms import lacking, pick_parts, properties
from benchmarks.campaign.scoring import Score, score_faults

# A probe takes seconds, so it runs on one platform of each kind of wiring.
PROBED = ("hgx-h100-4", "hgx-a100", "pcie-h100", "pcie-t4", "gb200")
_EARLIER_S = 3600


@dataclass(frozen=True)
class Case:
    section: str
    name: str
    platform: str
    faults: tuple[Fault, ...] = ()

    def score(self, bench: Bench) -> Score:
        # A healthy node goes through the installed script itself, with nothing preloaded.
        run = bench.run(self.platform, self.faults, fresh=not self.faults)
        return score_faults(run, self.platform, self.faults)


def healthy_cases(platforms: Sequence[str]) -> list[Case]:
    return [Case("healthy", "healthy", platform) for platform in platforms]


def single_cases(
    platforms: Sequence[str], faults: Sequence[Fault], seed: int, left_out: Counter[str]
) -> Iterator[Case]:
    """Counts in `left_out` the first need that each absent case lacks."""
    for platform in platforms:
        for fault in faults:
            if fault.evidence and platform != platforms[0]:
                continue
            if fault.is_probed and platform not in PROBED:
                continue
            if lacks := lacking(platform, fault.needs):
                left_out[lacks[0]] += 1
                continue
            [values] = pick_parts(platform, f"{seed} {platform} {fault.name}")
            yield Case(fault.section, fault.name, platform, (fitted(fault, platform, values),))


def pair_cases(
    platforms: Sequence[str], faults: Sequence[Fault], seed: int, each: int
) -> Iterator[Case]:
    """Two faults in different parts. With under four GPUs, too few sound ones would be left."""
    for platform in (name for name in platforms if properties(name)["four-gpus"]):
        pool = [f for f in faults if _may_pair(f) and not lacking(platform, f.needs)]
        dice = random.Random(f"{seed} {platform}")
        pairs = [(a, b) for n, a in enumerate(pool) for b in pool[:n] if not _clash(a, b)]
        for pair in dice.sample(pairs, min(each, len(pairs))):
            name = " + ".join(fault.name for fault in pair)
            values = pick_parts(platform, f"{seed} {platform} {name}", count=2)
            first, second = map(fitted, pair, [platform] * 2, values)
            yield Case("pairs", name, platform, (_logged_earlier(first), second))


def _may_pair(fault: Fault) -> bool:
    special = fault.alone or fault.waits or fault.evidence or fault.is_probed
    return bool(fault.severity) and not (special or fault.baseline or fault.config)


def _clash(one: Fault, two: Fault) -> bool:
    """Both change the same thing, so that one would undo the other."""

    def touched(fault: Fault) -> set[str]:
        parts = (change.get("part", "") for change in fault.change)
        fixed = {" ".join(part.split()[:2]) for part in parts if part and "$" not in part}
        return fixed | {*fault.node, *fault.files}

    return bool(touched(one) & touched(two))


def _logged_earlier(fault: Fault) -> Fault:
    """Faults that are logged within a minute of each other may rightly be taken for one."""
    changes = (c | {"logged_s_ago": c.get("logged_s_ago", 600) + _EARLIER_S} for c in fault.change)
    return replace(fault, change=tuple(changes))
