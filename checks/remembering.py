"""Judges a node once, in the light of what the agent remembers of it."""

from collections.abc import Collection

from msgspec.structs import replace

from nodevet.checks.configuration import configuration_of
from nodevet.checks.engine import judge
from nodevet.checks.node import Node
from nodevet.model.findings import NotChecked, Report
from nodevet.model.history import History
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings


def judge_with_history(
    snapshot: Snapshot,
    settings: Settings,
    rules: Collection[str] | None,
    history: History | None,
    since: float | None = None,
) -> Report:
    report = _judge(snapshot, settings, rules, history, since)
    try:
        return replace(report, configuration=configuration_of(Node(snapshot, settings)))
    except Exception as error:  # As with a rule, a bug here must not hide the verdict.
        gap = NotChecked(rule="configuration", reason=f"it could not be listed ({error!a})")
        return replace(report, not_checked=(*report.not_checked, gap))


def _judge(
    snapshot: Snapshot,
    settings: Settings,
    rules: Collection[str] | None,
    history: History | None,
    since: float | None,
) -> Report:
    if history is None or not history.incidents:
        return judge(snapshot, settings, rules, history)
    from nodevet.checks.incidents_verdict import since_acknowledged, with_incidents

    report = judge(snapshot, settings, rules, since_acknowledged(history, snapshot.time))
    # An open incident must not bring back what the operator has asked to leave out.
    node = Node(snapshot, settings)
    incidents = tuple(
        incident
        for incident in history.incidents
        if incident.closed is not None
        or (
            (rules is None or incident.finding.rule in rules)
            and not node.ignores(
                incident.finding.subject.device, incident.finding.subject.pci, incident.part
            )
            and (since is None or incident.opened >= since)
        )
    )
    return with_incidents(report, snapshot, History(buckets=history.buckets, incidents=incidents))
