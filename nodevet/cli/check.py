"""nodevet check"""

import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.completion import complete_rule
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    DatabaseOption,
    ProfileOption,
    RootOption,
    TimeoutOption,
)
from nodevet.cli.sources import DemoOption, EvidenceArgument, Source, settings_for
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.model.findings import Report
    from nodevet.rules.settings import Settings

RuleGlobs = list[str] | None


def check(
    context: typer.Context,
    evidence: EvidenceArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    output: Annotated[
        Format | None,
        typer.Option("--format", help="nagios and npd use those systems' own exit codes."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit as for a failure on a warning.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show every finding and rule in full.")
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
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
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
    demo: DemoOption = False,
) -> None:
    """Say whether this node is fit for the next job and, if not, what is at fault.

    With EVIDENCE, judge that instead: kernel logs, nvidia-smi, ibstat, ibstatus, ibv_devinfo,
    lspci, hwloc or NCCL XML, ipmitool, a bug report, a capture, or a copy of /sys and /proc.

    Exits 0 on pass or warn, 1 on fail, 2 on wrong usage, and 3 if it could not judge.
    """
    if as_json and output not in (None, Format.JSON):
        raise InputError("--json and --format ask for different formats")
    output = Format.JSON if as_json else output or Format.TEXT
    earliest = None
    if since is not None:
        from nodevet.cli.times import parse_time

        earliest = parse_time(since, time.time(), "--since")
    source = Source(evidence or (), root, demo, timeout, context.obj.started)
    settings = source.settings(config, profile)
    if only or skip:  # A misspelt rule is refused before anything is read.
        _select_rules(settings, only or (), skip or ())
    nodes = source.with_history(earliest, db, config)
    from nodevet.checks.hosts import combine
    from nodevet.checks.remembering import judge_with_history

    reports = []
    for snapshot, history in nodes:
        own = settings_for(snapshot, settings, given=config is not None)
        rules = _select_rules(own, only or (), skip or ())
        reports.append(judge_with_history(snapshot, own, rules, history, earliest))
    report = combine(reports)
    console.show(_render(report, output, verbose))
    raise typer.Exit(exit_code(report.verdict, output, strict))


def _select_rules(settings: "Settings", only: Collection[str], skip: Iterable[str]) -> set[str]:
    from nodevet.checks.all_rules import checks_for
    from nodevet.rules.rule_docs import matching_rules

    known = checks_for(settings)
    rules = matching_rules(only, known, "--only") if only else set(known)
    rules -= matching_rules([*skip, *settings.ignore.rules], known, "--skip")
    if not rules:
        raise InputError("every rule is left out, so there is nothing to check")
    return rules


def _render(report: "Report", output: Format, verbose: bool) -> object:
    if output is Format.JSON:
        from nodevet.report.as_json import dump, report_document

        return dump(report_document(report))
    from nodevet.report import as_line, as_text

    if output is Format.TEXT:
        page = console.new_page()
        as_text.write_report(page, report, verbose)
        return page
    writers = {Format.LINE: as_line.as_line, Format.NAGIOS: as_line.as_nagios}
    return writers.get(output, as_line.as_npd)(report)
