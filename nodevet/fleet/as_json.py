"""A fleet as JSON, with nothing left out."""

from collections.abc import Iterable
from typing import Any

from nodevet.fleet.entries import OURS
from nodevet.fleet.names import fold, in_order
from nodevet.fleet.phrases import by_parts, tally
from nodevet.fleet.platforms import Platform
from nodevet.fleet.summary import LikeFindings, Summary
from nodevet.report.as_json import SCHEMA, iso_time


def fleet_document(summary: Summary) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "kind": OURS,
        "time": iso_time(summary.time),
        "simulated": summary.simulated,
        "verdict": summary.verdict.value,
        "counts": {"nodes": len(summary.verdicts), **tally(summary), "odd": len(summary.odd)},
        "nodelist": fold(summary.nodelist, for_slurm=True),
        "exclude": fold(summary.exclude, for_slurm=True),
        "findings": [_finding(each) for each in summary.findings],
        "unknown": [
            {
                "kind": each.lapse.value,
                "reason": each.reason,
                **_nodes(each.nodes),
                "sources": list(dict.fromkeys(each.sources)),
            }
            for each in summary.unjudged
        ],
        "platforms": [_platform(each) for each in summary.platforms],
        "notes": [note._asdict() for note in summary.notes],
        "not_checked": [
            {"reason": gap.reason, "rules": gap.rules, "nodeset": fold(gap.nodes)}
            for gap in summary.gaps
        ],
        "nodes": [_node(node, summary) for node in summary.verdicts],
    }


def _nodes(names: Iterable[str]) -> dict[str, Any]:
    nodes = sorted(set(names), key=in_order)
    return {"nodeset": fold(nodes), "nodes": nodes}


def _finding(like: LikeFindings) -> dict[str, Any]:
    return {
        "rule": like.example.rule,
        "severity": like.example.severity.value,
        "summary": like.example.summary,
        "action": like.example.action,
        **_nodes(like.nodes),
        "cases": [
            {"device": device, "summary": summary, "nodeset": fold(nodes)}
            for (device, summary), nodes in like.cases.items()
        ],
    }


def _platform(platform: Platform) -> dict[str, Any]:
    return {
        "name": platform.name,
        "nodeset": fold(platform.nodes),
        "count": len(platform.nodes),
        "alike": len(platform.alike),
        "without_configuration": fold(platform.thin),
        "odd": [
            {
                "aspect": each.aspect,
                "value": each.value,
                "usual": each.usual,
                **_nodes(each.nodes),
                "cases": [
                    {"parts": parts, "nodeset": fold(nodes)}
                    for parts, nodes in by_parts(each).items()
                ],
            }
            for each in platform.oddities
        ],
        "nvlink_domains": [
            {"cluster": cluster, "clique": clique, "nodeset": fold(nodes)}
            for (cluster, clique), nodes in platform.domains.items()
        ],
    }


def _node(node: str, summary: Summary) -> dict[str, Any]:
    report = summary.reports.get(node)
    return {
        "node": node,
        "verdict": summary.verdicts[node].value,
        "odd": node in summary.odd,
        "host": report.host if report else None,
        "time": iso_time(report.time) if report and report.time is not None else None,
        "source": report.source if report else None,
    }
