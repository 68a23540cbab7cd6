"""The GPUDirect Storage probe: gdsio for each GPU, direct and through the bounce buffer."""

import glob
import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.storage_link import (
    amount,
    drives_under,
    events_of,
    refusal,
    shown_path,
    start_worker,
    trouble_of,
)
from nodevet.agent.probes.storage_stream import BLOCK
from nodevet.evidence.probes.gdsio import Asked, gain_notes, parse
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun
from nodevet.model.reading import Missing, Why, value_or

THREADS = 8
_VERIFIED_BLOCKS = 32
_START_S = 30.0  # For CUDA and cuFile to start, and for the last reads to end.
_REMEDY = "install NVIDIA's gds-tools, or name its folder with --tools"
_DIRECT, _BOUNCE = "0", "2"  # gdsio's -x
_READ, _WRITE = "0", "1"  # gdsio's -I


class _Job(NamedTuple):
    gpu: Gpu
    way: str
    operation: str
    verify: bool = False

    @property
    def words(self) -> str:
        way = "direct" if self.way == _DIRECT else "bounce-buffer"
        what = "read" if self.operation == _READ else "write"
        return f"{way} {'data check' if self.verify else what}"


class _Plan(NamedTuple):
    tool: str
    path: str  # The folder, as we show it.
    file: str
    blocks: int
    seconds: int
    drives: list[str]


