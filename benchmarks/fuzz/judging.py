"""Takes a snapshot through the rules and every report, and raises what they would swallow."""

import json
import re
from collections.abc import Sequence

from nodevet.agent.saved.bundle import captured_history
from nodevet.checks.all_rules import checks_for, heeded_rules
from nodevet.checks.configuration import configuration_of
from nodevet.checks.hosts import combine
from nodevet.checks.node import Node
from nodevet.checks.remembering import judge_with_history
from nodevet.cli.sources import settings_for
from nodevet.model.findings import Report
from nodevet.model.snapshot import Snapshot
from nodevet.report import as_line, as_text, topo_json, topo_matrix, topo_svg, topo_tree
from nodevet.report.as_json import report_document
from nodevet.report.page import Page
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph

_MOST_HOSTS = 3  # A short node set names thousands, each judged like the first.
_CITATION = re.compile(r"saved:[0-9]+|lines=\([0-9, ]+\)")
_sound: set[int] = set()


def require_json(document: object) -> None:
    json.dumps(document, allow_nan=False)


def judge_and_report(snapshots: Sequence[Snapshot], settings: Settings | None = None) -> None:
    """Most changes to an input change no reading, and need not be judged again."""
    snapshots = snapshots[:_MOST_HOSTS]
    if (readings := hash(_CITATION.sub("", repr((snapshots, settings))))) not in _sound:
        _report_on(snapshots, settings)
        _sound.add(readings)


def _report_on(snapshots: Sequence[Snapshot], settings: Settings | None) -> None:
    reports = [_judged(snapshot, settings) for snapshot in snapshots]
    report = combine(reports)
    require_json(report_document(report))
    for verbose in (False, True):
        as_text.write_report(Page(100), report, verbose)
    for write in (as_line.as_line, as_line.as_nagios, as_line.as_npd):
        write(report)
    _draw(Graph(snapshots[0]), reports[0])


def _judged(snapshot: Snapshot, given: Settings | None) -> Report:
    assert not snapshot.crashes, f"a reader crashed: {snapshot.crashes}"
    settings = settings_for(snapshot, given or Settings(), given is not None)
    history = captured_history(snapshot)
    report = judge_with_history(snapshot, settings, heeded_rules(settings), history)
    for gap in report.not_checked:  # Each is run again, for its traceback.
        if gap.rule == "configuration":
            configuration_of(Node(snapshot, settings))
        elif gap.reason.startswith("the rule crashed"):
            list(checks_for(settings)[gap.rule](Node(snapshot, settings, history)))
        assert " crashed (" not in gap.reason, f"{gap.rule}: {gap.reason}"
    return report


def _draw(graph: Graph, report: Report) -> None:
    require_json(topo_json.topology_document(graph, report))
    if graph.parts or graph.numa_nodes:
        topo_tree.write_tree(Page(80), graph, report, topo_tree.ASCII)
        topo_matrix.write_matrix(Page(80), graph, report)
        topo_svg.as_svg(graph, report)
