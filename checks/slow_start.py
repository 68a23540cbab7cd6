"""The agent's early word on a driver that has not answered, before `driver.hung` fails it.

Without persistence mode a healthy driver needs seconds for each GPU, so it is given longer than a
GPU is. That is no reason to say nothing meanwhile.
"""

from msgspec.structs import replace

from nodevet.checks.driver import DRIVER
from nodevet.checks.node import Node
from nodevet.model.findings import Action, Evidence, Finding, Report, Severity, Status, Verdict
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings

RULE = "driver.hung"


def with_slow_start(report: Report, snapshot: Snapshot, settings: Settings) -> Report:
    """Adds a warning once the driver has taken as long as would make a GPU hung."""
    if report.statuses.get(RULE, Status.FINDING) is Status.FINDING or snapshot.timeout_s is None:
        return report
    for stall in snapshot.stalls:
        if stall.area == "driver" and stall.seconds > snapshot.timeout_s / 2 and not stall.queued:
            hushed = settings.severity.get(RULE) is Severity.INFO
            if hushed or Node(snapshot, settings).ignores(DRIVER.device):
                break
            finding = Finding(
                rule=RULE,
                severity=Severity.WARN,
                subject=DRIVER,
                summary="the NVIDIA driver is slow to answer, and may be hung",
                evidence=(Evidence(stall.call, f"no answer after {stall.seconds:.1f} s"),),
                action=Action.WATCH,
                advice="if it does answer, turn on persistence mode, so that it starts quickly",
                note=f"it fails the node after {stall.timeout_s / 2:g} s",
            )
            return replace(
                report,
                findings=(*report.findings, finding),
                statuses={**report.statuses, RULE: Status.FINDING},
                verdict=max(report.verdict, Verdict.WARN, key=lambda each: each.rank),
            )
    return report
