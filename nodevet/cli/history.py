"""nodevet history"""

import shutil
import sys
import time
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.incidents import DatabaseRootOption
from nodevet.cli.live_options import ConfigOption, DatabaseOption, JsonOption
from nodevet.cli.times import past_time
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.agent.store.tracks import Listed
    from nodevet.report.as_history import Shown

_POINTS_IN_A_CHART, _POINTS_IN_A_FILE, _MOST_POINTS = 100_000, 250_000, 2_000_000
_MOST_LINES = 8
_DEFAULT_SPAN_S = 3600


class Step(str, Enum):
    SECOND = "1s"
    MINUTE = "1m"
    TEN_MINUTES = "10m"
    HOUR = "1h"


def history(
    metric: Annotated[
        str | None, typer.Argument(metavar="[METRIC]", help="Leave it out to list them.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h or 03:12. By default, an hour.")
    ] = None,
    until: Annotated[str, typer.Option(metavar="TIME", help="Where to stop.")] = "now",
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Such as 3, 'GPU 3', a UUID or mlx5_0. May be repeated."),
    ] = None,
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="A link's number, a counter or a sensor.")
    ] = None,
    step: Annotated[
        Step | None, typer.Option(help="The finest detail. By default it suits the range.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: DatabaseRootOption = None,
) -> None:
    """Chart a recorded metric, or print it as CSV or JSON. Counters are shown as rates."""
    from nodevet.agent.store.choosing import choose_metric, choose_series, worth_summing
    from nodevet.agent.store.locate import locate_database
    from nodevet.agent.store.reader import open_reader
    from nodevet.agent.store.tracks import STEPS_S, step_for
    from nodevet.model.metrics import METRICS, Metric
    from nodevet.report.as_history import Shown

    if as_csv and as_json:
        raise InputError("--csv and --json cannot be combined")
    now = time.time()
    end = past_time(until, now, "--until")
    start = end - _DEFAULT_SPAN_S if since is None else past_time(since, now, "--since")
    if start > end:
        raise InputError(f"--since {since} is later than --until {until}")
    with open_reader(locate_database(db, config, root)) as reader:
        listed = reader.series()
        if metric is None:
            _list_metrics(listed, as_json)
            return
        name = choose_metric(metric, listed)
        chosen = choose_series(name, listed, device or [], part)
        length_s = end - max(start, (reader.recorded() or (now, now))[0])
        budget = _POINTS_IN_A_FILE if as_csv or as_json else _POINTS_IN_A_CHART
        step_s = (
            STEPS_S[list(Step).index(step)] if step else step_for(length_s, len(chosen), budget)
        )
        if step_s < step_for(min(length_s, 86400 * step_s), len(chosen), _MOST_POINTS):
            raise InputError(
                f"that would be over {_MOST_POINTS:,} points",
                help="narrow it with --since, --device or --part, or take a coarser --step",
            )
        by_device = len(chosen) > _MOST_LINES and any(each.series.part for each in chosen)
        source = reader.tracks(start, end, step_s)
        if chosen and chosen[0].kind == "counter" and not (as_csv or as_json):
            chosen = worth_summing(chosen, source)
        tracks = map(source.read, chosen)
        filled = [track for track in tracks if track.samples or track.stretches]
        marks = reader.marks(start, end, now)
    kind, unit, meaning, _ = METRICS.get(name, Metric("gauge", "", ""))
    shown = Shown(name, kind == "counter", unit, meaning, start, end, filled, marks, by_device)
    _show(shown, as_csv, as_json)


def _show(shown: "Shown", as_csv: bool, as_json: bool) -> None:
    from nodevet.report.as_history import history_csv, history_document
    from nodevet.report.as_history_times import local_range

    if as_json:
        import json

        # Without indenting, which is ten times slower and doubles a day of points.
        console.show(json.dumps(history_document(shown)).replace("\x7f", "\\u007f"))
    elif as_csv:
        console.show(history_csv(shown))
    elif not shown.tracks:
        console.show(f"{shown.metric}: not recorded from {local_range(shown.since, shown.until)}")
    else:
        from nodevet.report.as_history_chart import write_chart

        width = min(shutil.get_terminal_size().columns, 120) if sys.stdout.isatty() else 100
        unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        write_chart(page := console.new_page(), shown, max(width, 40), unicode)
        console.show(page)


def _list_metrics(listed: "list[Listed]", as_json: bool) -> None:
    from nodevet.model.metrics import METRICS
    from nodevet.report.as_json import SCHEMA, dump

    recorded = {each.series.metric for each in listed}
    known = {name: metric for name, metric in METRICS.items() if name in recorded}
    if as_json:
        rows = [
            {"name": n, "kind": m.kind, "unit": m.unit, "meaning": m.meaning}
            for n, m in known.items()
        ]
        console.show(dump({"schema": SCHEMA, "metrics": rows}))
        return
    page = console.new_page()
    for name, metric in known.items():
        page.line(metric.meaning + (f" ({metric.unit})" if metric.unit else ""), f"{name:<34}")
    console.show(page if known else "no metric has been recorded yet")
