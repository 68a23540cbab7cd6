"""nodevet watch"""

from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    DatabaseOption,
    JsonOption,
    ProfileOption,
    RootOption,
    TimeoutOption,
)
from nodevet.cli.probing import ProbeOptions, Probing, VerboseOption
from nodevet.cli.reporting import StrictOption, render, select_rules


def watch(
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", show_default=False)
    ] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    strict: StrictOption = False,
    keep_status: Annotated[
        bool, typer.Option("--keep-status", help="Exit as the command did, whatever the verdict.")
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Run a command, and report what grew, throttled or flapped meanwhile.

    Exits as check does. A command that fails makes the verdict unknown, unless a fault was found.
    --timeout limits the readings before and after, never the command. With --json, the command's
    own output goes to stderr.
    """
    from nodevet.agent.probes.watched import require_runnable, under_command

    require_runnable(command or ())
    options = ProbeOptions(timeout=timeout, profile=profile, db=db, config=config, root=root)
    probing = Probing(options, context.obj.started)
    probing.session.reading_timeout_s = timeout
    rules = select_rules(probing.settings)
    with probing.session.stopping_on_signals():  # One Ctrl-C too many must not cost the report.
        snapshot = under_command(probing.session, command or (), keep_stdout=as_json)
        report = probing.judge(snapshot, rules)
        console.show(render(report, Format.JSON if as_json else Format.TEXT, verbose))
    code = (snapshot.load and snapshot.load.exit_code) or 0
    status = code if code >= 0 else 128 - code
    raise typer.Exit(status if keep_status else exit_code(report.verdict, Format.TEXT, strict))
