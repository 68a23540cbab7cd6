"""Reads the live node together with the agent's history of it, under one deadline."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from nodevet.agent.collectors.live import live_plans, live_snapshot
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.collectors.workers import Result, run_workers
from nodevet.model.errors import InputError
from nodevet.model.history import History
from nodevet.model.snapshot import Snapshot

_KEY = ("history", "")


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
    result = results.pop(_KEY, Result())
    reason = f"cannot read {database}: {result.crash or 'time ran out'}"
    history = result.value if isinstance(result.value, History | str) else reason
    return live_snapshot(results, now, timeout_s), history


def _read(database: str, now: float) -> Iterator[History | str]:
    from nodevet.agent.store.recent import read_history

    try:
        yield read_history(database, now)
    except InputError as error:
        yield str(error)
