"""nodevet capture"""

import sys
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    DatabaseOption,
    ProfileOption,
    RootOption,
    TimeoutOption,
    open_root,
)
from nodevet.cli.sources import Source, database_of
from nodevet.model.errors import InputError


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
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Save this node's readings and recent history in one file, for a vendor or a colleague.

    Prints a summary to paste into a ticket. `nodevet check FILE` gives the same findings anywhere.

    Exits 0 once the file is written, whatever the node's health.
    """
    from nodevet.agent import output_file
    from nodevet.agent.capture.gather import gather
    from nodevet.agent.capture.pack import pack
    from nodevet.agent.capture.summary import summarise
    from nodevet.agent.saved.bundle import captured_settings
    from nodevet.checks.all_rules import heeded_rules
    from nodevet.checks.remembering import judge_with_history

    tree = open_root(root, timeout)
    settings = Source((), root, False, timeout, context.obj.started).settings(config, profile)
    if output_file.is_stdout(output) and (sys.stdout is None or sys.stdout.isatty()):
        raise InputError("a capture is not text", help="name a file with -o, or use a pipe")
    output_file.require_writable(output, "-o", "node.tar.gz")
    taken = gather(tree.root, database_of(tree, db, config), settings, timeout, context.obj.started)
    for crash in taken.snapshot.crashes:
        console.tell(f"a reader crashed: {crash}")
    if taken.unread_past:
        console.tell(f"going on without the agent's history: {taken.unread_past}")
    if anonymize:
        from nodevet.agent.capture.anonymize import anonymize as replace_identifiers

        taken = replace_identifiers(taken)
    rules = heeded_rules(settings)
    history = taken.past.history() if taken.past else None
    report = judge_with_history(taken.snapshot, captured_settings(taken.snapshot), rules, history)
    summary = summarise(taken, report)
    bundle = pack(taken, report, summary)
    output_file.write_whole(output, bundle, "-o", private=True)  # It holds what only root may read.
    if not output_file.is_stdout(output):
        console.show(summary.rstrip())
        console.tell(f"wrote {output} ({-(-len(bundle) // 1024):,} KiB)")
