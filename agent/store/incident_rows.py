"""Incidents and their acknowledgements, as rows.

Acknowledgements have a table of their own, so that the agent's writes cannot undo one.
"""

import contextlib
import sqlite3
from typing import NamedTuple

import msgspec

from nodevet.model.history import Incident

RECENT_S = 30 * 86400
_DECODER = msgspec.json.Decoder(Incident)


class Ack(NamedTuple):
    incident: int
    time: float
    user: str
    note: str


def is_kept(incident: Incident, closed_since: float, boot_id: str | None = None) -> bool:
    """A boot's acks never grow old: its log still holds the faults that they answer for."""
    answers = incident.cleared_by == "ack" and boot_id is not None and incident.boot_id == boot_id
    return incident.closed is None or incident.closed >= closed_since or answers


def last_boot(connection: sqlite3.Connection) -> str | None:
    with contextlib.suppress(sqlite3.DatabaseError):  # Damage there must not cost the incidents.
        for (boot_id,) in connection.execute("select boot_id from runs order by id desc limit 1"):
            return str(boot_id) if boot_id else None
    return None


def read_incidents(
    connection: sqlite3.Connection, closed_since: float, boot_id: str | None = None
) -> list[Incident]:
    """As the agent last wrote them."""
    rows = connection.execute(
        "select document from incidents where closed is null or closed >= ?"
        " or id in (select incident from acks) order by id",
        (closed_since,),
    )
    incidents = (_DECODER.decode(text) for (text,) in rows)
    return [each for each in incidents if is_kept(each, closed_since, boot_id)]


def waiting_acks(connection: sqlite3.Connection) -> dict[int, Ack]:
    """The latest for each incident, of those that no agent has taken in yet."""
    rows = connection.execute(
        "select incident, time, user, note from acks where taken is null order by id"
    )
    return {row[0]: Ack(*row) for row in rows}


def acknowledged(incident: Incident, ack: Ack | None) -> Incident:
    """The agent opens it again if the fault is a state that still reads badly."""
    if ack is None:
        return incident
    if incident.closed is None:
        closed = max(ack.time, incident.opened)
        incident = msgspec.structs.replace(incident, closed=closed, cleared_by="ack")
    note = ack.note or incident.note
    return msgspec.structs.replace(incident, acknowledged_by=ack.user, note=note)


def current_incidents(
    connection: sqlite3.Connection, closed_since: float, boot_id: str | None = None
) -> list[Incident]:
    acks = waiting_acks(connection)
    stored = read_incidents(connection, closed_since, boot_id)
    incidents = (acknowledged(each, acks.get(each.id)) for each in stored)
    return [each for each in incidents if is_kept(each, closed_since, boot_id)]
