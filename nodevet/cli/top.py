"""nodevet top"""

import os
import time
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import DEFAULT_TIMEOUT_S, ConfigOption, RootOption, open_root
from nodevet.cli.sources import Source, settings_for
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.tui.feed import Feed

_SQLITE = b"SQLite format 3\0"


def top(
    evidence: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[EVIDENCE]",
            help="A capture, saved evidence or a copied database to show instead of this node.",
            show_default=False,
        ),
    ] = None,
    db: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The agent's database, if it is not in the usual place."),
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Show a living simulated node.")] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Show this node's health as a dashboard, and rewind to when it broke.

    It reads the agent's database, and polls by itself where no agent runs. ? lists the keys.
    """
    from nodevet.tui import launch

    if db is not None and (evidence or demo):
        raise InputError(f"give --db or {'EVIDENCE' if evidence else '--demo'}, not both")
    source = Source(evidence or (), root, demo, DEFAULT_TIMEOUT_S, time.monotonic())
    if evidence or demo or db is not None:
        source.settings(config)
    if db is not None and not os.path.exists(db):
        raise InputError(f"--db: {db} does not exist", help="nodevet agent creates it")
    launch.require_terminal()
    if evidence and len(evidence) == 1 and _is_database(evidence[0]):
        db = evidence[0]
    feed = (
        None
        if demo
        else _recorded(db)
        if db
        else _saved(source, config)
        if evidence
        else _live(source, config)
    )
    try:
        from nodevet.tui.app import Dashboard

        app = Dashboard(_demo if feed is None else lambda: feed, parse_time=_parse_time)
        launch.run(app)
    finally:
        if feed is not None:
            feed.close()
    if app.copied:
        console.show("\n\n".join(app.copied))


def _parse_time(text: str, now: float) -> float:
    from nodevet.cli.times import parse_time

    return parse_time(text, now, "go to")


def _demo() -> "Feed":
    from nodevet.tui.drills_feed import demo_feed

    return demo_feed()


def _is_database(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _is_recording(path: str) -> bool:
    """Refuses what is no database of ours. One that is locked is in use, and the screen says so."""
    from nodevet.tui.feeds.database import DatabaseFeed

    try:
        return DatabaseFeed(path).is_recording()
    except InputError as error:
        if "database is locked" in str(error):
            return True
        raise


def _recorded(path: str) -> "Feed":
    from nodevet.tui.feeds.database import DatabaseFeed

    _is_recording(path)
    return DatabaseFeed(path)


def _saved(source: Source, config: str | None) -> "Feed":
    from nodevet.checks.all_rules import heeded_rules
    from nodevet.checks.remembering import judge_with_history
    from nodevet.tui.feeds.saved import SavedFeed

    if "-" in source.evidence:
        raise InputError("standard input is the keyboard here", help="save the text to a file")
    settings, judged = source.settings(config), []
    for snapshot, history in source.with_history():
        own = settings_for(snapshot, settings, given=config is not None)
        rules = heeded_rules(own)
        judged.append((snapshot, judge_with_history(snapshot, own, rules, history), history))
    several = f"The worst of {len(judged)} hosts in this evidence; nodevet check shows them all."
    worst = max(judged, key=lambda each: each[1].verdict.rank)
    return SavedFeed(*worst, note=several if len(judged) > 1 else "")


def _live(source: Source, config: str | None) -> "Feed":
    from nodevet.agent.store.locate import locate_database
    from nodevet.cli.agent import load_service

    note = ""
    tree = open_root(source.root, source.timeout)
    if config is not None:
        source.settings(config)
    try:
        path = locate_database(None, config, source.root)
    except InputError:
        path = ""
    try:
        if path and os.path.exists(path):
            if _is_recording(path):
                return _recorded(path)
            note = f"The agent is not running. For its history: nodevet top --db {path}"
    except InputError as error:
        note = f"Without the agent's history: {error}"
    from nodevet.tui.feeds.polling import PollingFeed

    clear_after_s = load_service(config, tree).agent.clear_after_s
    return PollingFeed(tree, source.settings(config), clear_after_s, note)
