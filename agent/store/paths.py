"""Where the database is. Every `check` asks, so this imports nothing heavy."""

import os

SYSTEM_DATABASE = "/var/lib/nodevet/nodevet.db"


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
