"""One check of the node, judged for a scheduler."""

from collections.abc import Collection
from typing import NamedTuple

from nodevet.checks.remembering import judge_with_history
from nodevet.model.findings import Report, Severity, Status
from nodevet.model.history import History, Incident
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.clearing import clearing
from nodevet.rules.settings import Settings

# What a healthy node can fail until its drivers, links and daemons have come up.
_WHILE_STARTING_UP = {
    *("driver.broken", "gpu.count", "gpu.not-in-driver", "baseline.missing"),
    *("ib.count", "ib.gid", "ib.port-down", "ib.port-init", "ib.rail-missing"),
    *("nvlink.clique", "nvlink.down", "nvlink.fabric", "nvlink.fabric-manager"),
    *("nvlink.graph", "nvlink.imex", "nvlink.switch-count"),
}


class Look(NamedTuple):
    snapshot: Snapshot
    report: Report
    incidents: tuple[Incident, ...] = ()  # The agent's failures, closed ones too.
    just_booted: bool = False

    @property
    def may_be_starting_up(self) -> bool:
        failed = {each.rule for each in self.report.findings if each.severity is Severity.FAIL}
        return self.just_booted and failed <= _WHILE_STARTING_UP

    def unproven(self, rules: Collection[str], failed_in_boot: str | None) -> str | None:
        """Why a pass does not show that the fault which these rules found has gone."""
        gaps = {gap.rule: gap.reason for gap in self.report.not_checked}
        log = self.snapshot.log
        log_gap = log.detail if isinstance(log, Missing) else log.gap
        rebooted = None not in (failed_in_boot, self.snapshot.boot_id) and (
            failed_in_boot != self.snapshot.boot_id
        )
        tracked = {incident.finding.rule for incident in self.incidents}
        for rule in sorted(rules):
            if rule in gaps:
                return f"{rule} was not checked: {gaps[rule]}"
            if self.report.statuses.get(rule) is Status.NOT_APPLICABLE:
                return f"{rule} no longer finds a part to check"
            from_the_log = rule in clearing().logged and rule in self.report.statuses
            if from_the_log and log_gap and not rebooted and rule not in tracked:
                return f"{rule} may only have been forgotten: {log_gap}"
        return None

    def since_last_failure_s(self) -> float:
        """The agent sees what comes and goes between two checks."""
        now = self.snapshot.time or 0
        ends = (now - each.closed for each in self.incidents if each.closed)
        return min(ends, default=float("inf"))


def take_look(
    snapshot: Snapshot,
    history: History | None,
    settings: Settings,
    rules: set[str],
    min_hang_s: float,
) -> Look:
    incidents = tuple(
        incident
        for incident in (history.incidents if history else ())
        if incident.finding.severity is Severity.FAIL
    )
    if snapshot.stalls and max(stall.seconds for stall in snapshot.stalls) < min_hang_s:
        # Within a prolog's few seconds, a healthy driver that is starting up looks hung.
        confirmed = {incident.finding.rule for incident in incidents if incident.closed is None}
        rules = {rule for rule in rules if not rule.endswith(".hung") or rule in confirmed}
    report = judge_with_history(snapshot, settings, rules, history)
    uptime_s = value_or(snapshot.host.uptime_s, float("inf"))
    return Look(snapshot, report, incidents, uptime_s < settings.thresholds.fabric_startup_s)
