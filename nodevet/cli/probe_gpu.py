"""nodevet probe gpu"""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli.live_options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    ProfileOption,
    RootOption,
)
from nodevet.cli.probe_storage import parse_bytes
from nodevet.cli.probing import (
    PROBE_TIMEOUT_S,
    ForceOption,
    GpusOption,
    ProbeOptions,
    ToolsOption,
    VerboseOption,
    run_probe,
)
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.agent.probes.bench import Bench
    from nodevet.model.probes import ProbeRun


class Dcgm(str, Enum):
    OFF = "off"
    STRESS = "stress"
    QUICK = "1"
    MEDIUM = "2"
    LONG = "3"
    EXTENDED = "4"


# What the long tests add to the default timeout: more than they take on eight GPUs.
_DCGM_S = {Dcgm.MEDIUM: 900, Dcgm.LONG: 3600, Dcgm.EXTENDED: 3 * 3600}
_MUCH_MEMORY_S = 1800
_LITTLE_MEMORY = 8 << 30


def _memory_bytes(text: str) -> int | None:
    if text == "all":
        return None
    if (size := int(parse_bytes(text, "--memory", "1GiB, 20GB or all"))) < 1 << 20:
        raise InputError(f"--memory must be at least 1MiB, not {text}")
    return size


def gpu(
    context: typer.Context,
    memory: Annotated[
        str, typer.Option(metavar="BYTES|all", help="How much of each GPU's memory to test.")
    ] = "1GiB",
    dcgm: Annotated[
        Dcgm, typer.Option(help="What dcgmi diag runs: 30 s of compute load, or one of its levels.")
    ] = Dcgm.STRESS,
    gpus: GpusOption = None,
    force: ForceOption = False,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help=f"Stop after this many seconds: {PROBE_TIMEOUT_S:.0f}, or more for long tests.",
        ),
    ] = None,
    profile: ProfileOption = None,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Test each GPU's memory, and time verified copies to the host and its peers.

    It needs the driver and cuda-bindings. Where DCGM is installed, dcgmi diag runs next.
    """
    from nodevet.agent.probes.dcgm import probe_dcgm
    from nodevet.agent.probes.gpu import probe_gpu

    size = _memory_bytes(memory)

    def probe(bench: "Bench") -> "Iterator[ProbeRun]":
        yield from probe_gpu(bench, size)
        if dcgm is not Dcgm.OFF:
            yield from probe_dcgm(bench, dcgm.value)

    if timeout is None:
        much = size is None or size > _LITTLE_MEMORY
        timeout = PROBE_TIMEOUT_S + _DCGM_S.get(dcgm, 0) + _MUCH_MEMORY_S * much
    options = ProbeOptions(as_json, verbose, timeout, force, gpus, tools, profile, db, config, root)
    run_probe(context, "gpu", probe, options)


COMMANDS: tuple[Callable[..., None], ...] = (gpu,)
