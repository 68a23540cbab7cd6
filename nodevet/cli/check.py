"""nodevet check"""

import time
from functools import partial
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.completion import complete_rule
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.levels import (
    TIMEOUTS_S,
    DurationOption,
    HtmlOption,
    Level,
    LevelOption,
    StorageOption,
    make_plan,
    probe_node,
    write_acceptance,
)
from nodevet.cli.live_options import ConfigOption, DatabaseOption, ProfileOption, RootOption
from nodevet.cli.probing import ForceOption, ProbeOptions, Probing, ToolsOption
from nodevet.cli.reporting import StrictOption, render, select_rules
from nodevet.cli.sources import DemoOption, EvidenceArgument, Source, settings_for
from nodevet.model.errors import InputError
from nodevet.model.snapshot import Snapshot

RuleGlobs = list[str] | None


def check(
    context: typer.Context,
    evidence: EvidenceArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    output: Annotated[
        Format | None,
        typer.Option("--format", help="nagios and npd use those systems' own exit codes."),
    ] = None,
    strict: StrictOption = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show every finding and rule in full.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Give up after this many seconds: 25; 300 at the standard level; and 7200 for "
            "each round of a burn-in.",
        ),
    ] = None,
    only: Annotated[
        RuleGlobs,
        typer.Option(
            metavar="RULE-GLOB",
            help="Run only these rules, such as 'ib.*'.",
            autocompletion=complete_rule,
        ),
    ] = None,
    skip: Annotated[
        RuleGlobs,
        typer.Option(
            metavar="RULE-GLOB", help="Leave these rules out.", autocompletion=complete_rule
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Leave out older log lines: 2h, 03:12 or an ISO time."),
    ] = None,
    level: LevelOption = Level.QUICK,
    duration: DurationOption = None,
    storage: StorageOption = None,
    html: HtmlOption = None,
    force: ForceOption = False,
    tools: ToolsOption = None,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
    demo: DemoOption = False,
) -> None:
    """Say whether this node is fit for the next job and, if not, what is at fault.

    With EVIDENCE, judge that instead: kernel logs, nvidia-smi, ibstat, ibstatus, ibv_devinfo,
    lspci, hwloc or NCCL XML, ipmitool, a benchmark's output, a bug report, a capture, or a copy of
    /sys and /proc.

    Exits 0 on pass or warn, 1 on fail, 2 on wrong usage, and 3 if it could not judge.
    """
    if as_json and output not in (None, Format.JSON):
        raise InputError("--json and --format ask for different formats")
    output = Format.JSON if as_json else output or Format.TEXT
    earliest = None
    if since is not None:
        from nodevet.cli.times import parse_time

        earliest = parse_time(since, time.time(), "--since")
    timeout = TIMEOUTS_S[level] if timeout is None else timeout
    plan = make_plan(level, duration, storage or (), html)
    started = context.obj.started
    if level is not Level.QUICK:
        if evidence or demo:
            raise InputError(f"--level {level.value} loads the live node, not EVIDENCE or --demo")
        options = ProbeOptions(
            False, verbose, timeout, force, None, tools, profile, db, config, root
        )
        probing = Probing(options, started, earliest)
        rules = select_rules(probing.settings, only or (), skip or ())
        with probing.session.stopping_on_signals():
            rendered = partial(render, output=output, verbose=verbose, strict=strict)
            report = probe_node(plan, probing, rules, started, rendered)
        raise typer.Exit(probing.exit_code(report, output, strict))
    if storage or force or tools:
        raise InputError("--storage, --force and --tools go with --level standard or burn-in")
    source = Source(evidence or (), root, demo, timeout, started)
    settings = source.settings(config, profile)
    if only or skip:  # A misspelt rule is refused before anything is read.
        select_rules(settings, only or (), skip or ())
    nodes = source.with_history(earliest, db, config)
    from nodevet.checks.hosts import combine
    from nodevet.checks.remembering import judge_with_history

    reports = []
    for snapshot, history in nodes:
        own = settings_for(snapshot, settings, given=config is not None)
        rules = select_rules(own, only or (), skip or ())
        reports.append(judge_with_history(snapshot, own, rules, history, earliest))
    report = combine(reports)
    console.show(render(report, output, verbose, strict))
    write_acceptance(plan, nodes[0][0] if len(nodes) == 1 else Snapshot(), report, [])
    raise typer.Exit(exit_code(report.verdict, output, strict))
