"""nodevet baseline"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import DEFAULT_TIMEOUT_S, ConfigOption, RootOption, TimeoutOption
from nodevet.cli.sources import EvidenceArgument, Source
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.model.snapshot import Snapshot
    from nodevet.rules.profile import KnownPart

baseline = typer.Typer(
    name="baseline",
    help="Record a known-good node, and compare a node with the record.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="The baseline, a TOML file.")]


def _one_node(source: Source) -> "Snapshot":
    snapshots = source.snapshots()
    if len(snapshots) > 1:
        raise InputError(f"the evidence is of {len(snapshots)} hosts, and a baseline is of one")
    return snapshots[0]


def _contents(parts: "Iterable[KnownPart]") -> list[tuple[str, Iterable[str]]]:
    return [(part.kind, part.facts) for part in parts]


@baseline.command()
def save(
    context: typer.Context,
    file: FileArgument,
    evidence: EvidenceArgument = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Save a node that fails, or over a file that is no baseline."),
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Record this node's parts, links and versions.

    Hold a like node to them with: nodevet check --profile FILE
    """
    from msgspec.structs import replace

    from nodevet.agent.baseline import refuse_other_files, write_baseline
    from nodevet.checks.engine import judge
    from nodevet.checks.phrases import counted
    from nodevet.cli.exits import Format, exit_code
    from nodevet.model.findings import Severity
    from nodevet.report.as_diff import write_contents
    from nodevet.report.as_text import group_alike, write_report
    from nodevet.report.page import name_range

    source = Source(evidence or (), root, False, timeout, context.obj.started)
    settings = source.settings(config)
    if settings.profile and settings.profile.parts:  # The new baseline replaces that one.
        settings = replace(settings, profile=None)
    if not force:
        refuse_other_files(file)
    snapshot = _one_node(source)
    report = judge(snapshot, settings)
    if (code := exit_code(report.verdict, Format.TEXT)) and not force:
        write_report(page := console.new_page(), report)
        console.show(page)
        console.tell("this node is not known to be good, so nothing was saved", "error")
        console.tell("mend it first, or use --force", "help")
        raise typer.Exit(code)
    parts = write_baseline(file, snapshot, settings)
    page = console.new_page()
    host = snapshot.hostname or "this node"
    page.unwrapped(f"saved {counted(len(parts), 'part')} of {host} in {file}")
    write_contents(page, _contents(parts))
    console.show(page)
    for group in group_alike(f for f in report.findings if f.severity is not Severity.INFO):
        devices = name_range(each.subject.device for each in group)
        console.tell(f"it was saved with this: {devices}: {group[0].summary}", "warning")


@baseline.command()
def diff(
    context: typer.Context,
    file: FileArgument,
    evidence: EvidenceArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, as check does.")] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Show how this node differs from a baseline.

    Exits 0 if it does not, 1 if it does, 2 on wrong usage, and 3 if it could not be compared.
    """
    from msgspec.structs import replace

    from nodevet.checks.baseline import RULES
    from nodevet.checks.engine import judge
    from nodevet.cli.exits import Format, exit_code
    from nodevet.report.as_diff import write_diff
    from nodevet.report.as_json import dump, report_document
    from nodevet.rules.profiles import read_profile
    from nodevet.rules.trusted_paths import require_trusted

    source = Source(evidence or (), root, False, timeout, context.obj.started)
    if not evidence:
        require_trusted(file, "the baseline")
    profile = read_profile(file)
    if not profile.parts:
        raise InputError(
            f"{file}: lists no parts", help="make one with: nodevet baseline save FILE"
        )
    settings = replace(source.settings(config), profile=profile)
    # gpu.lost and evidence.readable make the verdict unknown where a node cannot be read.
    report = judge(_one_node(source), settings, [*RULES, "gpu.lost", "evidence.readable"])
    write_diff(page := console.new_page(), report, file, _contents(profile.parts))
    console.show(dump(report_document(report)) if as_json else page)
    raise typer.Exit(exit_code(report.verdict, Format.TEXT, strict=True))
