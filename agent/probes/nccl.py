"""probe nccl: a collective over this node's GPUs, in one process."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.placed import Placer, run_from, run_placed
from nodevet.evidence.probes.nccl_tests import TOOL, read
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Reading, Why
from nodevet.topology.placement import Plan

_REMEDY = "build it from github.com/NVIDIA/nccl-tests, and name its build folder with --tools"
_FOLDERS = ("/opt/nccl-tests/build", "/opt/nccl_tests/build", "/usr/local/nccl-tests/build")
_ONE_GPU = Missing(Why.UNSUPPORTED, "a collective needs two GPUs or more")
# Both are 8 bytes times a power of 4. Over PCIe the smaller fills the path, and ends in seconds.
_OVER_NVLINK, _OVER_PCIE = "2G", "512M"
_HANG_S = 300.0
# One process needs no network, and NCCL would otherwise listen on one.
_NO_NETWORK = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_RAS_ENABLE": "0", "NCCL_TESTS_DEVICE": "0"}


def probe_nccl(bench: Bench, collectives: Sequence[str] = ("all_reduce",)) -> Iterator[ProbeRun]:
    for turn, collective in enumerate(collectives):
        program = bench.find_tool(f"{collective}_perf", _REMEDY, *_FOLDERS)
        plan = _plan(bench, program)
        if isinstance(plan, Missing) or isinstance(program, Missing):
            lack = plan if isinstance(plan, Missing) else None
            yield ProbeRun(probe="nccl", tool=TOOL, trouble=lack)
            continue
        bench.progress(f"nccl-tests: {collective} on {len(plan.gpus)} GPUs")
        yield _run(bench, program, collective, plan, bench.seconds_left / (len(collectives) - turn))


def _plan(bench: Bench, program: Reading[str]) -> Reading[Plan]:
    if isinstance(bench.gpus, Missing):
        return bench.gpus
    if len(bench.gpus) < 2:
        return _ONE_GPU
    return program if isinstance(program, Missing) else Placer(bench).plan(bench.gpus)


def _run(bench: Bench, program: str, collective: str, plan: Plan, limit_s: float) -> ProbeRun:
    count = len(plan.gpus)
    largest = _OVER_NVLINK if len(bench.graph.nvlinks or ()) >= count - 1 else _OVER_PCIE
    command = [program, "-b", "8", "-e", largest, "-f", "4", "-g", str(count)]
    command += ["-w", "5", "-n", "20", "-c", "1"]
    variables = {"NCCL_DEBUG": "WARN", **plan.variables, **_NO_NETWORK}
    output = run_placed(bench, command, plan, variables, limit_s, _HANG_S)
    run = run_from(output, read, "nccl", TOOL)
    figures = tuple(  # Old versions do not print which collective they are.
        replace(each, name=f"{collective}_{each.name.rpartition('_')[2]}")
        for each in run.measurements
    )
    own = sorted(name for name in os.environ if name.startswith("NCCL_") and name not in variables)
    notes = (f"NCCL ran with these from the environment: {', '.join(own)}",) * bool(own)
    facts = {**run.facts, "gpus": ",".join(gpu.part.pci or "" for gpu in plan.gpus)}
    return replace(run, measurements=figures, facts=facts, notes=(*run.notes, *notes))
