"""Gathers the commands."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from nodevet import __version__
from nodevet.cli import console

# Each command, in the order of the help, and the module of this package that defines it.
COMMANDS = {
    "check": "check",
    "explain": "explain",
    "rules": "rules",
    "capture": "capture",
    "topo": "topo",
    "baseline": "baseline",
    "place": "place",
    "probe": "probe",
    "watch": "watch",
    "agent": "agent",
    "pause": "pause",
    "resume": "pause",
    "incidents": "incidents",
    "ack": "ack",
    "history": "history",
    "why": "why",
    "drill": "drill",
    "service": "service",
    "top": "top",
    "slurm": "slurm",
    "fleet": "fleet",
}
_RUNS_ANOTHER_PROGRAM = ("place", "watch")  # Options after its first argument are that program's.


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """With only the command that the arguments name, if they name one: each costs start-up time."""
    app = typer.Typer(
        name="nodevet",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_nodevet)
    for name in [word for word in arguments[:1] if word in COMMANDS] or COMMANDS:
        command = getattr(import_module(f"nodevet.cli.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            settings = {"allow_interspersed_args": name not in _RUNS_ANOTHER_PROGRAM}
            summary = command.__doc__.partition("\n")[0]  # The default is cut to one line.
            app.command(name, context_settings=settings, short_help=summary)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        console.show(f"nodevet {__version__}")
        raise typer.Exit


def _nodevet(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Is this GPU server fit for the next job? Start with: nodevet check"""
