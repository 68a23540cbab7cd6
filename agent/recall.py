"""Reads the live node together with the agent's history of it, under one deadline."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors.live import live_plans, live_snapshot
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.collectors.workers import Result, run_workers
from nodevet.model.errors import InputError
from nodevet.model.history import History
from nodevet.model.snapshot import Snapshot

_KEY = ("history", "")
_RECALL_S = 10


def read_with_history(
    tree: DirectoryTree,
    database: str,
    timeout_s: float,
    started: float,
    since: float | None,
    meanwhile: Callable[[], object],
) -> tuple[Snapshot, History | str]:
    """In place of the history comes the reason that it could not be read: that is no fault."""
    now = time.time()
    plans = live_plans(tree, timeout_s, since)
    plans.append(lambda: [Task(_KEY, partial(_read, database, now))])
    results = run_workers(plans, started + timeout_s, timeout_s, meanwhile)
    history = _history(results.pop(_KEY, Result()), database)
    return live_snapshot(results, now, timeout_s), history


def recall(database: str, with_probes: bool) -> History | str:
    """The history alone, under a deadline of its own: the database's disk may be the fault."""
    task = Task(_KEY, partial(_read, database, time.time(), with_probes))
    results = run_workers([lambda: [task]], time.monotonic() + _RECALL_S, _RECALL_S)
    return _history(results.get(_KEY, Result()), database)


def _history(result: Result, database: str) -> History | str:
    reason = f"cannot read {database}: {result.crash or 'time ran out'}"
    return result.value if isinstance(result.value, History | str) else reason


def _read(database: str, now: float, with_probes: bool = False) -> Iterator[History | str]:
    from nodevet.agent.store.recent import read_history

    try:
        history = read_history(database, now)
        if with_probes:
            from nodevet.agent.store.probe_runs import stored_runs

            history = replace(history, probes=stored_runs(database))
        yield history
    except InputError as error:
        yield str(error)
