"""nodevet place"""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    JsonOption,
    RootOption,
    TimeoutOption,
    open_root,
)
from nodevet.cli.sources import Source
from nodevet.model.errors import InputError
from nodevet.model.findings import Verdict

if TYPE_CHECKING:
    from nodevet.topology.placement import Plan


def place(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="What to run.", show_default=False),
    ] = None,
    gpus: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="These GPUs: indexes, ranges, UUIDs or PCI addresses."),
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The N best-connected healthy GPUs.")
    ] = None,
    local_rank: Annotated[
        str | None,
        typer.Option(metavar="R", help="That rank's GPU; auto asks torchrun, srun or mpirun."),
    ] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Show a rank its own GPU alone, as device 0.")
    ] = False,
    gres: Annotated[bool, typer.Option("--gres", help="Write Slurm gres.conf lines.")] = False,
    check_gres: Annotated[
        str | None, typer.Option(metavar="FILE", help="Check a gres.conf against the hardware.")
    ] = None,
    node_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Slurm's name for this node, if not its host name."),
    ] = None,
    numa_as_socket: Annotated[
        bool, typer.Option("--numa-as-socket", help="Slurm counts each NUMA node as a socket.")
    ] = False,
    as_json: JsonOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Run a command on the CPUs, memory and NICs nearest to its GPUs.

    Without a command, print the plan as shell. For example:

    \b
      nodevet place --gpus 4,5 -- python train.py
      nodevet place --count 2 --json
      srun nodevet place --local-rank auto -- python train.py
      nodevet place --check-gres /etc/slurm/gres.conf

    Exits as the command does. Before that: 1 if GPUs or the gres.conf fail the checks, 2 on wrong
    usage, 3 if the GPUs could not be read, and 126 or 127 if the command cannot be run.
    """
    from nodevet.topology.placement import UnfitError

    modes = {"--gpus": gpus, "--count": count, "--local-rank": local_rank}
    modes |= {"--gres": gres or None, "--check-gres": check_gres}
    mode = _one_of(name for name, value in modes.items() if value is not None)
    for_slurm = gres or check_gres is not None
    misuses = {
        "--isolate needs --local-rank": isolate and local_rank is None,
        "--node-name needs --gres or --check-gres": node_name is not None and not for_slurm,
        "--numa-as-socket needs --gres or --check-gres": numa_as_socket and not for_slurm,
        f"{mode} runs no command": command and for_slurm,
        "give --json or a command, not both": command and as_json,
    }
    if misuse := next((message for message, found in misuses.items() if found), None):
        raise InputError(misuse)
    source = Source((), root, False, timeout, context.obj.started)
    try:
        if for_slurm:
            _serve_slurm(source, config, check_gres, node_name, numa_as_socket, as_json)
            return
        plan = _plan(source, config, gpus, count, local_rank, isolate, bool(command))
    except UnfitError as error:
        console.tell(str(error), "error")
        _tell(error.reasons, "note")
        verdict = Verdict.UNKNOWN if error.unread else Verdict.FAIL
        raise typer.Exit(exit_code(verdict, Format.TEXT)) from None
    _tell(plan.notes)
    if command:
        _run(plan, command)
    from nodevet.report.as_json import dump
    from nodevet.report.placement import plan_as_shell, plan_document

    console.show(dump(plan_document(plan)) if as_json else plan_as_shell(plan))


def _one_of(options: Iterable[str]) -> str:
    given = list(options)
    if len(given) > 1:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if not given:
        raise InputError(
            "say which GPUs to use, with --gpus, --count or --local-rank",
            help="for Slurm's gres.conf, use --gres or --check-gres",
        )
    return given[0]


def _tell(notes: Iterable[str], label: str = "nodevet") -> None:
    for note in notes:
        console.tell(note, label)


def _plan(
    source: Source,
    config: str | None,
    gpus: str | None,
    count: int | None,
    local_rank: str | None,
    isolate: bool,
    to_run: bool,
) -> "Plan":
    from nodevet.agent.placing.cpuset import own_cpuset, stated_cpuset
    from nodevet.agent.placing.launch import leaving_no_children
    from nodevet.checks.all_rules import heeded_rules
    from nodevet.checks.engine import judge
    from nodevet.topology.placement import Planner
    from nodevet.topology.placement_gpus import read_rank

    rank = None if local_rank is None else read_rank(local_rank, os.environ)
    settings = source.settings(config)
    rules = heeded_rules(settings)
    with leaving_no_children() if to_run else nullcontext():
        [snapshot] = source.snapshots()
    tree = open_root(source.root, source.timeout)
    # A command runs here, wherever the readings came from.
    cpuset = own_cpuset() if to_run or tree.is_this_machine else stated_cpuset(tree)
    planner = Planner(snapshot, judge(snapshot, settings, rules), cpuset, os.environ)
    if rank is not None:
        return planner.for_rank(rank, isolate)
    return planner.for_named(gpus or "") if count is None else planner.for_count(count)


def _run(plan: "Plan", command: Sequence[str]) -> NoReturn:
    from nodevet.agent.placing.launch import LaunchError, become, bind

    _tell(bind(plan.binding))
    try:
        become(command, plan.variables)
    except LaunchError as error:
        console.tell(str(error), "error")
        raise typer.Exit(error.exit_code) from None


def _serve_slurm(
    source: Source,
    config: str | None,
    path: str | None,
    node_name: str | None,
    numa_as_socket: bool,
    as_json: bool,
) -> None:
    from nodevet.agent.placing.cores import read_cores
    from nodevet.agent.placing.gres_file import read_gres_file
    from nodevet.report import placement_gres as shown
    from nodevet.report.as_json import dump
    from nodevet.topology.gres import describe_node
    from nodevet.topology.gres_check import check_gres
    from nodevet.topology.gres_conf import parse_gres_conf

    source.settings(config)
    lines = None if path is None else parse_gres_conf(read_gres_file(path))
    [snapshot] = source._replace(started=time.monotonic()).snapshots()  # A pipe may have been slow.
    name = (snapshot.hostname or "").partition(".")[0] if node_name is None else node_name
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,255}", name):
        raise InputError(
            f"{name!r} cannot be a Slurm node's name", help="give it: --node-name NAME"
        )
    cores = read_cores(open_root(source.root, source.timeout))
    node = describe_node(snapshot, cores, numa_as_socket)
    _tell(node.notes)
    if lines is None:
        document = shown.gres_document(node, name)
        console.show(dump(document) if as_json else "\n".join(document["lines"]))
        return
    problems, page = check_gres(lines, node, name), console.new_page()
    shown.write_problems(page, problems, node, name, str(path))
    console.show(dump(shown.problems_document(problems, node, name)) if as_json else page)
    raise typer.Exit(exit_code(shown.gres_verdict(problems), Format.TEXT))
