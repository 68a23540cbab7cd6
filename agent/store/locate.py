"""Which database a command that asks about the past should read."""

import os

from nodevet.agent.store.paths import default_database, existing_database
from nodevet.model.errors import InputError
from nodevet.rules.service_config import load_service_config

_DEFAULT_CONFIG = "etc/nodevet/config.toml"


def locate_database(db: str | None, config: str | None, root: str | None) -> str:
    if db is not None:
        return db
    # The node's config can hold secrets, so an ordinary user may well not be able to read it.
    usual = os.path.join(root or "/", _DEFAULT_CONFIG)
    config = config or (usual if os.access(usual, os.R_OK) else None)
    if config is not None and (configured := load_service_config(config).agent.db):
        return configured
    if found := existing_database(root):
        return found
    raise InputError(
        f"nothing has been recorded: there is no database at {default_database(root)}",
        help="start nodevet agent, or name its database with --db",
    )
