"""nodevet fleet"""

import shutil
import sys
import time
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import JsonOption
from nodevet.model.errors import InputError
from nodevet.model.findings import Verdict

if TYPE_CHECKING:
    from nodevet.fleet.gather import Plan
    from nodevet.fleet.records import Entry
    from nodevet.fleet.summary import Summary

_COMMAND = "nodevet check --json"
_TIMEOUT_S = 60.0  # ssh has 10 s to connect, and the check 25 s to find that a driver is stuck.
_LONGEST_TIMEOUT_S = 86400
_FANOUT = 64
_FEWEST_ROWS, _ROWS_IN_A_PIPE = 23, 40
NodeSets = list[str] | None


class Worker(str, Enum):
    SSH = "ssh"
    RSH = "rsh"
    EXEC = "exec"


class SlurmList(str, Enum):
    NODELIST = "nodelist"
    EXCLUDE = "exclude"


def fleet(
    saved: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DIR]...",
            help="Folders or files of saved reports or captures; - is standard input.",
            show_default=False,
        ),
    ] = None,
    nodes: Annotated[
        NodeSets,
        typer.Option("--nodes", "-w", metavar="NODESET", help="Check these nodes now."),
    ] = None,
    skipped: Annotated[
        NodeSets, typer.Option("-x", metavar="NODESET", help="Leave these out of -w.")
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help=f"What to run on each node. By default {_COMMAND}."),
    ] = None,
    worker: Annotated[
        Worker | None,
        typer.Option(
            "--worker", "-R", help="By default ssh. exec runs here, with %h for the node."
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="S", help=f"Give up on a node after this. By default {_TIMEOUT_S:g}."),
    ] = None,
    fanout: Annotated[
        int | None,
        typer.Option(
            "--fanout", "-f", metavar="N", min=1, help=f"Nodes at a time. By default {_FANOUT}."
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", "-l", metavar="NAME", help="Log in as this user.")
    ] = None,
    ssh_options: Annotated[
        str | None, typer.Option(metavar="TEXT", help="More options for ssh.")
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep each node's report as DIR/NODE.json.")
    ] = None,
    expect: Annotated[
        NodeSets, typer.Option(metavar="NODESET", help="List any of these that has no report.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Count a node with an older report as unknown: 2h."),
    ] = None,
    keep_domain: Annotated[
        bool, typer.Option("--keep-domain", help="Do not shorten gpu01.example.org to gpu01.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Count a warning or an odd one out as a failure.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show everything, however long.")
    ] = False,
    as_json: JsonOption = False,
    html: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write one HTML page; - prints it instead."),
    ] = None,
    only_list: Annotated[
        SlurmList | None,
        typer.Option("--print", help="Print only the healthy nodes, or the rest, for sbatch."),
    ] = None,
) -> None:
    """Check many nodes, or read their saved reports, and name the odd ones out.

    Exits 1 if any node fails, else 3 if any is unknown, unreachable or unreadable, else 0.
    Drift alone exits 1 only with --strict.
    """
    from nodevet.cli import fleet_files
    from nodevet.cli.times import parse_time
    from nodevet.fleet.roll import Terms
    from nodevet.fleet.summary import summarise

    if bool(saved) == bool(nodes):
        raise InputError(
            "give DIR or -w, not both" if saved else "give a folder of reports, or nodes to check",
            help="such as: nodevet fleet reports/, or nodevet fleet -w 'gpu[001-512]'",
        )
    live = {"-x": skipped, "--command": command, "--worker": worker, "--timeout": timeout}
    live |= {"--fanout": fanout, "--user": user, "--ssh-options": ssh_options, "--save": save}
    if saved and (given := [name for name, value in live.items() if value is not None]):
        raise InputError(f"{given[0]} goes with -w, not with saved reports")
    outputs = {"--json": as_json, "--print": only_list, "--html -": html == "-"}
    if len(given := [name for name, value in outputs.items() if value]) > 1:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if html not in (None, "-"):
        fleet_files.require_page(str(html))
    earliest = None if since is None else parse_time(since, time.time(), "--since")
    expected = _names(expect, "--expect")
    if saved:
        from nodevet.fleet.saved import read_saved

        entries = list(read_saved(saved, fleet_files.judge_capture))
    else:
        from nodevet.fleet.gather import Plan

        left_out = set(_names(skipped, "-x"))
        plan = Plan(
            nodes=[name for name in _names(nodes, "-w") if name not in left_out],
            command=_COMMAND if command is None else command,
            worker=(worker or Worker.SSH).value,
            fanout=fanout or _FANOUT,
            timeout=_TIMEOUT_S if timeout is None else timeout,
            user=user,
            ssh_options=ssh_options,
        )
        entries = _gather(plan, save)
    summary = summarise(entries, Terms(time.time(), expected, earliest, keep_domain, strict))
    _show(summary, as_json, html, only_list, verbose)
    doubted = bool(summary.odd) or Verdict.WARN in summary.verdicts.values()
    raise typer.Exit(
        exit_code(Verdict.FAIL if strict and doubted else summary.verdict, Format.TEXT)
    )


def _names(patterns: NodeSets, option: str) -> list[str]:
    if not patterns:
        return []
    from nodevet.fleet.nodesets import nodes_of

    return nodes_of(patterns, option)


def _gather(plan: "Plan", save: str | None) -> list["Entry"]:
    from nodevet.cli.fleet_files import Progress, Saver
    from nodevet.fleet.gather import gather, require_workable
    from nodevet.fleet.names import fold_to

    if not 0 < plan.timeout <= _LONGEST_TIMEOUT_S:
        raise InputError(
            f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT_S}, not {plan.timeout:g}"
        )
    require_workable(plan)
    saver = Saver(save)
    entries = gather(plan, Progress(len(plan.nodes)), saver)
    if saver.unsaved:
        reason = next(iter(saver.unsaved.values()))
        console.tell(f"--save: cannot write {fold_to(saver.unsaved, 60)}: {reason}", "error")
    return entries


def _show(
    summary: "Summary", as_json: bool, html: str | None, only_list: SlurmList | None, verbose: bool
) -> None:
    if as_json:
        from nodevet.fleet.as_json import fleet_document
        from nodevet.report.as_json import dump

        console.show(dump(fleet_document(summary)))
    elif only_list:
        from nodevet.fleet.names import fold
        from nodevet.fleet.phrases import headline

        healthy = only_list is SlurmList.NODELIST
        console.tell(headline(summary))
        if healthy and not summary.nodelist:
            console.tell("no node is healthy, so the list is empty")
        console.show(fold(summary.nodelist if healthy else summary.exclude, for_slurm=True))
    elif html != "-":
        from nodevet.fleet.as_text import as_text

        columns, rows = 100, _ROWS_IN_A_PIPE
        if sys.stdout is not None and sys.stdout.isatty():
            columns, lines = shutil.get_terminal_size()
            rows = max(lines - 1, _FEWEST_ROWS)  # The prompt takes one.
        console.show(as_text(summary, console.new_page, columns, None if verbose else rows))
    if html is not None:
        from nodevet.cli.fleet_files import write_page
        from nodevet.fleet.as_html import as_html

        if html == "-":
            console.show(as_html(summary).encode("ascii", "xmlcharrefreplace").decode())
        else:
            write_page(html, as_html(summary))