def probe_gds(
    bench: Bench,
    folder: str,
    size: int = 1 << 30,
    seconds: int = 2,
    write: bool = False,
    refuse: bool = False,
) -> Iterator[ProbeRun]:
    """With `refuse`, a folder that cannot be used is an InputError, and not a run's trouble."""
    usual = ["/usr/local/cuda/gds/tools", *sorted(glob.glob("/usr/local/cuda-*/gds/tools"))[::-1]]
    if prefix := os.environ.get("CONDA_PREFIX"):
        usual.append(f"{prefix}/gds/tools")
    tool, gpus = bench.find_tool("gdsio", _REMEDY, *usual), bench.gpus
    if not isinstance(gpus, Missing) and not gpus:
        gpus = Missing(Why.UNSUPPORTED, "there is no GPU to read into")
    if isinstance(gpus, Missing) or isinstance(tool, Missing):
        trouble = next(each for each in (gpus, tool) if isinstance(each, Missing))
        yield ProbeRun(probe="gds", tool="gdsio", trouble=trouble)
        return
    # gdsio wants a whole number of blocks for each thread.
    blocks, path = max(1, size // BLOCK // THREADS) * THREADS, shown_path(folder)
    bench.progress(f"{path}: writing {amount(blocks * BLOCK)} for gdsio to read")
    drives: list[str] = []
    with start_worker(bench, folder, blocks, 1, keep=True) as worker:
        for event in events_of(worker):
            if event.event == "folder":
                drives = drives_under(bench.snapshot, event.device)
            elif event.event not in ("ready", "begin", "progress", "end"):
                break
        if event.event == "file":
            file = os.path.join(folder if os.path.isabs(folder) else f"./{folder}", event.text)
            yield from _all_jobs(
                bench, _Plan(tool, path, file, blocks, seconds, drives), gpus, write
            )
        elif refuse and (refused := refusal(event, path, blocks * BLOCK)):
            raise refused
        else:
            trouble = trouble_of(event, path, blocks * BLOCK, "writing the file")
            yield ProbeRun(probe="gds", tool="gdsio", trouble=trouble)


def _all_jobs(bench: Bench, plan: _Plan, gpus: tuple[Gpu, ...], write: bool) -> Iterator[ProbeRun]:
    # The reads come first: gdsio's own data repeats, and a store could deduplicate it.
    jobs = [
        _Job(gpu, way, operation)
        for operation in (_READ, _WRITE)[: 1 + write]
        for gpu in gpus
        for way in (_DIRECT, _BOUNCE)
    ]
    jobs += [_Job(gpu, _DIRECT, _WRITE, verify=True) for gpu in gpus]
    measured: list[Measurement] = []
    broken: set[str] = set()
    indirect: set[str] = set()
    for number, job in enumerate(jobs):
        label = job.gpu.label
        if label in indirect and job.verify:
            job = job._replace(way=_BOUNCE)
        if label in broken or (label in indirect and job.way == _DIRECT):
            continue
        # One GPU that hangs must leave time for the others.
        waiting = len({each.gpu.label for each in jobs[number:]} - broken)
        limit_s = min(plan.seconds + _START_S, bench.seconds_left / min(waiting, 2))
        bench.progress(f"{label}: {job.words}")
        run = _run(bench, plan, job, limit_s)
        if "no_direct_path" in run.facts and job.way == _DIRECT:
            indirect.add(label)
        elif run.trouble is not None or run.errors:
            broken.add(label)
        measured += run.measurements
        yield run
    if notes := tuple(gain_notes(measured)):
        yield ProbeRun(probe="gds", tool="gdsio", source=plan.path, notes=notes)


def _command(bench: Bench, plan: _Plan, job: _Job) -> list[str]:
    blocks = min(plan.blocks, _VERIFIED_BLOCKS) if job.verify else plan.blocks
    command = [plan.tool, "-f", plan.file, "-d", "0", *_numa_option(bench, job.gpu)]
    command += ["-w", str(THREADS), "-s", f"{blocks}M", "-i", "1M", "-x", job.way]
    command += ["-I", job.operation]
    if job.verify:
        return [*command, "-V"]
    return [*command, "-T", str(plan.seconds), *(["-R"] if job.operation == _WRITE else [])]


def _numa_option(bench: Bench, gpu: Gpu) -> list[str]:
    """gdsio gives up if it may not run on that node, as in a job that was given other CPUs."""
    part = bench.graph.part(gpu.label)
    for node in bench.graph.cpu_nodes:
        usable = os.sched_getaffinity(0).intersection(value_or(node.cpus, ()))
        if part and node.number == part.numa and usable:
            return ["-n", str(node.number)]
    return []


def _run(bench: Bench, plan: _Plan, job: _Job, limit_s: float) -> ProbeRun:
    gpu, pci = job.gpu, value_or(job.gpu.pci, None)
    if isinstance(gpu.uuid, Missing):
        trouble = Missing(gpu.uuid.why, f"{gpu.label} has no UUID to address it by")
        return ProbeRun(probe="gds", tool="gdsio", trouble=trouble)
    env = {
        "CUDA_VISIBLE_DEVICES": gpu.uuid,
        # Or else cuFile leaves a cufile.log in the current folder.
        "CUFILE_LOGFILE_PATH": os.environ.get("CUFILE_LOGFILE_PATH", os.devnull),
        # gdsio prints GPUD even when cuFile falls back to the bounce buffer, so forbid that.
        "CUFILE_ALLOW_COMPAT_MODE": "false" if job.way == _DIRECT else "true",
        "CUFILE_FORCE_COMPAT_MODE": "false",
    }
    output = bench.run(_command(bench, plan, job), env, limit_s)
    told = parse(output.text, Asked(gpu.label, pci, plan.path, job.verify))
    facts = {"drives": " ".join(plan.drives)} if plan.drives else {}
    run = ProbeRun(probe="gds", tool="gdsio", source=output.command_line, facts=facts)
    if told.no_direct_path and job.way == _DIRECT:
        why = {"no_direct_path": told.no_direct_path, "device": gpu.label, "folder": plan.path}
        return replace(run, facts=facts | why)
    if told.errors:
        return replace(run, errors=tuple(replace(each, source="") for each in told.errors))
    if output.trouble is not None:
        detail = f"{gpu.label}, {job.words}: {output.trouble.detail}"
        return replace(run, trouble=replace(output.trouble, detail=detail))
    if output.code or not told.measurements:
        summary = f"gdsio gave no result for the {job.words}"
        error = ProbeError(
            kind=Mishap.OTHER, summary=summary, seen=output.last_words, device=gpu.label, pci=pci
        )
        return replace(run, errors=(error,))
    if job.verify:  # It is too short, and too busy comparing, for its rates to count.
        return replace(run, verified=told.verified)
    # gdsio counts only the threads that got going in time, and the two ways must stay comparable.
    asked = {"threads": str(THREADS), "size": amount(plan.blocks * BLOCK)}
    figures = (replace(each, setup=each.setup | asked) for each in told.measurements)
    return replace(run, measurements=tuple(figures))
