"""A node's acceptance report: one page to file, print or send to the vendor."""

from collections.abc import Sequence
from typing import NamedTuple

from nodevet.model.findings import Report, Round, Status, Verdict
from nodevet.model.probes import Measurement, ProbeRun, Unit, figure, worst
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.report import as_load, as_measured
from nodevet.report.as_history_times import local_time, span
from nodevet.report.as_text import inventory_line, named_by_host
from nodevet.report.html import render

_MEANINGS = {
    Verdict.PASS: "No fault was found.",
    Verdict.WARN: "Jobs can run, but something needs a look.",
    Verdict.FAIL: "Not fit for service.",
    Verdict.UNKNOWN: "The node could not be judged.",
}
_STAMP = "%Y-%m-%d %H:%M:%S %Z"
_SPARK_WIDTH, _SPARK_HEIGHT = 120, 22
_MOST_ROUNDS_LISTED = 50


class _Row(NamedTuple):
    label: str
    summary: str
    details: list[tuple[str, str]]
    spread: str  # Of the worst figure, from round to round.
    points: str


def acceptance_page(
    snapshot: Snapshot,
    report: Report,
    rounds: Sequence[Round],
    level: str,
    duration_s: float | None,
) -> str:
    load, host = report.load, snapshot.host
    facts = {
        "Checked": report.time and local_time(report.time, _STAMP),
        "Level": level + (f", for {span(duration_s)}" if duration_s else ""),
        "Under load": f"{span(load.seconds)}, in {len(rounds)} round{'s' * (len(rounds) != 1)}"
        if load and rounds
        else "never: the node was only read",
        "Machine": " ".join(filter(None, (value_or(host.vendor, ""), value_or(host.product, "")))),
        "Serial number": value_or(host.serial, None),
        "Parts": inventory_line(report.inventory),
        "Compared with": report.profile,
        "BIOS": value_or(host.bios, None),
        "Kernel": value_or(host.kernel, None),
        "Ignored by the config": ", ".join(report.ignored),
    }
    troubled = [(n, each) for n, each in enumerate(rounds, 1) if each.verdict is not Verdict.PASS]
    return render(
        "acceptance.html",
        report=report,
        meaning=_MEANINGS[report.verdict],
        facts={name: value for name, value in facts.items() if value},
        findings=named_by_host(report),
        tools=[
            (f"{tool} on {where}" if where else tool, _rows(tool, runs, rounds), runs)
            for (where, tool), runs in as_measured.by_tool(report.probes).items()
        ],
        load_columns=as_load.COLUMNS,
        load_rows=[as_load.gpu_row(gpu) for gpu in value_or(load.gpus, ())] if load else [],
        changes=as_load.changes(load) if load else {},
        rounds=rounds,
        troubled=[(n, local_time(r.ended), r) for n, r in troubled[-_MOST_ROUNDS_LISTED:]],
        troubled_count=len(troubled),
        gpus=[
            [gpu.label, *_told(gpu.name, gpu.pci, gpu.serial, gpu.vbios, gpu.uuid)]
            for gpu in value_or(snapshot.gpus, ())
        ],
        nics=[
            [nic.name, *_told(nic.model, nic.pci, nic.firmware, nic.guid)]
            for nic in value_or(snapshot.nics, ())
        ],
        passed=[rule for rule, status in report.statuses.items() if status is Status.PASS],
        spark=(_SPARK_WIDTH, _SPARK_HEIGHT),
    )


def _told(*readings: str | Missing) -> list[str]:
    return [value_or(reading, "not read") for reading in readings]


def _rows(tool: str, runs: Sequence[ProbeRun], rounds: Sequence[Round]) -> list[_Row]:
    by_round = [
        as_measured.like_figures(
            m for run in r.probes if run.tool == tool for m in run.measurements
        )
        for r in rounds
    ]
    rows = []
    for label, like in as_measured.like_figures(m for r in runs for m in r.measurements).items():
        series = _values([worst(figures[label]) for figures in by_round if label in figures])
        details = [(as_measured.parts_of(each), as_measured.value_of(each)) for each in like]
        varies = len(series) > 1
        rows.append(
            _Row(
                label,
                as_measured.summary_of(like),
                details if len(like) > 1 else [],
                _spread(series, like[0].unit) if varies else "",
                _points(series) if varies else "",
            )
        )
    return rows


def _values(figures: Sequence[Measurement]) -> list[float]:
    return [each.value for each in figures if not isinstance(each.value, Missing)]


def _spread(series: Sequence[float], unit: Unit) -> str:
    return " to ".join(dict.fromkeys(figure(end(series), unit) for end in (min, max)))


def _points(series: Sequence[float]) -> str:
    """From zero, so that a steady figure looks steady."""
    top, step = max(series) or 1, _SPARK_WIDTH / (len(series) - 1)
    heights = (_SPARK_HEIGHT - 1 - (_SPARK_HEIGHT - 2) * value / top for value in series)
    return " ".join(f"{n * step:.1f},{height:.1f}" for n, height in enumerate(heights))
