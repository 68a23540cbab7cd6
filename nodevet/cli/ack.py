"""nodevet ack"""

import time
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.incidents import DatabaseRootOption
from nodevet.cli.live_options import ConfigOption, DatabaseOption, JsonOption


def ack(
    incident: Annotated[int, typer.Argument(metavar="ID", help="From nodevet incidents.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="What was done about it.")] = "",
    as_json: JsonOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: DatabaseRootOption = None,
) -> None:
    """Answer for an incident and close it, under your name.

    A logged fault no longer fails the node. A part that still reads badly does, and its incident
    opens again.
    """
    from nodevet.agent.store.acks import acknowledge
    from nodevet.agent.store.locate import locate_database
    from nodevet.report.as_incidents import incidents_document, write_incident
    from nodevet.report.as_json import dump

    now = time.time()
    database = locate_database(db, config, root, to_write=True)
    before, after = acknowledge(database, incident, note, now)
    if as_json:
        console.show(dump(incidents_document([after], after.finding.host)))
        return
    page = console.new_page()
    write_incident(page, after, {}, now, verbose=False)
    if before.closed is None:
        page.line("if the part still reads badly, the agent opens it again", "note: ")
    else:
        page.line("it had already closed", "note: ")
    console.show(page)
