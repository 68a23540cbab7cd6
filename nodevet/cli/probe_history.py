"""nodevet probe history"""

import time
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.incidents import DatabaseRootOption
from nodevet.cli.live_options import ConfigOption, DatabaseOption, JsonOption
from nodevet.cli.times import past_time


def history(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Leave out earlier runs, such as 30d.")
    ] = None,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: DatabaseRootOption = None,
) -> None:
    """Show what the probes have measured on this node, run by run."""
    from nodevet.agent.store.locate import locate_database
    from nodevet.agent.store.probe_runs import stored_runs
    from nodevet.report.as_json import SCHEMA, dump, probe_run_document
    from nodevet.report.as_probe_history import write_probe_history

    start = 0 if since is None else past_time(since, time.time(), "--since")
    runs = stored_runs(locate_database(db, config, root), start)
    if as_json:
        console.show(dump({"schema": SCHEMA, "probes": list(map(probe_run_document, runs))}))
    elif runs:
        write_probe_history(page := console.new_page(), runs)
        console.show(page)
    else:
        console.show("no probe has been recorded" + (f" since {since}" if since else ""))
