"""The options that every probe takes, and the run from the first reading to the exit code."""

import os
from typing import TYPE_CHECKING, Annotated, NamedTuple, NoReturn

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import open_root
from nodevet.cli.sources import Source
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.agent.probes.bench import Probe

PROBE_TIMEOUT_S = 300.0

ProbeTimeoutOption = Annotated[
    float, typer.Option(metavar="S", help="Stop after this many seconds, and report what is done.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Load GPUs that are in use, too.")]
GpusOption = Annotated[
    str | None, typer.Option(metavar="LIST", help="Only these GPUs, such as 0,2-3.")
]
ToolsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="DIR", help="Look for the vendors' tools here, before PATH."),
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show every figure, finding and rule in full.")
]


class ProbeOptions(NamedTuple):
    as_json: bool = False
    verbose: bool = False
    timeout: float = PROBE_TIMEOUT_S
    force: bool = False
    gpus: str | None = None
    tools: list[str] | None = None
    profile: str | None = None
    db: str | None = None
    config: str | None = None
    root: str | None = None


def run_probe(context: typer.Context, name: str, probe: "Probe", options: ProbeOptions) -> NoReturn:
    """`name` is the probe's, as in ProbeRun.probe."""
    from msgspec.structs import replace

    from nodevet.agent.probes.bench import Bench
    from nodevet.checks.engine import judge
    from nodevet.model.reading import Missing
    from nodevet.report.as_json import dump, report_document
    from nodevet.report.as_text import write_report

    for folder in options.tools or ():
        if not os.path.isdir(folder):
            raise InputError(f"--tools: {folder} is not a directory")
    started = context.obj.started
    source = Source((), options.root, False, min(options.timeout, 25), started)
    settings = source.settings(options.config, options.profile)
    [snapshot] = source.snapshots()
    gpus = snapshot.gpus
    if not isinstance(gpus, Missing):
        gpus = tuple(gpu for gpu in gpus if gpu.trouble is None)
    tree = open_root(options.root, options.timeout)
    deadline = started + options.timeout
    bench = Bench(tree, snapshot, settings, gpus, deadline, console.tell, options.tools or ())
    runs = tuple(replace(run, essential=True) for run in probe(bench))
    from nodevet.checks.all_rules import CHECKS

    rules = [r for r in CHECKS if name != "storage" or r.startswith(("probe.", "storage."))]
    report = judge(replace(snapshot, probes=runs), settings, rules)
    page = console.new_page()
    write_report(page, report, options.verbose)
    console.show(dump(report_document(report)) if options.as_json else page)
    raise typer.Exit(exit_code(report.verdict, Format.TEXT))
