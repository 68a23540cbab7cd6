"""The tables, the views and the steps from one schema version to the next."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nodevet.agent.store.connect import APPLICATION_ID, KEYS_PER_BLOCK, MINUTE

if TYPE_CHECKING:
    from sqlite_utils import Database

Migration = Callable[["Database"], None]


def _columns(kind: type, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


def _first_tables(db: "Database") -> None:
    tables = {
        "runs": _columns(float, "started stopped interval_s")
        | _columns(str, "boot_id hostname version"),
        "series": _columns(str, "metric device part label kind unit") | _columns(int, "slot"),
        "blocks": _columns(int, "span ticks rolled_up")
        | _columns(float, "first_time last_time odometer")
        | _columns(str, "times"),
        # Integer affinity keeps 64-bit counters exact, and still stores fractions.
        "readings": _columns(int, "low mean high last rise falls samples scale")
        | _columns(str, "raw"),
        "tail": _columns(float, "time") | _columns(str, "readings"),
        "trends": _columns(bytes, "packed"),
        "events": _columns(float, "time")
        | _columns(str, "boot_id kind pci text")
        | _columns(int, "code count")
        | _columns(str, "document"),
        "log_cursor": _columns(str, "boot_id") | _columns(int, "sequence"),
        "memory": _columns(str, "name value"),
        "incidents": _columns(float, "opened closed") | _columns(str, "document"),
        "acks": _columns(int, "incident taken")
        | _columns(float, "time")
        | _columns(str, "user note"),
        "workloads": _columns(float, "started ended")
        | _columns(int, "pid")
        | _columns(str, "gpu name user slurm_job pod"),
        "gpus": _columns(str, "uuid serial name pci vbios") | _columns(float, "last_seen"),
        "marks": _columns(float, "time until") | _columns(str, "kind detail"),
        "states": _columns(float, "time")
        | _columns(str, "verdict")
        | _columns(bytes, "snapshot report"),
    }
    for name, columns in tables.items():
        db.create_table(name, {"id": int, **columns}, pk="id")
    db.execute("create unique index series_by_name on series (metric, device, part)")
    db.execute("create unique index memory_by_name on memory (name)")
    db.execute("create unique index gpus_by_uuid on gpus (uuid)")
    db.execute("create index blocks_by_age on blocks (span, odometer)")
    db.execute("create index events_by_time on events (time)")
    db.execute("create index incidents_by_opening on incidents (opened)")


def _probe_runs(db: "Database") -> None:
    columns = _columns(float, "time") | _columns(str, "probe tool document")
    db.create_table("probe_runs", {"id": int, **columns}, pk="id")


MIGRATIONS: tuple[Migration, ...] = (_first_tables, _probe_runs)

_SERIES = "s.metric, s.label as device, s.part"
_READINGS = f"""series s cross join blocks b
    cross join readings r on r.id = b.id * {KEYS_PER_BLOCK} + s.id"""
VIEWS = {
    "samples": f"""
        select datetime(time, 'unixepoch') as utc, * from (
          select b.first_time + json_extract(b.times, '$[' || j.key || ']') / 1000.0 as time,
            {_SERIES},
            case when r.raw is null then r.low when r.scale is null then j.value
              else r.low + r.scale * j.value end as value,
            s.unit, s.device as device_id
          from {_READINGS} cross join json_each(coalesce(r.raw, b.times)) j
          where b.span = {MINUTE} and j.value is not null
          union all
          select t.time, {_SERIES}, json_extract(t.readings, '$[' || s.slot || ']') as value,
            s.unit, s.device
          from series s cross join tail t where s.slot is not null and value is not null
        )""",
    "rollups": f"""
        select datetime(b.first_time, 'unixepoch') as utc, b.first_time as time, b.span, {_SERIES},
          r.low as min, coalesce(r.mean, r.low) as mean, coalesce(r.high, r.low) as max,
          coalesce(r.last, r.low) as last, coalesce(r.rise, 0) as rise,
          coalesce(r.falls, 0) as falls, coalesce(r.samples, b.ticks) as samples,
          s.unit, s.device as device_id
        from {_READINGS}""",
    "incident_log": """
        select i.id, datetime(i.opened, 'unixepoch') as opened_utc,
          datetime(i.closed, 'unixepoch') as closed_utc,
          json_extract(document, '$.finding.severity') as severity,
          json_extract(document, '$.finding.rule') as rule,
          json_extract(document, '$.finding.subject.device') as device,
          json_extract(document, '$.finding.summary') as summary,
          json_extract(document, '$.finding.action') as action,
          json_extract(document, '$.cleared_by') as cleared_by,
          a.user as acknowledged_by, a.note, json_extract(document, '$.part') as device_id
        from incidents i left join acks a
          on a.id = (select max(id) from acks where incident = i.id)""",
    "event_log": """
        select datetime(time, 'unixepoch') as utc, time, kind, code, pci, count, text, boot_id
        from events""",
    "jobs": """
        select slurm_job, pod, user, name, pid,
          (select label from series where device = gpu) as device,
          datetime(started, 'unixepoch') as started_utc, datetime(ended, 'unixepoch') as ended_utc,
          gpu as device_id
        from workloads""",
    "recording_log": """
        select datetime(time, 'unixepoch') as utc, kind, until - time as seconds, detail, time
        from marks""",
    "measurements": """
        select datetime(time, 'unixepoch') as utc, time, probe, tool,
          json_extract(m.value, '$.name') as name, json_extract(m.value, '$.device') as device,
          json_extract(m.value, '$.peer') as peer, json_extract(m.value, '$.value') as value,
          coalesce(json_extract(m.value, '$.unit'), 'bytes/s') as unit,
          json_extract(m.value, '$.setup') as setup
        from probe_runs cross join json_each(document, '$.measurements') m
        where json_type(m.value, '$.value') != 'object'""",
}


def migrate(connection: sqlite3.Connection, steps: Sequence[Migration] = MIGRATIONS) -> None:
    """All the missing steps or none. Views hold no data, so they are simply made anew."""
    [(version,)] = connection.execute("pragma user_version")
    if version >= len(steps):
        return
    from sqlite_utils import Database

    db = Database(connection, execute_plugins=False)
    with connection:
        connection.execute("begin immediate")
        [(version,)] = connection.execute("pragma user_version")  # A probe may have got in first.
        for name in VIEWS:
            db.execute(f"drop view if exists {name}")
        for step in steps[version:]:
            step(db)
        for name, query in VIEWS.items():
            db.create_view(name, query)
        db.execute(f"pragma application_id = {APPLICATION_ID}")
        db.execute(f"pragma user_version = {len(steps)}")
