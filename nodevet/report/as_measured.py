"""What the probes measured, for a person."""

from collections.abc import Iterable, Sequence
from statistics import median

from nodevet.model.probes import Measurement, ProbeRun, figure, in_words, worst
from nodevet.model.reading import Missing
from nodevet.report.page import Page


def write_measured(page: Page, runs: Sequence[ProbeRun], verbose: bool) -> None:
    for (host, tool), group in by_tool(runs).items():
        page.gap()
        page.line("", f"Measured by {tool}{f' on {host}' if host else ''}:", style="heading")
        figures = like_figures(each for run in group for each in run.measurements)
        width = max(map(len, figures), default=0)
        for label, like in figures.items():
            page.line(summary_of(like), f"  {label:{width}}  ")
            for each in like if verbose and len(like) > 1 else ():
                page.line(value_of(each), f"      {parts_of(each)}: ")
        for note in dict.fromkeys(note for run in group for note in run.notes):
            page.line(note, "  = ")
        for run in group if verbose else ():
            page.line(run.source, "  from ", "    ")


def by_tool(runs: Iterable[ProbeRun]) -> dict[tuple[str | None, str], list[ProbeRun]]:
    groups: dict[tuple[str | None, str], list[ProbeRun]] = {}
    for run in runs:
        if run.measurements or run.notes:
            groups.setdefault((run.host, run.tool), []).append(run)
    return groups


def like_figures(measurements: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    """By a label, which names only the settings that tell figures of one name apart."""
    named: dict[str, list[Measurement]] = {}
    for each in measurements:
        named.setdefault(each.name, []).append(each)
    groups: dict[str, list[Measurement]] = {}
    for name, group in named.items():
        keys = dict.fromkeys(key for each in group for key in each.setup)
        differing = [key for key in keys if len({each.setup.get(key) for each in group}) > 1]
        for each in group:
            setup = [f"{key} {each.setup[key]}" for key in differing if key in each.setup]
            groups.setdefault(in_words(", ".join([name, *setup])), []).append(each)
    return groups


def parts_of(each: Measurement) -> str:
    return " to ".join(filter(None, (each.device, each.peer)))


def value_of(each: Measurement) -> str:
    if isinstance(each.value, Missing):
        return f"not measured: {each.value.detail}"
    return figure(each.value, each.unit)


def summary_of(like: Sequence[Measurement]) -> str:
    values = [each.value for each in like if not isinstance(each.value, Missing)]
    last = worst(like)
    where = f" ({parts_of(last)})" if parts_of(last) and values else ""
    if len(like) == 1 or not values:
        return value_of(last) + (where if last.pci or last.peer else "")
    unread = f"; {len(like) - len(values)} not measured" if len(values) < len(like) else ""
    typical = figure(median(values), last.unit)
    return f"{typical} median of {len(values)}, worst {value_of(last)}{where}{unread}"
