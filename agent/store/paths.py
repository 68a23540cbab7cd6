"""Where the config and the database are. Every `check` asks, so this imports nothing heavy."""

import os

from nodevet.rules.trusted_paths import require_private_folder, require_trusted

DEFAULT_CONFIG = "etc/nodevet/config.toml"
SYSTEM_DATABASE = "/var/lib/nodevet/nodevet.db"
_SIDE_FILES = ("-wal", "-shm", "-journal", ".lock", ".pause", ".driver")


def config_path(config: str | None, root: str | None, if_readable: bool = False) -> str | None:
    """The one given, or else the node's, which an ordinary user may well not be able to read."""
    if config is not None:
        return config
    usual = os.path.join(root or "/", DEFAULT_CONFIG)
    found = os.access(usual, os.R_OK) if if_readable else os.path.lexists(usual)
    return usual if found else None


def require_trusted_database(path: str) -> None:
    """Before root writes to it, or lets it bear on the live node's verdict."""
    require_trusted(path, "the database", may_be_new=True)
    real = os.path.realpath(path)
    require_private_folder(os.path.dirname(real), "the database", path)
    for side in filter(os.path.lexists, (real + suffix for suffix in _SIDE_FILES)):
        require_trusted(side, "the database's file", may_be_new=True)


def default_database(root: str | None = None) -> str:
    """Where this user's agent writes."""
    if root is not None:
        return os.path.join(root, SYSTEM_DATABASE.lstrip("/"))
    if os.geteuid() == 0:
        return SYSTEM_DATABASE
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):  # The XDG specification says to ignore a relative path.
        state = os.path.expanduser("~/.local/state")
    return os.path.join(state, "nodevet", "nodevet.db")


def existing_database(root: str | None = None) -> str | None:
    """What to read: the user's own or the system's, whichever was written last."""
    candidates = [default_database(root), *([SYSTEM_DATABASE] if root is None else [])]
    return max(filter(os.path.isfile, candidates), key=_last_written, default=None)


def _last_written(path: str) -> float:
    times = [0.0]
    for name in (path, f"{path}-wal"):
        try:
            status = os.stat(name)
        except OSError:
            continue
        if status.st_size:  # A mere reader can create an empty log.
            times.append(status.st_mtime)
    return max(times)
