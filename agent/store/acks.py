"""Records that somebody has answered for an incident, beside a running agent or without one."""

import os
import pwd
import sqlite3

from nodevet.agent.store.connect import connect, inert_text
from nodevet.agent.store.files import close_for_readers, transaction
from nodevet.agent.store.incident_rows import Ack, acknowledged
from nodevet.agent.store.paths import require_trusted_database
from nodevet.agent.store.reader import open_reader
from nodevet.model.errors import InputError
from nodevet.model.history import Incident

LONGEST_NOTE = 1000


def acknowledge(path: str, number: int, note: str, now: float) -> tuple[Incident, Incident]:
    """The incident before and after."""
    if len(note) > LONGEST_NOTE:
        raise InputError(f"--note may have {LONGEST_NOTE} characters, not {len(note)}")
    require_trusted_database(path)
    with open_reader(path) as reader:
        incident = reader.incident(number)
    if not os.access(path, os.W_OK):
        raise InputError(
            f"cannot write {path}: Permission denied",
            help=f"run it as the agent's user: sudo nodevet ack {number}",
        )
    ack = Ack(number, now, inert_text(_who()), inert_text(note))
    connection = None
    try:
        connection = connect(path, "mode=rw", wait_s=5)
        with transaction(connection, durable=True):
            connection.execute(
                "insert into acks (incident, time, user, note) values (?, ?, ?, ?)", ack
            )
    except sqlite3.Error as error:
        raise InputError(f"cannot write {path}: {error}") from None
    finally:
        if connection is not None:
            close_for_readers(connection, path)
    return incident, acknowledged(incident, ack)


def _who() -> str:
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = f"uid {os.geteuid()}"
    through_sudo = os.environ.get("SUDO_USER", "")
    return f"{through_sudo} (as {user})" if through_sudo not in ("", user) else user
