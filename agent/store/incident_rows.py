"""Incidents and their acknowledgements, as rows.

Acknowledgements have a table of their own, so that the agent's writes cannot undo one.
"""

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


def read_incidents(connection: sqlite3.Connection, closed_since: float) -> list[Incident]:
    """As the agent last wrote them."""
    query = "select document from incidents where closed is null or closed >= ? order by id"
    return [_DECODER.decode(text) for (text,) in connection.execute(query, (closed_since,))]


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


def current_incidents(connection: sqlite3.Connection, closed_since: float) -> list[Incident]:
    acks = waiting_acks(connection)
    stored = read_incidents(connection, closed_since)
    incidents = (acknowledged(each, acks.get(each.id)) for each in stored)
    return [each for each in incidents if each.closed is None or each.closed >= closed_since]
