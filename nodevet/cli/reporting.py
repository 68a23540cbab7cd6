"""What the commands that give a verdict share: the choice of rules, and of a format."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.model.findings import Report
    from nodevet.rules.settings import Settings


StrictOption = Annotated[bool, typer.Option("--strict", help="Exit as for a failure on a warning.")]


def select_rules(
    settings: "Settings", only: Collection[str] = (), skip: Iterable[str] = ()
) -> set[str]:
    from nodevet.checks.all_rules import checks_for
    from nodevet.rules.rule_docs import matching_rules

    known = checks_for(settings)
    rules = matching_rules(only, known, "--only") if only else set(known)
    rules -= matching_rules([*skip, *settings.ignore.rules], known, "--skip")
    if not rules:
        raise InputError("every rule is left out, so there is nothing to check")
    return rules


def render(report: "Report", output: Format, verbose: bool, strict: bool = False) -> object:
    if output is Format.JSON:
        from nodevet.report.as_json import dump, report_document

        return dump(report_document(report))
    from nodevet.report import as_line, as_text

    if output is Format.TEXT:
        page = console.new_page()
        as_text.write_report(page, report, verbose)
        return page
    if output is Format.NAGIOS:
        return as_line.as_nagios(report, strict)
    return as_line.as_line(report) if output is Format.LINE else as_line.as_npd(report)
