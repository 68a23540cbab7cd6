"""nodevet capture"""

from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    DatabaseOption,
    RootOption,
    TimeoutOption,
    load_settings,
    open_root,
)
from nodevet.cli.sources import database_of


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
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Save this node's readings and recent history in one file, for a vendor or a colleague.

    Prints a summary to paste into a ticket. `nodevet check FILE` gives the same findings anywhere.

    Exits 0 once the file is written, whatever the node's health.
    """
    from nodevet.agent.capture import target
    from nodevet.agent.capture.gather import gather
    from nodevet.agent.capture.pack import pack
    from nodevet.agent.capture.summary import summarise
    from nodevet.agent.saved.bundle import captured_settings
    from nodevet.checks.all_rules import checks_for
    from nodevet.checks.remembering import judge_with_history
    from nodevet.rules.rule_docs import matching_rules

    tree = open_root(root, timeout)
    settings = load_settings(config, tree)
    target.require_writable(output)
    taken = gather(tree.root, database_of(tree, db, config), settings, timeout, context.obj.started)
    for crash in taken.snapshot.crashes:
        console.tell(f"a reader crashed: {crash}")
    if taken.unread_past:
        console.tell(f"going on without the agent's history: {taken.unread_past}")
    if anonymize:
        from nodevet.agent.capture.anonymize import anonymize as replace_identifiers

        taken = replace_identifiers(taken)
    known = checks_for(settings)
    rules = set(known) - matching_rules(settings.ignore.rules, known, "ignore.rules")
    history = taken.past.history() if taken.past else None
    report = judge_with_history(taken.snapshot, captured_settings(taken.snapshot), rules, history)
    summary = summarise(taken, report)
    bundle = pack(taken, report, summary)
    target.write_whole(output, bundle)
    if not target.is_stdout(output):
        console.show(summary.rstrip())
        console.tell(f"wrote {output} ({-(-len(bundle) // 1024):,} KiB)")
