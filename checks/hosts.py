"""Joins the reports of several hosts into one."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodevet.model.findings import Inventory, Report, Status

_WORST_FIRST = (Status.FINDING, Status.NOT_CHECKED, Status.PASS, Status.NOT_APPLICABLE)


def combine(reports: Sequence[Report]) -> Report:
    if len(reports) == 1:
        return reports[0]
    findings = [finding for report in reports for finding in report.findings]
    return Report(
        host=None,
        hosts=tuple((report.host, report.verdict) for report in reports),
        time=None,
        simulated=any(report.simulated for report in reports),
        verdict=max((report.verdict for report in reports), key=lambda verdict: verdict.rank),
        inventory=_total([report.inventory for report in reports]),
        findings=tuple(sorted(findings, key=lambda finding: -finding.severity.rank)),
        not_checked=tuple(
            dict.fromkeys(replace(gap, host=r.host) for r in reports for gap in r.not_checked)
        ),
        events=tuple(event for report in reports for event in report.events),
        statuses={
            rule: min(
                (r.statuses[rule] for r in reports if rule in r.statuses), key=_WORST_FIRST.index
            )
            for rule in dict.fromkeys(rule for report in reports for rule in report.statuses)
        },
        ignored=tuple(sorted({name for report in reports for name in report.ignored})),
        probes=tuple(replace(run, host=r.host) for r in reports for run in r.probes),
        inputs=tuple(dict.fromkeys(each for report in reports for each in report.inputs)),
    )


def _total(inventories: list[Inventory]) -> Inventory:
    def known_sum(counts: list[int | None]) -> int | None:
        return sum(filter(None, counts)) if any(count is not None for count in counts) else None

    drivers = {each.driver for each in inventories}
    return Inventory(
        gpus=sum(each.gpus for each in inventories),
        gpu_models=dict(sum((Counter(each.gpu_models) for each in inventories), Counter[str]())),
        driver=drivers.pop() if len(drivers) == 1 else None,
        nvlinks_up=known_sum([each.nvlinks_up for each in inventories]),
        nvswitches=known_sum([each.nvswitches for each in inventories]),
        nics=sum(each.nics for each in inventories),
        ib_ports=sum(each.ib_ports for each in inventories),
        ib_ports_active=sum(each.ib_ports_active for each in inventories),
    )
