"""The options of every command that reads the live node."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.agent.store.paths import DEFAULT_CONFIG, config_path
from nodevet.cli.completion import complete_profile
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import is_trusted

if TYPE_CHECKING:
    from nodevet.agent.collectors.tree import DirectoryTree
    from nodevet.rules.settings import Settings

DEFAULT_TIMEOUT_S = 25.0
_LONGEST_TIMEOUT_S = 86400

ConfigOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help=f"A TOML config. By default /{DEFAULT_CONFIG}, if it exists."
    ),
]
RootOption = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where /sys, /proc and /dev/kmsg are, if not under /."),
]
ProfileOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="A platform's name, a baseline or none. By default the platform is recognised.",
        autocompletion=complete_profile,
    ),
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The agent's database, if it is not in the usual place."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TimeoutOption = Annotated[
    float, typer.Option(metavar="S", help="Give up on readings after this many seconds.")
]


def open_root(root: str | None, timeout: float) -> "DirectoryTree":
    from nodevet.agent.collectors.tree import DirectoryTree

    if not 0 < timeout <= _LONGEST_TIMEOUT_S:
        raise InputError(
            f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT_S}, not {timeout:g}"
        )
    if root is not None and not os.path.isdir(root):
        problem = "is not a directory" if os.path.exists(root) else "does not exist"
        raise InputError(
            f"--root: {root} {problem}", help="name the folder that holds sys and proc"
        )
    return DirectoryTree(root or "/")


def is_anothers_copy(tree: "DirectoryTree") -> bool:
    """Whoever can change the tree decides its verdict anyway, so root may read all of it."""
    return not tree.is_this_machine and not is_trusted(tree.root)


def load_settings(config: str | None, tree: "DirectoryTree | None") -> "Settings":
    """The default config belongs to the node under `tree`, and to no other evidence."""
    from nodevet.rules.settings import Settings

    path = config if tree is None else config_path(config, tree.root)
    if path is None:
        return Settings()
    from nodevet.rules.config import load_config

    guarded = tree is not None and (config is not None or not is_anothers_copy(tree))
    return load_config(path, guarded)
