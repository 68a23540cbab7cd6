"""nodevet service install"""

import os
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.agent import load_service
from nodevet.cli.live_options import DEFAULT_TIMEOUT_S, ConfigOption, load_settings, open_root
from nodevet.model.errors import InputError

_UNIT = "/etc/systemd/system/nodevet.service"
_STATE = "/var/lib/nodevet"

service = typer.Typer(name="service", help="Run the agent under systemd.", no_args_is_help=True)


@service.command()
def install(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE|DIR", help="Where to write the unit.")
    ] = _UNIT,
    show: Annotated[
        bool, typer.Option("--print", help="Print the unit, and write nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a unit that this command did not write.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Write the systemd unit for this installation. It starts and enables nothing."""
    from nodevet.agent.service.unit import unit_text
    from nodevet.rules.trusted_paths import forget_sudo_user

    forget_sudo_user()  # The service will have none, and must accept the same config.
    tree = open_root(None, DEFAULT_TIMEOUT_S)
    load_settings(config, tree)
    own = load_service(config, tree)
    files = [path for path in (own.agent.db, own.metrics.textfile) if path]
    if relative := next((path for path in files if not os.path.isabs(path)), None):
        raise InputError(f"a service needs a full path in its config, not {relative}")
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in files} - {_STATE}
    given = [os.path.abspath(config)] if config else []
    arguments = ["--config", *given] if given else []
    text = unit_text(arguments, [*given, *own.notify.command[:1]], folders)
    if show or output == "-":
        console.show(text.rstrip("\n"))
        return
    path = os.path.join(output, "nodevet.service") if os.path.isdir(output) else output
    _write(path, text, force)
    console.show(f"Wrote {path}. To start the agent, now and at every boot:")
    unit = "nodevet" if path == _UNIT else os.path.abspath(path)
    console.show(f"  systemctl daemon-reload && systemctl enable --now {unit}")
    if os.stat(__file__).st_uid != 0:
        console.tell("the service runs as root, from files that another user can change", "warning")


def _write(path: str, text: str, force: bool) -> None:
    from nodevet.agent.service.unit import MARK

    try:
        if os.path.lexists(path) and not force:
            with open(path, encoding="utf-8", errors="replace") as file:
                if file.readline(len(MARK)) != MARK:
                    raise InputError(
                        f"{path} exists, and this command did not write it",
                        help="compare it with --print, then replace it with --force",
                    )
        with open(scratch := f"{path}.new", "w", encoding="utf-8") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        os.replace(scratch, path)
    except OSError as error:
        advice = "run it as root, or use --print or --output"
        raise InputError(f"cannot write {path}: {error.strerror}", help=advice) from None
