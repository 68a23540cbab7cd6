"""Makes one record of each node out of all that was read, and accounts for the rest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.fleet.entries import EMPTY
from nodevet.fleet.names import is_node_name, shape_of, without_domains
from nodevet.fleet.records import Entry, Failure, Lapse, NodeReport, Remark
from nodevet.model.findings import Severity, Verdict
from nodevet.report.as_json import SCHEMA

_OLD_S = 86400


class Terms(NamedTuple):
    now: float
    expected: Sequence[str] = ()
    since: float | None = None  # An older report cannot show that its node is fit.
    keep_domain: bool = False
    strict: bool = False


class Roll(NamedTuple):
    reports: dict[str, NodeReport]
    verdicts: dict[str, Verdict]  # Of every node, with or without a report.
    failures: list[Failure]  # One that is still `guessed` is a file of no known node.
    remarks: list[Remark]


def take_roll(entries: Iterable[Entry], terms: Terms) -> Roll:
    read = list(entries)
    remarks = [each for each in read if isinstance(each, Remark)]
    given = [each for each in read if isinstance(each, NodeReport)]
    failed = [each for each in read if isinstance(each, Failure)]
    sure = {*terms.expected, *(r.node for r in given), *(f.node for f in failed if not f.guessed)}
    names = {name: name for name in sure} if terms.keep_domain else without_domains(sure)
    by_node: dict[str, list[NodeReport]] = {}
    for report in given:
        by_node.setdefault(names[report.node], []).append(report)
    reports = {node: _joined(node, found, remarks) for node, found in by_node.items()}
    failures = _unanswered(_placed(failed, names, terms), reports)
    idle = {f for f in failures if f.aside and f.guessed and f.reason == EMPTY and reports}
    remarks += [Remark("skipped", "an error stream with nothing in it", f.source) for f in idle]
    failures = [each for each in failures if each not in idle] + _doubts(reports.values(), terms)
    heard = {*reports, *(each.node for each in failures if not each.guessed)}
    failures += [
        Failure(node=node, source=node, lapse=Lapse.MISSING, reason="there is no report")
        for node in dict.fromkeys(names[name] for name in terms.expected)
        if node not in heard
    ]
    verdicts = {node: report.verdict for node, report in reports.items()}
    for node in (each.node for each in failures if not each.guessed):
        verdicts[node] = Verdict.FAIL if verdicts.get(node) is Verdict.FAIL else Verdict.UNKNOWN
    return Roll(reports, verdicts, failures, remarks + _remarks(reports.values(), terms))


def _placed(failures: list[Failure], names: dict[str, str], terms: Terms) -> list[Failure]:
    """A bad file is a node's if it is named like one. Slurm refuses a list with notes.txt in it."""
    shapes = {shape_of(name) for name in names.values()}
    placed = []
    for each in failures:
        short = each.node if terms.keep_domain else each.node.partition(".")[0]
        node = names.get(each.node) or (short if shape_of(short) in shapes else each.node)
        is_node = not each.guessed or shape_of(node) in shapes or each.lapse is Lapse.UNREACHABLE
        placed.append(replace(each, node=node, guessed=not is_node))
    return placed


def _unanswered(failures: list[Failure], reports: dict[str, NodeReport]) -> list[Failure]:
    """An error stream says why there is no report, and better than an empty file beside it."""
    failures = [
        each
        for each in failures
        if not (each.aside and each.lapse is Lapse.UNREADABLE and each.node in reports)
    ]
    explained = {each.node for each in failures if each.reason != EMPTY}
    kept = (each for each in failures if each.reason != EMPTY or each.node not in explained)
    return list({(f.guessed and f.source, f.node, f.reason): f for f in kept}.values())


def _joined(node: str, found: list[NodeReport], remarks: list[Remark]) -> NodeReport:
    """A check and a probe add up. Of two of a kind the newer counts, or else the worse."""
    dated = all(each.time is not None for each in found)
    found.sort(key=lambda r: (r.time if dated else 0, r.verdict.rank), reverse=True)
    kept: list[NodeReport] = []
    for report in found:
        if any(_replaces(each, report) for each in kept):
            which = "newest" if dated and kept[0].time != report.time else "worst"
            text = f"more than one report; the {which} counts"
            if report.verdict is Verdict.FAIL and kept[0].verdict is not Verdict.FAIL:
                text += ", but an older one fails"
            remarks.append(Remark("duplicate", text, node))
            continue
        if any(each.probes == report.probes for each in kept):
            text = "more than one report; the older counts too, as the newer checked less"
            remarks.append(Remark("duplicate", text, node))
        kept.append(report)
    if len(kept) == 1:
        return replace(kept[0], node=node)
    worst = max(kept, key=lambda each: each.verdict.rank)
    fullest = max(kept, key=lambda each: len(each.configuration))
    return replace(
        fullest,
        node=node,
        source=", ".join(dict.fromkeys(each.source for each in kept)),
        verdict=worst.verdict,
        why_unknown=worst.why_unknown,
        simulated=any(each.simulated for each in kept),
        findings=tuple(dict.fromkeys(found for each in kept for found in each.findings)),
        gaps=tuple(dict.fromkeys(gap for each in kept for gap in each.gaps)),
        figures={q: figure for each in reversed(kept) for q, figure in each.figures.items()},
    )


def _replaces(newer: NodeReport, older: NodeReport) -> bool:
    """A run that left a rule out, or could not see, does not clear what that rule had found."""
    faults = {found.rule for found in older.findings if found.severity is not Severity.INFO}
    if newer.verdict is Verdict.UNKNOWN and older.verdict is Verdict.FAIL:
        return False
    return newer.probes == older.probes and (newer.rules is None or faults <= newer.rules)


def _doubts(reports: Iterable[NodeReport], terms: Terms) -> list[Failure]:
    doubts = []
    for each in reports:
        reasons = {Lapse.UNJUDGED: each.why_unknown}
        if terms.since is not None and (each.time is None or each.time < terms.since):
            undated = each.time is None
            reasons[Lapse.OLD] = "the report " + ("has no time" if undated else "predates --since")
        doubts += [
            Failure(node=each.node, source=each.source, lapse=lapse, reason=reason)
            for lapse, reason in reasons.items()
            if reason
        ]
    return doubts


def _remarks(reports: Iterable[NodeReport], terms: Terms) -> list[Remark]:
    remarks = []
    by_host: dict[str | None, list[str]] = {}
    for each in reports:
        by_host.setdefault(each.host, []).append(each.node)
        if terms.since is None and each.time is not None and each.time < terms.now - _OLD_S:
            text = "the report is over a day old; --since would count it as unknown"
            remarks.append(Remark("old", text, each.node))
        if each.schema > SCHEMA:
            text = f"schema {each.schema} is newer than this release, which read what it knows"
            remarks.append(Remark("newer", text, each.node))
        if not is_node_name(each.node):
            text = "this is no node's name, so it is in neither list for Slurm"
            remarks.append(Remark("misnamed", text, each.node))
    for host, nodes in by_host.items():
        if host and len(nodes) > 1:
            remarks += [Remark("duplicate", f"each calls itself {host}", node) for node in nodes]
    return remarks
