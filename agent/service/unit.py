"""Fits the systemd unit to the way that this copy of nodevet was installed."""

import os
import sys
from collections.abc import Iterable, Sequence

import nodevet
from nodevet.model.errors import InputError

MARK = "# Written by nodevet service install. Put changes in a drop-in: systemctl edit nodevet\n"
_TEMPLATE = os.path.join(os.path.dirname(__file__), "nodevet.service")
_PACKAGED = "/usr/bin/nodevet"  # The .deb and .rpm make it a link.
_TEMPORARY = ("/tmp/", "/var/tmp/")


def unit_text(arguments: Sequence[str], reads: Iterable[str], writes: Iterable[str]) -> str:
    """`reads` and `writes` are what the agent needs besides its own files and state directory."""
    with open(_TEMPLATE, encoding="utf-8") as file:
        text = file.read()
    command = [*_program(), "agent", *arguments]
    start = " ".join(_quoted(w.replace("$", "$$") if n else w) for n, w in enumerate(command))
    text = text.replace("ExecStart=/usr/bin/nodevet agent", f"ExecStart={start}")
    folders = sorted(set(writes))
    own = (sys.executable, sys.prefix, sys.base_prefix, nodevet.__file__, command[0])
    needed = [f"{each}/" for p in (*own, *reads, *folders) for each in (p, os.path.realpath(p))]
    if any(path.startswith(_TEMPORARY) for path in needed):
        text = text.replace("PrivateTmp=yes\n", "")
    extra = "".join(f"ReadWritePaths={_quoted(folder)}\n" for folder in folders)
    if folders:  # They often belong to another user, such as node_exporter's.
        text = text.replace("CAP_DAC_READ_SEARCH", "CAP_DAC_OVERRIDE")
    if user_base := _user_base():
        extra += f"Environment={_quoted(f'PYTHONUSERBASE={user_base}')}\n"
    return MARK + text.replace("ProtectSystem=strict\n", f"ProtectSystem=strict\n{extra}")


def _program() -> list[str]:
    script = os.path.join(os.path.dirname(sys.executable), "nodevet")
    if os.path.realpath(_PACKAGED) == script:
        return [_PACKAGED]
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-m", "nodevet"]


def _user_base() -> str | None:
    """Where `pip install --user` put us, which Python finds by HOME, and a service has none."""
    import site

    return site.getuserbase() if nodevet.__file__.startswith(site.getusersitepackages()) else None


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError(f"a unit cannot hold the control characters in {word!r}")
    word = word.replace("%", "%%")
    if not set(word) & set(" \"'\\;"):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
