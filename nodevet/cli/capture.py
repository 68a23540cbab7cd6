"""nodevet capture"""

from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    RootOption,
    TimeoutOption,
    load_settings,
    open_root,
)


def capture(
    context: typer.Context,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The .tar.gz to write; - is standard output."
        ),
    ],
    anonymize: Annotated[
        bool,
        typer.Option(
            "--anonymize", help="Replace host and user names, serials, UUIDs and addresses."
        ),
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Save this node's readings in one file, for a vendor or a colleague.

    Prints a summary to paste into a ticket. `nodevet check FILE` gives the same findings anywhere.

    Exits 0 once the file is written, whatever the node's health.
    """
    from nodevet.agent.capture import target
    from nodevet.agent.capture.gather import gather
    from nodevet.agent.capture.pack import pack
    from nodevet.agent.capture.summary import summarise
    from nodevet.agent.saved.bundle import captured_settings
    from nodevet.checks.all_rules import checks_for
    from nodevet.checks.engine import judge
    from nodevet.rules.rule_docs import matching_rules

    tree = open_root(root, timeout)
    settings = load_settings(config, tree)
    target.require_writable(output)
    taken = gather(tree.root, settings, timeout, context.obj.started)
    for crash in taken.snapshot.crashes:
        console.tell(f"a reader crashed: {crash}")
    if anonymize:
        from nodevet.agent.capture.anonymize import anonymize as replace_identifiers

        taken = replace_identifiers(taken)
    known = checks_for(settings)
    rules = set(known) - matching_rules(settings.ignore.rules, known, "ignore.rules")
    report = judge(taken.snapshot, captured_settings(taken.snapshot), rules)
    summary = summarise(taken, report)
    bundle = pack(taken, report, summary)
    target.write_whole(output, bundle)
    if not target.is_stdout(output):
        console.show(summary.rstrip())
        console.tell(f"wrote {output} ({-(-len(bundle) // 1024):,} KiB)")
