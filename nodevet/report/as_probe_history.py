"""Each probe's figures from run to run, so that a decline shows."""

from collections.abc import Sequence
from statistics import median

from nodevet.model.probes import Measurement, ProbeRun, figure, worst
from nodevet.model.reading import Missing
from nodevet.report.as_history_times import local_time
from nodevet.report.as_measured import by_tool, like_figures, parts_of
from nodevet.report.page import Page

_MOST_RUNS = 8
_STAMP = "%Y-%m-%d %H:%M"


def write_probe_history(page: Page, runs: Sequence[ProbeRun]) -> None:
    for (_, tool), group in by_tool(runs).items():
        times = {id(each): run.time or 0 for run in group for each in run.measurements}
        page.gap()
        page.line("", f"{tool}:", style="heading")
        for label, like in like_figures(m for run in group for m in run.measurements).items():
            series: dict[str, dict[float, list[Measurement]]] = {}
            for each in (each for each in like if not isinstance(each.value, Missing)):
                # GPUs and ports are probed together, and the worst stands for all. Folders are not.
                name = label if each.pci else ", ".join(filter(None, (label, each.device)))
                series.setdefault(name, {}).setdefault(times[id(each)], []).append(each)
            for name, by_time in series.items():
                _write_series(page, name, {time: worst(all_) for time, all_ in by_time.items()})


def _write_series(page: Page, label: str, figures: dict[float, Measurement]) -> None:
    values = [each.value for each in figures.values() if not isinstance(each.value, Missing)]
    usual, rows = median(values), list(zip(figures.items(), values, strict=True))
    unit = next(iter(figures.values())).unit
    several = f": median {figure(usual, unit)} over {len(rows)} runs" if len(rows) > 1 else ""
    page.line(label + several, "  ")
    for (time, each), value in rows[-_MOST_RUNS:]:
        change = f"{value / usual - 1:+6.0%}" if usual and several else ""
        where = f"  worst: {parts_of(each)}" if each.pci else ""
        page.unwrapped(
            f"{local_time(time, _STAMP)}  {figure(value, unit):>10}{change}{where}", "    "
        )
