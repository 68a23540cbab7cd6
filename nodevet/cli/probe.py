"""nodevet probe"""

import typer

from nodevet.cli import probe_fabric, probe_gpu, probe_history, probe_storage

probe = typer.Typer(
    help="Put load on one part of this node, and judge what it delivers.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_PROBES = (*probe_storage.COMMANDS, *probe_gpu.COMMANDS, *probe_fabric.COMMANDS)
for _command in (*_PROBES, probe_history.history):
    probe.command(short_help=(_command.__doc__ or "").partition("\n")[0])(_command)
