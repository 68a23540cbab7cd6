"""What an earlier agent left in the file for the next one."""

import sqlite3
from dataclasses import dataclass, field

from nodevet.agent.store.backlog import LogCursor
from nodevet.agent.store.blocks import read_block
from nodevet.agent.store.connect import MINUTE
from nodevet.agent.store.incident_rows import RECENT_S, last_boot, read_incidents
from nodevet.agent.store.minute import Block
from nodevet.agent.store.pauses import Span, read_pauses
from nodevet.agent.store.trends import (
    Trends,
    last_block_time,
    read_tail,
    series_names,
)
from nodevet.model.history import Incident
from nodevet.model.metrics import Series
from nodevet.model.record import LONGEST_BRIDGE_S


@dataclass
class Past:
    incidents: list[Incident] = field(default_factory=list)
    last_incident_id: int = 0
    cursor: LogCursor | None = None
    memory: dict[str, str] = field(default_factory=dict)
    trends: Trends = field(default_factory=Trends)
    pauses: list[Span] = field(default_factory=list)
    unfinished: Block | None = None  # The minute in which the agent was killed.
    last_values: dict[Series, float] = field(default_factory=dict)
    last_sample: float | None = None
    boot_id: str | None = None
    stopped_cleanly: bool = True


def read_past(connection: sqlite3.Connection, past: Past, now: float) -> None:
    """Fills `past` as it goes, incidents first, so that a damaged file yields what it can."""
    [(past.last_incident_id,)] = connection.execute("select coalesce(max(id), 0) from incidents")
    past.incidents = read_incidents(connection, now - RECENT_S, last_boot(connection))
    for boot_id, sequence in connection.execute("select boot_id, sequence from log_cursor"):
        past.cursor = LogCursor(boot_id, sequence)
    past.memory = dict(connection.execute("select name, value from memory"))
    last_run = "select boot_id, stopped from runs order by id desc limit 1"
    past.boot_id, stopped = connection.execute(last_run).fetchone() or (None, 0)
    past.stopped_cleanly = stopped is not None
    past.pauses = read_pauses(connection)
    names = series_names(connection)
    past.trends.load(connection, names, now)
    past.last_sample = last_block_time(connection)
    newest = "select id, ticks from blocks where span = ? order by odometer desc limit 1"
    for block, ticks in connection.execute(newest, (MINUTE,)).fetchall():
        readings = read_block(connection, block, ticks)
        past.last_values = {names[series]: bucket.last for series, bucket in readings}
    tail = read_tail(connection)
    if tail.times:
        if past.last_sample is not None and tail.times[0] - past.last_sample <= LONGEST_BRIDGE_S:
            tail.before = past.last_values
        past.last_sample = tail.times[-1]
        past.unfinished = tail.close()
        past.last_values = tail.before
        past.trends.add(past.unfinished)
    past.trends.trim(now)


def why_unrecorded(past: Past, boot_id: str | None) -> str:
    if past.boot_id and boot_id and past.boot_id != boot_id:
        if past.stopped_cleanly:
            return "the node rebooted"
        return "the node went down without stopping the agent, and rebooted"
    return "the agent was stopped" if past.stopped_cleanly else "the agent was killed or crashed"
