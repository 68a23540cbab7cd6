"""nodevet slurm"""

import os
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.agent.slurm.scripts import MARK, TAKE_OUT_OF_SERVICE, scripts
from nodevet.agent.store.paths import require_trusted_database
from nodevet.cli import console
from nodevet.cli.agent import load_service
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    DatabaseOption,
    RootOption,
    load_settings,
    open_root,
)
from nodevet.cli.reporting import select_rules
from nodevet.cli.sources import Source, find_database
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import forget_sudo_user, require_trusted

if TYPE_CHECKING:
    from nodevet.agent.collectors.tree import DirectoryTree
    from nodevet.agent.slurm.hooks import Hooks

_CHECK_SHARE = 0.7  # Of a hook's timeout. The rest is for scontrol and the job's owner.
_SCRIPTS = "the scripts' folder"
_NodeOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Slurm's name for this node. By default SLURMD_NODENAME, or the short host name.",
    ),
]
_LogOnlyOption = Annotated[
    bool, typer.Option("--log-only", help="Say what would be done, and do nothing.")
]

slurm = typer.Typer(
    name="slurm", help="Drain a failing node, from Slurm or NHC.", no_args_is_help=True
)


@slurm.command()
def healthcheck(
    context: typer.Context,
    log_only: _LogOnlyOption = False,
    node: _NodeOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Drain this node if it fails, or resume it."""
    _hooks(context, log_only, node, db, config, root).healthcheck()


@slurm.command()
def prolog(
    context: typer.Context,
    log_only: _LogOnlyOption = False,
    node: _NodeOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Keep a job off this node if it fails.

    Exits 10 if the job must not start, which the prolog script turns into Slurm's 1.
    """
    if _hooks(context, log_only, node, db, config, root).prolog(_job()):
        raise typer.Exit(TAKE_OUT_OF_SERVICE)


@slurm.command()
def epilog(
    context: typer.Context,
    log_only: _LogOnlyOption = False,
    node: _NodeOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Drain this node if it fails, and tell the job's owner.

    Exits 10 if the node fails and scontrol could not drain it.
    """
    if _hooks(context, log_only, node, db, config, root).epilog(_job(), os.environ):
        raise typer.Exit(TAKE_OUT_OF_SERVICE)


@slurm.command()
def nhc(
    context: typer.Context,
    log_only: _LogOnlyOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Check this node for NHC. It never runs scontrol.

    Prints one line and exits 10 from a failure until the node has stayed healthy.
    """
    if line := _hooks(context, log_only, None, db, config, root).nhc():
        console.show(line)
        raise typer.Exit(TAKE_OUT_OF_SERVICE)


@slurm.command()
def install(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Such as /etc/slurm/nodevet.")],
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Write the scripts for this installation into DIR.

    The .deb and the .rpm have them already, under /usr/share/nodevet.
    """
    from pathlib import Path

    from nodevet.agent.slurm.scontrol import SLURM_USER
    from nodevet.agent.tell.files import replace_file

    forget_sudo_user()
    tree = _trusted_root(root)
    load_settings(config, tree)
    _trusted_database(tree, None, config)
    require_trusted(folder, _SCRIPTS, also=SLURM_USER, may_be_new=True)
    given = {"--config": config, "--root": root}
    options = [w for name, path in given.items() if path for w in (name, os.path.abspath(path))]
    own = os.path.join(os.path.dirname(sys.executable), "nodevet")
    program = [own] if os.access(own, os.X_OK) else [sys.executable, "-m", "nodevet"]
    target = Path(os.path.abspath(folder))
    files = {target / name: text for name, text in scripts(program, options).items()}
    try:
        for path in files:
            if os.path.lexists(path) and MARK not in path.read_text(errors="replace"):
                advice = "name a folder for nodevet alone, such as /etc/slurm/nodevet"
                raise InputError(f"{path} exists, and is not nodevet's", help=advice)
        target.mkdir(0o755, parents=True, exist_ok=True)
        require_trusted(str(target), _SCRIPTS, also=SLURM_USER)  # Another may have made it first.
        for path, text in files.items():
            replace_file(path, os.fsencode(text), 0o644 if path.suffix else 0o755)
    except OSError as error:
        raise InputError(f"cannot write the scripts in {target}: {error.strerror}") from None
    console.show(f"Wrote {', '.join(path.name for path in files)} in {target}. In slurm.conf:")
    console.show(f"  HealthCheckProgram={target}/healthcheck\n  HealthCheckInterval=300")
    console.show(f"  Prolog={target}/prolog\n  Epilog={target}/epilog")
    console.show("  SchedulerParameters=nohold_on_prolog_fail  # Add it to any list that you have.")
    if os.stat(__file__).st_uid != 0:
        console.tell("the scripts run as root, from files that another user can change", "warning")


def _trusted_root(root: str | None) -> "DirectoryTree":
    tree = open_root(root, DEFAULT_TIMEOUT_S)
    if root is not None:
        require_trusted(root, "--root")
    return tree


def _trusted_database(tree: "DirectoryTree", db: str | None, config: str | None) -> str | None:
    """Going on without it would lose a pause or an ack, and so drain a node that is fit."""
    if (database := find_database(tree, db, config)) is not None:
        require_trusted_database(database)
    return database


def _job() -> str | None:
    job = os.environ.get("SLURM_JOB_ID", "")
    return job if re.fullmatch("[0-9A-Za-z_]{1,32}", job) else None


def _node_name(given: str | None) -> str:
    name = given or os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    # To scontrol, a range, a list or ALL means other nodes too.
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or name.upper() == "ALL":
        raise InputError(f"{name!r} is not the name of one node", help="give it with --node")
    return name


def _hooks(
    context: typer.Context,
    log_only: bool,
    node: str | None,
    db: str | None,
    config: str | None,
    root: str | None,
) -> "Hooks":
    """Checks the node, within the time that this command's caller allows."""
    from msgspec.structs import replace

    from nodevet.agent.service.pausing import Pause

    caller, name, started = context.info_name, _node_name(node), context.obj.started
    tree = _trusted_root(root)
    settings = load_settings(config, tree)
    own = load_service(config, tree).slurm
    own = replace(own, log_only=own.log_only or log_only)
    timeout_s = getattr(own, f"{caller}_timeout_s")
    database = _trusted_database(tree, db, config)
    # A pause frees the driver for maintenance. A job is about to take it anyway, or just had it.
    may_pause = caller not in ("prolog", "epilog")
    paused = may_pause and database is not None and Pause(database).until() is not None
    source = Source((), root, False, timeout_s * _CHECK_SHARE, started)
    readings = [] if paused else source.with_history(None, db, config)

    from nodevet.agent.slurm.hooks import Hooks
    from nodevet.agent.slurm.log import Log
    from nodevet.agent.slurm.look import take_look
    from nodevet.agent.slurm.memory import STATE_DIR, Memory
    from nodevet.agent.slurm.outages import with_lasting_outages
    from nodevet.agent.slurm.scontrol import Scontrol

    log = Log(tree.path("dev/log"), f"{caller}, job {_job()}" if _job() else str(caller))
    memory = Memory(own.state_dir or tree.path(STATE_DIR), log)
    look = None
    if readings:
        snapshot, history = readings[0]
        snapshot = with_lasting_outages(snapshot, history, memory, log)
        look = take_look(snapshot, history, settings, select_rules(settings), own.min_hang_s)
    return Hooks(look, Scontrol(name, own, started + timeout_s), memory, log)
