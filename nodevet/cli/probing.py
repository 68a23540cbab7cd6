"""The options that every probe takes, and the run from the first reading to the exit code."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, NamedTuple, NoReturn

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import DEFAULT_TIMEOUT_S, open_root
from nodevet.cli.sources import Source, database_of
from nodevet.model.errors import InputError
from nodevet.model.findings import Verdict

if TYPE_CHECKING:
    from nodevet.agent.probes.bench import Probe
    from nodevet.model.findings import Report
    from nodevet.model.snapshot import Snapshot

PROBE_TIMEOUT_S = 300.0
_STORAGE_RULES = ("probe.*", "io.*", "storage.*")

ProbeTimeoutOption = Annotated[
    float, typer.Option(metavar="S", help="Stop after this many seconds, and report what is done.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Load GPUs that are in use, too.")]
GpusOption = Annotated[
    str | None, typer.Option(metavar="LIST", help="Load only these GPUs, such as 0,2-3.")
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


class Probing:
    """One command's dealings with the node, its settings and its database."""

    def __init__(self, options: ProbeOptions, started: float, since: float | None = None) -> None:
        from nodevet.agent.probes.session import Session

        for folder in options.tools or ():
            if not os.path.isdir(folder):
                raise InputError(f"--tools: {folder} is not a directory")
        tree = open_root(options.root, options.timeout)
        source = Source((), options.root, False, options.timeout, started)
        self.settings = source.settings(options.config, options.profile)
        self.deadline = started + options.timeout
        self._options, self._since = options, since
        self._database = database_of(tree, options.db, options.config, may_be_new=True)
        self._readable = True
        self.session = Session(
            tree,
            self.settings,
            console.tell,
            min(options.timeout, DEFAULT_TIMEOUT_S),
            since,
            options.force,
            options.gpus,
            [os.path.abspath(folder) for folder in options.tools or ()],
        )

    def judge(self, snapshot: "Snapshot", rules: Collection[str]) -> "Report":
        from nodevet.agent.recall import recall
        from nodevet.checks.remembering import judge_with_history

        history = None
        if self._readable and self._database is not None and os.path.exists(self._database):
            found = recall(self._database, with_probes=bool(snapshot.probes))
            if isinstance(found, str):
                console.tell(f"going on without the history: {found}")
                self._readable = False
            else:
                history = found
        if self._since is not None:
            from nodevet.evidence.ipmi_since import without_older_events

            snapshot = without_older_events(snapshot, self._since)
        return judge_with_history(snapshot, self.settings, rules, history, self._since)

    def store(self, snapshot: "Snapshot") -> None:
        """A result that cannot be kept is still shown."""
        from nodevet.agent.store.paths import default_database
        from nodevet.agent.store.probe_runs import store_runs

        if runs := [run for run in snapshot.probes if run.has_figures or run.errors]:
            try:
                store_runs(self._database or default_database(self._options.root), runs)
            except InputError as error:
                console.tell(f"the results were not stored: {error}")

    def exit_code(
        self, report: "Report", output: Format = Format.TEXT, strict: bool = False
    ) -> int:
        if self.session.stopped_by and report.verdict is not Verdict.FAIL:
            return 128 + self.session.stopped_by
        return exit_code(report.verdict, output, strict)


def run_probe(context: typer.Context, name: str, probe: "Probe", options: ProbeOptions) -> NoReturn:
    """`name` is the probe's, as in ProbeRun.probe."""
    from nodevet.agent.probes.session import WITHOUT_GPUS, under_probe
    from nodevet.cli.reporting import render, select_rules

    probing = Probing(options, context.obj.started)
    rules = select_rules(probing.settings, _STORAGE_RULES if name in WITHOUT_GPUS else ())
    with probing.session.stopping_on_signals():
        snapshot = under_probe(probing.session, name, probe, probing.deadline)
        report = probing.judge(snapshot, rules)
        console.show(
            render(report, Format.JSON if options.as_json else Format.TEXT, options.verbose)
        )
        probing.store(snapshot)
    raise typer.Exit(probing.exit_code(report))
