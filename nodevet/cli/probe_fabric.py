"""nodevet probe nvlink, nccl and ib"""

import re
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Annotated

import typer

from nodevet.cli.live_options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    ProfileOption,
    RootOption,
)
from nodevet.cli.probing import (
    PROBE_TIMEOUT_S,
    ForceOption,
    GpusOption,
    ProbeOptions,
    ProbeTimeoutOption,
    ToolsOption,
    VerboseOption,
    run_probe,
)
from nodevet.model.errors import InputError

_HOST = re.compile(r"\w[\w-]{0,62}(?:\.\w[\w-]{0,62}){0,20}\.?", re.ASCII)


class Collective(str, Enum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    ALLTOALL = "alltoall"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    SENDRECV = "sendrecv"


def nvlink(
    context: typer.Context,
    gpus: GpusOption = None,
    force: ForceOption = False,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    timeout: ProbeTimeoutOption = PROBE_TIMEOUT_S,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Time copies to the host and between GPUs with nvbandwidth."""
    from nodevet.agent.probes.nvbandwidth import probe_nvlink

    options = ProbeOptions(as_json, verbose, timeout, force, gpus, tools, profile, db, config, root)
    run_probe(context, "nvlink", probe_nvlink, options)


def nccl(
    context: typer.Context,
    collective: Annotated[
        list[Collective] | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(each.value for each in Collective)}. May be repeated.",
        ),
    ] = None,
    gpus: GpusOption = None,
    force: ForceOption = False,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    timeout: ProbeTimeoutOption = PROBE_TIMEOUT_S,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Time an all-reduce over this node's GPUs with nccl-tests, and check its results."""
    from nodevet.agent.probes.nccl import probe_nccl

    names = [each.value for each in dict.fromkeys(collective or [Collective.ALL_REDUCE])]
    options = ProbeOptions(as_json, verbose, timeout, force, gpus, tools, profile, db, config, root)
    run_probe(context, "nccl", partial(probe_nccl, collectives=names), options)


def ib(
    context: typer.Context,
    peer: Annotated[
        str | None, typer.Option(metavar="HOST", help="Send to a node that runs --serve.")
    ] = None,
    serve: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Listen on this address for one --peer, then end."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=65534, help="They use this TCP port (18514) and the next."
        ),
    ] = None,
    queue_pairs: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="How many to compare with one.")
    ] = 4,
    gid_index: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=255, help="For RoCE, if perftest picks the wrong GID."
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only the bandwidth from host and GPU memory.")
    ] = False,
    gpus: GpusOption = None,
    force: ForceOption = False,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    timeout: ProbeTimeoutOption = PROBE_TIMEOUT_S,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Time RDMA from each GPU and its nearest adapter with perftest.

    It runs in loopback, unless it is given a peer:

    \b
      gpu018$ nodevet probe ib --serve gpu018
      gpu017$ nodevet probe ib --peer gpu018
    """
    from nodevet.agent.probes.ib import DEFAULT_PORT, probe_ib, serve_ib

    if peer is not None and serve is not None:
        raise InputError("give --peer or --serve, not both")
    if port is not None and peer is None and serve is None:
        raise InputError("--port needs --peer or --serve")
    for flag, host in (("--peer", peer), ("--serve", serve)):
        if host is not None and not _HOST.fullmatch(host):
            raise InputError(f"{flag} must be a host name or an IPv4 address, not {host!r}")
    port = port or DEFAULT_PORT
    probe = (
        partial(probe_ib, thorough=not quick, queue_pairs=queue_pairs, peer=peer)
        if serve is None
        else partial(serve_ib, address=serve)
    )
    options = ProbeOptions(as_json, verbose, timeout, force, gpus, tools, profile, db, config, root)
    run_probe(context, "ib", partial(probe, port=port, gid_index=gid_index), options)


COMMANDS: tuple[Callable[..., None], ...] = (nvlink, nccl, ib)
