"""nodevet pause and nodevet resume"""

import os
import time
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.agent import load_service
from nodevet.cli.live_options import DEFAULT_TIMEOUT_S, ConfigOption, RootOption, open_root
from nodevet.cli.times import parse_span
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.agent.service.pausing import Pause

_LET_GO_S = 10
_DbOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="The agent's database, if not the default.")
]


def pause(
    span: Annotated[
        str, typer.Option("--for", metavar="SPAN", help="Resume after this long: 90s, 30m, 2h.")
    ] = "30m",
    db: _DbOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Have the agent let go of the NVIDIA driver and raise no alerts, for maintenance.

    Returns once a GPU can be reset or the driver unloaded. Exits 1 if the driver will not let go.
    """
    until = time.time() + parse_span(span, "--for")
    switch = _pause_of(db, config, root)
    switch.begin(until)
    deadline = time.monotonic() + _LET_GO_S
    while not switch.driver_is_free():
        if time.monotonic() > deadline:
            console.tell(
                f"paused, but the agent still holds the driver after {_LET_GO_S} s", "error"
            )
            console.tell("a call may be stuck in the driver; if so, only a reboot frees it", "help")
            raise typer.Exit(1)
        time.sleep(0.02)
    ends = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(until))
    console.show(f"Paused until {ends}, or nodevet resume. The agent does not hold the driver.")


def resume(db: _DbOption = None, config: ConfigOption = None, root: RootOption = None) -> None:
    """End a pause."""
    switch = _pause_of(db, config, root)
    paused = switch.until() is not None
    switch.end()
    console.show("Resumed." if paused else "The agent was not paused.")


def _pause_of(db: str | None, config: str | None, root: str | None) -> "Pause":
    from nodevet.agent.service.pausing import Pause
    from nodevet.agent.store.paths import (
        default_database,
        existing_database,
        require_trusted_database,
    )

    tree = open_root(root, DEFAULT_TIMEOUT_S)
    path = db or load_service(config, tree).agent.db or existing_database(root)
    if path is None or not os.path.isfile(path):
        raise InputError(
            f"no agent has a database at {path or default_database(root)}",
            help="give the --db or --config that the agent was given",
        )
    require_trusted_database(path)
    return Pause(path)
