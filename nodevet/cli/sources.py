"""Gets snapshots from where the command line points: this node, saved evidence or the demo."""

import os
import time
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from nodevet.agent.store.paths import (
    config_path,
    default_database,
    existing_database,
    require_trusted_database,
)
from nodevet.cli import console
from nodevet.cli.live_options import is_anothers_copy, load_settings, open_root
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import UntrustedPathError

if TYPE_CHECKING:
    from nodevet.agent.collectors.tree import DirectoryTree
    from nodevet.model.history import History
    from nodevet.model.snapshot import Snapshot
    from nodevet.rules.settings import Settings

EvidenceArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[EVIDENCE]...",
        help="Saved files, folders or archives to judge instead of this node; - is standard input.",
        show_default=False,
    ),
]
DemoOption = Annotated[bool, typer.Option("--demo", help="Use a simulated node with a fault.")]


def _load_checks() -> None:
    import_module("nodevet.checks.engine")


class Source(NamedTuple):
    evidence: Sequence[str]
    root: str | None
    demo: bool
    timeout: float
    started: float

    def settings(self, config: str | None, profile: str | None = None) -> "Settings":
        """Also refuses options that contradict each other, before anything is read."""
        chosen = {"EVIDENCE": self.evidence, "--root": self.root is not None, "--demo": self.demo}
        if len(given := [name for name, value in chosen.items() if value]) > 1:
            raise InputError(f"give {given[0]} or {given[1]}, not both")
        tree = open_root(self.root, self.timeout)
        live = not (self.demo or self.evidence)
        settings = load_settings(config, tree if live else None)
        if profile is None:
            return settings
        from msgspec.structs import replace

        from nodevet.rules.profiles import load_profile

        return replace(settings, profile=load_profile(profile, "--profile", guarded=live))

    def snapshots(self, since: float | None = None) -> list["Snapshot"]:
        """One for each host."""
        if self.evidence:
            from nodevet.agent.saved.inputs import read_inputs
            from nodevet.evidence.merge import merge

            return [_since(each, since) for each in merge(read_inputs(self.evidence, since))]
        if self.demo:
            from nodevet.agent.simulated import simulate

            return [simulate("demo", time.time(), since)]
        from nodevet.agent.collectors.live import take_snapshot

        tree = open_root(self.root, self.timeout)
        snapshot = take_snapshot(tree, self.timeout, self.started, since, _load_checks)
        return [_since(_told(snapshot), since)]

    def with_history(
        self, since: float | None = None, db: str | None = None, config: str | None = None
    ) -> list[tuple["Snapshot", "History | None"]]:
        """The live node has a database of its own, and a capture may hold part of one."""
        if self.evidence or self.demo:
            if db is not None:
                raise InputError("--db goes with the live node, not with EVIDENCE or --demo")
            from nodevet.agent.saved.bundle import captured_history

            return [(each, captured_history(each)) for each in self.snapshots(since)]
        tree = open_root(self.root, self.timeout)
        database = database_of(tree, db, config)
        if database is None:
            return [(snapshot, None) for snapshot in self.snapshots(since)]
        from nodevet.agent.recall import read_with_history

        snapshot, history = read_with_history(
            tree, database, self.timeout, self.started, since, _load_checks
        )
        if isinstance(history, str):
            console.tell(f"going on without the agent's history: {history}")
        return [(_since(_told(snapshot), since), None if isinstance(history, str) else history)]


def database_of(
    tree: "DirectoryTree", db: str | None, config: str | None = None, may_be_new: bool = False
) -> str | None:
    """The one that bears on this node's verdict. Unless it was asked for, we can do without."""
    only_read = not may_be_new and db is None and is_anothers_copy(tree)
    path = find_database(tree, db, config, may_be_new, guarded=not only_read)
    if path is None or only_read:
        return path
    try:
        require_trusted_database(path)
    except UntrustedPathError as error:
        usual = default_database(None if tree.is_this_machine else tree.root)
        if db is not None or (may_be_new and path != usual):
            raise
        console.tell(f"going on without the agent's history: {error}")
        return None
    return path


def find_database(
    tree: "DirectoryTree",
    db: str | None,
    config: str | None,
    may_be_new: bool = False,
    guarded: bool = True,
) -> str | None:
    if db is not None and not (may_be_new or os.path.exists(db)):
        raise InputError(f"--db: {db} does not exist", help="nodevet agent creates it")
    config = config_path(config or None, tree.root)
    if db is None and config is not None:
        from nodevet.rules.service_config import load_service_config

        if configured := load_service_config(config, guarded).agent.db:
            return configured if may_be_new or os.path.exists(configured) else None
    return db or existing_database(None if tree.is_this_machine else tree.root)


def _since(snapshot: "Snapshot", since: float | None) -> "Snapshot":
    """The kernel's lines were left out as they were read. The BMC's log is read whole."""
    if since is None:
        return snapshot
    from nodevet.evidence.ipmi_since import without_older_events

    return without_older_events(snapshot, since)


def _told(snapshot: "Snapshot") -> "Snapshot":
    for crash in snapshot.crashes:
        console.tell(f"a reader crashed: {crash}")
    return snapshot


def settings_for(snapshot: "Snapshot", settings: "Settings", given: bool) -> "Settings":
    """A capture is judged as its node was, unless the command line gives a config."""
    if given or snapshot.settings is None:
        return settings
    from msgspec.structs import replace

    from nodevet.agent.saved.bundle import captured_settings

    captured = captured_settings(snapshot)
    return replace(captured, profile=settings.profile or captured.profile)
