"""nodevet incidents, and the options of every command that reads the agent's database."""

import time
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import ConfigOption, DatabaseOption, JsonOption
from nodevet.cli.times import past_time

DatabaseRootOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="Look for the config and the database under DIR.")
]


def incidents(
    since: Annotated[
        str, typer.Option(metavar="TIME", help="Leave out those that closed before this.")
    ] = "30d",
    only_open: Annotated[bool, typer.Option("--open", help="Leave out the closed ones.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the evidence and every process.")
    ] = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: DatabaseRootOption = None,
) -> None:
    """List the faults that the agent has seen, open and closed.

    Exits 0 whatever it lists: nodevet check gives the verdict.
    """
    from nodevet.agent.store.locate import locate_database
    from nodevet.agent.store.reader import open_reader
    from nodevet.report.as_history_times import local_time
    from nodevet.report.as_incidents import incidents_document, write_incidents
    from nodevet.report.as_json import dump

    now = time.time()
    start = past_time(since, now, "--since")
    with open_reader(locate_database(db, config, root)) as reader:
        found = [each for each in reader.incidents(start) if each.closed is None or not only_open]
        host, silent = reader.hostname(), reader.silent_since(now)
        labels = {each.series.device: each.label for each in reader.series()}
    if as_json:
        console.show(dump(incidents_document(found, host)))
        return
    still_open = sum(each.closed is None for each in found)
    summary = f"{still_open or 'no'} open incident{'s' * (still_open != 1)}"
    if not only_open:
        summary += f", {len(found) - still_open or 'none'} closed since {local_time(start)}"
    page = console.new_page()
    page.line(summary, f"{host}: " if host else "", style="heading")
    if silent is not None:
        stale = f"nothing has been recorded since {local_time(silent)}; is the agent running?"
        page.line(stale, "note: ")
    write_incidents(page, found, labels, now, verbose)
    console.show(page)
