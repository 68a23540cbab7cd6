"""Folds a fleet's reports into what an operator has to read."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nodevet.fleet.names import in_order, is_node_name
from nodevet.fleet.platforms import Platform, platforms_of
from nodevet.fleet.records import Entry, Failure, Found, Lapse, NodeReport, Parts, Remark
from nodevet.fleet.roll import Terms, take_roll
from nodevet.model.findings import Severity, Verdict

# Figures and addresses differ from node to node, but an Xid's number says which fault it is.
_FIGURE = re.compile(r"(Xid \d+)|\b[0-9a-f]{4,}:[0-9a-f:.]+|\d[\d,.]*")
_IP_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b")


class LikeFindings(NamedTuple):
    example: Found  # The commonest.
    nodes: list[str]
    cases: dict[tuple[str, str], list[str]]  # The nodes of each device and summary.


class Unjudged(NamedTuple):
    lapse: Lapse
    reason: str
    nodes: list[str]
    files: list[str]  # Those that belong to no known node.
    sources: list[str]


class Note(NamedTuple):
    kind: str
    text: str
    names: list[str]


class Gap(NamedTuple):
    reason: str
    rules: list[str]
    nodes: list[str]


class Summary(NamedTuple):
    time: float
    simulated: bool
    strict: bool
    verdict: Verdict
    verdicts: dict[str, Verdict]
    reports: dict[str, NodeReport]
    findings: list[LikeFindings]
    unjudged: list[Unjudged]
    platforms: list[Platform]
    odd: set[str]
    notes: list[Note]
    gaps: list[Gap]
    nodelist: list[str]
    exclude: list[str]


def summarise(entries: Iterable[Entry], terms: Terms) -> Summary:
    roll = take_roll(entries, terms)
    verdicts = {node: roll.verdicts[node] for node in sorted(roll.verdicts, key=in_order)}
    reports = {node: roll.reports[node] for node in verdicts if node in roll.reports}
    platforms = platforms_of(reports.values())
    odd = {node for each in platforms for oddity in each.oddities for node in oddity.nodes}
    seen = set(verdicts.values()) | ({Verdict.WARN} if odd else set())
    seen |= {Verdict.UNKNOWN} if roll.failures or not verdicts else set()
    usable = (Verdict.PASS,) if terms.strict else (Verdict.PASS, Verdict.WARN)
    fit = {n for n in verdicts if verdicts[n] in usable and not (terms.strict and n in odd)}
    named = list(filter(is_node_name, verdicts))
    return Summary(
        time=terms.now,
        simulated=any(report.simulated for report in reports.values()),
        strict=terms.strict,
        verdict=max(seen, key=lambda verdict: verdict.rank),
        verdicts=verdicts,
        reports=reports,
        findings=_fold_findings(reports.values()),
        unjudged=_fold_failures(roll.failures),
        platforms=platforms,
        odd=odd,
        notes=_fold_remarks(roll.remarks),
        gaps=_fold_gaps(reports.values()),
        nodelist=[node for node in named if node in fit],
        exclude=[node for node in named if node not in fit],
    )


def _fold_findings(reports: Iterable[NodeReport]) -> list[LikeFindings]:
    holders: dict[Found, list[str]] = {}
    for report in reports:
        for found in report.findings:
            holders.setdefault(found, []).append(report.node)
    groups: dict[tuple[str, Severity, str, str], list[Found]] = {}
    for found in holders:
        gist = _FIGURE.sub(lambda match: match[1] or "#", found.summary)
        groups.setdefault((found.rule, found.severity, found.action, gist), []).append(found)
    folded = []
    for group in groups.values():
        group.sort(key=lambda found: -len(holders[found]))
        cases: dict[tuple[str, str], list[str]] = {}
        for found in group:
            cases.setdefault((found.device, found.summary), []).extend(holders[found])
        nodes = list(dict.fromkeys(node for found in group for node in holders[found]))
        folded.append(LikeFindings(group[0], nodes, cases))
    return sorted(folded, key=lambda f: (-f.example.severity.rank, -len(f.nodes), f.example.rule))


def _fold_failures(failures: Iterable[Failure]) -> list[Unjudged]:
    groups: dict[tuple[Lapse, str], Unjudged] = {}
    for each in failures:
        reason = each.reason if each.guessed else _impersonal(each.reason, each.node)
        group = groups.setdefault((each.lapse, reason), Unjudged(each.lapse, reason, [], [], []))
        (group.files if each.guessed else group.nodes).append(
            each.source if each.guessed else each.node
        )
        group.sources.append(each.source)
    order = list(Lapse)
    return sorted(groups.values(), key=lambda g: (order.index(g.lapse), -len(g.sources), g.reason))


def _impersonal(reason: str, node: str) -> str:
    """So that ssh's words about two nodes are the same words."""
    words = re.split(r"([\w.-]+)", reason)
    named = ("NODE" if word.partition(".")[0] == node or word == node else word for word in words)
    return _IP_ADDRESS.sub("ADDRESS", "".join(named))


def _fold_remarks(remarks: Iterable[Remark]) -> list[Note]:
    groups: dict[tuple[str, str], set[str]] = {}
    for each in remarks:
        groups.setdefault((each.kind, each.text), set()).add(each.name)
    return [Note(*key, sorted(names, key=in_order)) for key, names in groups.items()]


def _fold_gaps(reports: Iterable[NodeReport]) -> list[Gap]:
    holders: dict[Parts, list[str]] = {}
    for report in reports:
        holders.setdefault(report.gaps, []).append(report.node)
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for gaps, nodes in holders.items():
        rules: dict[str, dict[str, None]] = {}
        for rule, reason in gaps:
            rules.setdefault(reason, {})[rule] = None
        for reason, names in rules.items():
            groups.setdefault((reason, tuple(names)), []).extend(nodes)
    found = (Gap(reason, list(rules), nodes) for (reason, rules), nodes in groups.items())
    return sorted(found, key=lambda gap: -len(gap.nodes))
