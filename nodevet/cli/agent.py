"""nodevet agent"""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.agent.store.paths import config_path, default_database
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    RootOption,
    load_settings,
    open_root,
)
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import require_trusted

if TYPE_CHECKING:
    from nodevet.agent.collectors.tree import DirectoryTree
    from nodevet.rules.service_config import ServiceConfig

_INTERVALS_S = (0.05, 3600)


def agent(
    db: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The database. By default in /var/lib/nodevet, or ~/.local/state/nodevet.",
        ),
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds between samples. By default 1.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[ADDR:]PORT",
            help="Serve Prometheus metrics, on loopback unless ADDR is given.",
        ),
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Watch this node, and record its readings and incidents until stopped.

    SIGHUP reloads the config. To run it under systemd, see: nodevet service install
    """
    # They wait until the supervisor can answer them.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))

    from msgspec.structs import replace

    from nodevet.agent.service.supervisor import Config, Supervisor

    if interval is not None and not _INTERVALS_S[0] <= interval <= _INTERVALS_S[1]:
        raise InputError(
            "--interval must be from {} to {} seconds, not {:g}".format(*_INTERVALS_S, interval)
        )
    if db == "":
        raise InputError("--db is empty", help="name a file, such as nodevet.db")
    tree = open_root(root, DEFAULT_TIMEOUT_S)
    if root is not None:  # A link in it could copy a private file into the database.
        require_trusted(root, "--root")

    def read_config() -> Config:
        service = load_service(config, tree)
        if interval is not None:
            service = replace(service, agent=replace(service.agent, interval_s=interval))
        if listen is not None:
            service = replace(service, metrics=replace(service.metrics, listen=listen))
        return Config(load_settings(config, tree), service)

    first = read_config()
    database = db or first.service.agent.db or default_database(root)
    Supervisor(tree, database, first, read_config).run()


def load_service(config: str | None, tree: "DirectoryTree") -> "ServiceConfig":
    from nodevet.rules.service_config import ServiceConfig, load_service_config

    path = config_path(config, tree.root)
    return ServiceConfig() if path is None else load_service_config(path)
