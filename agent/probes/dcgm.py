"""NVIDIA's own diagnostic, for the compute load that the GPU probe lacks."""

import os
import re
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.evidence.probes import dcgm_json
from nodevet.evidence.probes.dcgm_results import TOOL
from nodevet.model.gpu import Gpu
from nodevet.model.pci import Role
from nodevet.model.probes import ProbeError, ProbeRun
from nodevet.model.reading import Missing, Reading, Why, value_or

STRESS = "stress"  # Only its matrix multiplication, which a suite has from level 3 on.
_STRESS_S = 30
_LISTING_S = 30
_STOPPING_S = 5  # The load is the host engine's, and goes on unless dcgmi lives to call it off.
_REMEDY = "install NVIDIA's datacenter-gpu-manager package for a compute stress test"
_LISTED = re.compile(r"^\| *(\d+) *\| Name:.*\n(?:.*\n){0,2}?.*Device UUID: (\S+)", re.MULTILINE)


def probe_dcgm(bench: Bench, level: int | str = 1) -> Iterator[ProbeRun]:
    """`level` is STRESS, or DCGM's own, from 1 (seconds, and no load) to 4 (hours)."""
    if isinstance(bench.gpus, Missing):
        yield _not_run(bench.gpus)
        return
    gpus = [gpu for gpu in bench.gpus if gpu.mig_enabled is not True]
    if not gpus:
        yield _not_run(Missing(Why.UNSUPPORTED, "no whole GPU to probe"))
        return
    tool = bench.find_tool("dcgmi", _REMEDY)
    if isinstance(tool, Missing):
        yield _not_run(tool)
        return
    ids = _ids(bench, tool, gpus)
    if isinstance(ids, Missing):
        yield _not_run(ids)
        return
    for model in dict.fromkeys(gpu.name for gpu in gpus):  # DCGM refuses a mixed group.
        yield _diagnose(bench, tool, level, {n: g for n, g in ids.items() if g.name == model})


def _not_run(why: Missing) -> ProbeRun:
    return ProbeRun(probe="gpu", tool=TOOL, trouble=why)


def _ids(bench: Bench, tool: str, gpus: Sequence[Gpu]) -> Reading[dict[int, Gpu]]:
    """The host engine numbers all the node's GPUs. In a job, our GPU 0 may be its GPU 5."""
    listing = bench.run([tool, "discovery", "-l"], limit_s=_LISTING_S)
    if listing.trouble is not None:
        return listing.trouble
    numbers = {uuid: int(number) for number, uuid in _LISTED.findall(listing.stdout)}
    if not numbers:
        # With no host engine dcgmi starts its own, which sees what we see.
        no_engine = "connect" in (listing.stdout + listing.stderr).lower()
        on_bus = bench.graph.pci.with_role(Role.GPU)
        if no_engine or len(on_bus) == len(value_or(bench.snapshot.gpus, ())):
            return {gpu.index: gpu for gpu in gpus if gpu.index is not None}
    if unknown := [gpu.label for gpu in gpus if gpu.uuid not in numbers]:
        detail = f"dcgmi discovery -l does not list {', '.join(unknown)}"
        return Missing(Why.FAILED, detail, "restart nvidia-dcgm")
    return {numbers[value_or(gpu.uuid, "")]: gpu for gpu in gpus}


def _diagnose(bench: Bench, tool: str, level: int | str, gpus: dict[int, Gpu]) -> ProbeRun:
    stress = ["diagnostic", "-p", f"diagnostic.test_duration={_STRESS_S}"]
    tests = stress if level == STRESS else [str(level)]
    env = {}
    if "CUDA_VISIBLE_DEVICES" in os.environ:  # An engine that dcgmi starts would inherit it.
        env["CUDA_VISIBLE_DEVICES"] = ",".join(value_or(gpu.uuid, "") for gpu in gpus.values())
    bench.progress(
        f"{TOOL}: " + (f"{_STRESS_S} s of load" if level == STRESS else f"level {level}")
    )
    began = time.time()
    command = [tool, "diag", "-r", *tests, "-i", ",".join(map(str, gpus)), "-j"]
    with bench.start(command, env) as child:
        child.grace_s = _STOPPING_S
        output = child.finish()
    runs = [run for piece in dcgm_json.read(output.text) for run in piece.snapshot.probes]
    if runs:
        run = runs[-1]
    elif output.trouble is not None:
        run = _not_run(output.trouble)
    else:
        run = _not_run(Missing(Why.FAILED, f"it gave no result: {output.last_words}"))
    if output.code and not run.errors and run.trouble is None:
        run = replace(run, trouble=Missing(Why.FAILED, f"it ended with code {output.code}"))
    names = {f"GPU {number}": gpu for number, gpu in gpus.items()}
    errors = tuple(_renamed(error, names.get(error.device)) for error in run.errors)
    return replace(run, source=output.command_line, time=began, errors=errors)


def _renamed(error: ProbeError, gpu: Gpu | None) -> ProbeError:
    return replace(error, device=gpu.label, pci=value_or(gpu.pci, None)) if gpu else error
