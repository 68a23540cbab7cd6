"""Gathers the commands."""

from typing import Annotated

import typer

from nodevet import __version__
from nodevet.cli import console
from nodevet.cli.baseline import baseline
from nodevet.cli.capture import capture
from nodevet.cli.check import check
from nodevet.cli.explain import explain
from nodevet.cli.place import place
from nodevet.cli.rules import rules
from nodevet.cli.topo import topo

app = typer.Typer(
    name="nodevet",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for command in (check, explain, rules, capture, topo):
    app.command()(command)
app.command(context_settings={"allow_interspersed_args": False})(place)
app.add_typer(baseline)


def _print_version(wanted: bool) -> None:
    if wanted:
        console.show(f"nodevet {__version__}")
        raise typer.Exit


@app.callback()
def nodevet(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Is this GPU server fit for the next job? Start with: nodevet check"""
