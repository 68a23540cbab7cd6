"""nodevet probe storage, and nodevet probe gds"""

import re
from collections.abc import Callable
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

_MOST_STREAMS = 64
_LONGEST_S = 3600
_AMOUNT = re.compile(r"(\d{1,19}(?:\.\d{1,9})?|\.\d{1,9}) ?(?:([KMGTPkmgtp])([iI]?))?([Bb]?)")

FolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A folder that you may write to.", show_default=False)
]


def parse_bytes(text: str, option: str, example: str) -> float:
    """As dd has them: 1GB is decimal, and 1GiB and 1G are binary."""
    if not (match := _AMOUNT.fullmatch(text.strip())):
        raise InputError(f"{option}: cannot read {text!r}", help=f"write it like {example}")
    number, prefix, binary, byte = match.groups()
    power = "KMGTP".index(prefix.upper()) + 1 if prefix else 0
    return float(number) * int((1000 if byte and not binary else 1024) ** power)


def parse_size(text: str, least_mib: int) -> int:
    size = int(parse_bytes(text, "--size", "512MiB, 1GiB or 20GB"))
    if size < least_mib << 20:
        raise InputError(f"--size must be at least {least_mib}MiB, not {text}")
    return size


def parse_rate(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    amount = text.strip().removesuffix("/s")
    if re.search(r"[KMGT]i?b(?:it|ps)?$", amount):  # Networks are sold in bits.
        raise InputError(f"{option}: {text} is in bits", help="give bytes, such as 2GB/s")
    if not (rate := parse_bytes(amount, option, "2GB/s or 500MB/s")) or amount[-1].isdigit():
        raise InputError(f"{option} must be above 0 and have a unit, such as 2GB/s, not {text}")
    return rate


def storage(
    context: typer.Context,
    folder: FolderArgument,
    size: Annotated[
        str, typer.Option(metavar="BYTES", help="How much to write, over all streams.")
    ] = "1GiB",
    streams: Annotated[
        int, typer.Option(metavar="N", min=1, max=_MOST_STREAMS, help="How many run at once.")
    ] = 8,
    need_read: Annotated[
        str | None, typer.Option(metavar="RATE", help="Warn if the first read is slower: 2GB/s.")
    ] = None,
    need_write: Annotated[
        str | None, typer.Option(metavar="RATE", help="Warn if the checkpoint write is slower.")
    ] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    timeout: ProbeTimeoutOption = PROBE_TIMEOUT_S,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Time a folder's reads and checkpoint writes, and verify the data.

    It writes only files of its own, which have no name and so cannot be left behind.
    """
    from nodevet.agent.probes.storage import probe_storage

    probe = partial(
        probe_storage,
        folder=_named(folder),
        size=parse_size(size, 1),
        streams=streams,
        need_read=parse_rate(need_read, "--need-read"),
        need_write=parse_rate(need_write, "--need-write"),
        refuse=True,
    )
    options = ProbeOptions(
        as_json, verbose, timeout, profile=profile, db=db, config=config, root=root
    )
    run_probe(context, "storage", probe, options)


def gds(
    context: typer.Context,
    folder: Annotated[
        str, typer.Argument(metavar="[DIR]", help="A folder that you may write to.")
    ] = ".",
    size: Annotated[str, typer.Option(metavar="BYTES", help="The size of the file.")] = "1GiB",
    seconds: Annotated[
        int, typer.Option(metavar="S", min=1, max=_LONGEST_S, help="How long each transfer runs.")
    ] = 2,
    write: Annotated[bool, typer.Option("--write", help="Time writes as well as reads.")] = False,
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
    """Show what GPUDirect Storage gains for each GPU, with gdsio.

    It reads one file of its own into each GPU, direct and through the CPU's bounce buffer.
    """
    from nodevet.agent.probes.gds import THREADS, probe_gds

    probe = partial(
        probe_gds,
        folder=_named(folder),
        size=parse_size(size, THREADS),
        seconds=seconds,
        write=write,
        refuse=True,
    )
    options = ProbeOptions(as_json, verbose, timeout, force, gpus, tools, profile, db, config, root)
    run_probe(context, "gds", probe, options)


def _named(folder: str) -> str:
    if not folder:
        raise InputError("DIR is empty", help="name a folder on the storage that jobs use")
    return folder


COMMANDS: tuple[Callable[..., None], ...] = (storage, gds)
