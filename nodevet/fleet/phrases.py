"""Wording that the text and the page share."""

from collections import Counter
from collections.abc import Iterable

from nodevet.checks.phrases import counted
from nodevet.fleet.drift import Oddity
from nodevet.fleet.names import in_order
from nodevet.fleet.summary import LikeFindings, Summary
from nodevet.model.findings import Verdict
from nodevet.report.page import name_range


def tally(summary: Summary) -> dict[str, int]:
    """Nodes by verdict, the worst first."""
    counts = Counter(summary.verdicts.values())
    return {verdict.value: counts[verdict] for verdict in reversed(Verdict)}


def headline(summary: Summary) -> str:
    counts = [f"{count:,} {word}" for word, count in tally(summary).items() if count]
    extras = [f"{len(summary.odd):,} odd"] if summary.odd else []
    if files := sum(len(each.files) for each in summary.unjudged):
        extras.append(counted(files, "unreadable file"))
    nodes = counted(len(summary.verdicts), "node") + " (simulated)" * summary.simulated
    found = "; ".join(filter(None, (", ".join(counts), *extras)))
    return f"{nodes}: {found or 'no report was found'}"


def devices(names: Iterable[str], most: int = 6) -> str:
    return name_range(sorted(set(filter(None, names)), key=in_order), most)


def gist(like: LikeFindings) -> str:
    varied = len({summary for _, summary in like.cases}) > 1
    return like.example.summary + ", or the like" * varied


def difference(oddity: Oddity) -> str:
    return f"{oddity.words} {oddity.value}, others {oddity.usual}"


def by_parts(oddity: Oddity) -> dict[tuple[str, ...], list[str]]:
    """The nodes that differ in just the same parts."""
    cases: dict[tuple[str, ...], list[str]] = {}
    for node, parts in oddity.nodes.items():
        cases.setdefault(parts, []).append(node)
    return cases
