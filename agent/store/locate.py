"""Which database a command that asks about the past should read."""

from nodevet.agent.store.paths import config_path, default_database, existing_database
from nodevet.model.errors import InputError
from nodevet.rules.service_config import load_service_config


def locate_database(
    db: str | None, config: str | None, root: str | None, to_write: bool = False
) -> str:
    if db is not None:
        return db
    config = config_path(config or None, root, if_readable=True)
    if config is not None and (configured := load_service_config(config, to_write).agent.db):
        return configured
    if found := existing_database(root):
        return found
    raise InputError(
        f"nothing has been recorded: there is no database at {default_database(root)}",
        help="start nodevet agent, or name its database with --db; "
        "nodevet check needs neither, and reads this boot's log",
    )
