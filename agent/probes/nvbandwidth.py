"""probe nvlink: nvbandwidth's copies to the host and between GPUs."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.placed import Placer, about, run_from, run_placed
from nodevet.evidence.probes.nvbandwidth_cases import TOOL
from nodevet.evidence.probes.nvbandwidth_text import read
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.topology.placement import Plan

_REMEDY = "build it from github.com/NVIDIA/nvbandwidth, and name its folder with --tools"
_FOLDERS = (
    "/opt/nvbandwidth",
    *(f"/usr/libexec/datacenter-gpu-manager-4/plugins/cuda{version}" for version in (13, 12)),
)
_BUFFER_MIB = 256  # Enough to fill a link, and the same in every version.
_START_S, _COPY_S = 120.0, 5.0  # What a sound node never needs, at the start and for a pair.
_SHARE_FOR_ALL = 0.6  # Of the time; the rest is for finding the GPU that hangs.
_HOST_CASES = ("host_to_device_memcpy_ce", "device_to_host_memcpy_ce")
_PEER_CASE = "device_to_device_memcpy_write_ce"


def probe_nvlink(bench: Bench) -> Iterator[ProbeRun]:
    program = bench.find_tool(TOOL, _REMEDY, *_FOLDERS)
    gpus = bench.gpus
    if isinstance(gpus, Missing) or isinstance(program, Missing):
        lack = next(each for each in (gpus, program) if isinstance(each, Missing))
        yield ProbeRun(probe="nvlink", tool=TOOL, trouble=lack)
        return
    placer = Placer(bench)

    def run(on: Sequence[Gpu], cases: Sequence[str], limit_s: float) -> ProbeRun:
        plan = placer.plan(on)
        if isinstance(plan, Missing):
            return ProbeRun(probe="nvlink", tool=TOOL, trouble=plan)
        return _run(bench, program, plan, cases, limit_s)

    bench.progress("nvbandwidth: copies to and from the host")
    hosts = run(gpus, _HOST_CASES, bench.seconds_left / (3 if len(gpus) > 1 else 1))
    sound = list(gpus)
    if len(gpus) > 1 and (hosts.errors or hosts.trouble is not None):
        # It prints nothing until a whole table is done, so each GPU runs alone to find the one.
        alone = []
        for turn, gpu in enumerate(gpus):
            bench.progress(f"nvbandwidth: {gpu.label} alone")
            alone.append(run([gpu], _HOST_CASES, bench.seconds_left / (len(gpus) - turn + 1)))
        failed = [each for each in alone if each.errors or each.trouble is not None]
        if len(failed) == len(gpus):
            yield hosts  # No one GPU is the cause.
            return
        for gpu, each in zip(gpus, alone, strict=True):
            if each in failed:
                sound.remove(gpu)
                yield about(each, gpu.label, gpu.pci if isinstance(gpu.pci, str) else None)
        figures = tuple(m for each in alone if each not in failed for m in each.measurements)
        hosts = replace(hosts, measurements=figures)
        hosts = replace(hosts, errors=(), trouble=None) if failed else hosts
    yield hosts
    if len(sound) > 1:
        bench.progress(f"nvbandwidth: copies between {len(sound)} GPUs")
        yield from _between(bench, sound, lambda on, limit_s: run(on, [_PEER_CASE], limit_s))


def _went_wrong(run: ProbeRun) -> bool:
    return bool(run.errors) or not (run.trouble is None or is_missing(run.trouble, Why.UNSUPPORTED))


def _between(
    bench: Bench, gpus: Sequence[Gpu], run: Callable[[Sequence[Gpu], float], ProbeRun]
) -> Iterator[ProbeRun]:
    """After a hang or an error: pairs, then each GPU of a bad pair with one of a good pair."""
    whole = run(gpus, bench.seconds_left * (_SHARE_FOR_ALL if len(gpus) > 2 else 1))
    if len(gpus) == 2 or not _went_wrong(whole):
        yield whole
        return

    def tried(one: Gpu, other: Gpu, runs_left: int) -> ProbeRun:
        bench.progress(f"nvbandwidth: {one.label} and {other.label} alone")
        return run([one, other], bench.seconds_left / (runs_left + 2))

    pairs = [(gpus[n], gpus[(n + 1) % len(gpus)]) for n in range(0, len(gpus), 2)]
    results = [(pair, tried(*pair, len(pairs) - n)) for n, pair in enumerate(pairs)]
    good = [gpu for pair, each in results if each.has_figures for gpu in pair]
    suspects = [g for pair, each in results if _went_wrong(each) for g in pair if g not in good]
    rest = list(gpus)
    for turn, gpu in enumerate(suspects if good else ()):
        if _went_wrong(alone := tried(gpu, good[0], len(suspects) - turn)):
            rest.remove(gpu)
            yield about(alone, gpu.label, value_or(gpu.pci, None))
    if len(rest) == len(gpus):
        bad = [" and ".join(g.label for g in pair) for pair, each in results if _went_wrong(each)]
        yield about(whole, bad[0]) if len(bad) == 1 else whole
    else:
        yield run(rest, bench.seconds_left)


def _run(bench: Bench, program: str, plan: Plan, cases: Sequence[str], limit_s: float) -> ProbeRun:
    command = [program, "--bufferSize", str(_BUFFER_MIB), "--testcase", *cases]
    count = len(plan.gpus)
    if _PEER_CASE in cases and len(bench.graph.nvlinks or ()) < count - 1:
        command += ["--testSamples", "1"]  # Over PCIe, the usual three take minutes.
    # It narrows the CPUs to each GPU's own in turn.
    hang_s = _START_S + _COPY_S * count**2
    output = run_placed(bench, command, plan, plan.variables, limit_s, hang_s)
    run = run_from(output, read, "nvlink", TOOL)
    if output.code == 0 and not run.measurements and "Waiv" in output.stdout:
        return replace(run, trouble=Missing(Why.UNSUPPORTED, "no two GPUs have peer access"))
    # It numbers the GPUs in the order of CUDA_VISIBLE_DEVICES.
    parts = {f"GPU {number}": gpu.part for number, gpu in enumerate(plan.gpus)}

    def renamed(each: Measurement) -> Measurement:
        if part := parts.get(each.device):
            each = replace(each, device=part.label, pci=part.pci)
        if part := parts.get(each.peer):
            each = replace(each, peer=part.label, peer_pci=part.pci)
        return each

    facts = run.facts
    if plan.binding.notes:
        facts = {**facts, "unplaced": ",".join(part.label for part in parts.values())}
    return replace(run, measurements=tuple(map(renamed, run.measurements)), facts=facts)
