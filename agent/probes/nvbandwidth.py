"""probe nvlink: nvbandwidth's copies to the host and between GPUs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.placed import Placer, about, on_cpus, run_from
from nodevet.evidence.probes.nvbandwidth_cases import TOOL
from nodevet.evidence.probes.nvbandwidth_text import read
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.model.reading import Missing, Why
from nodevet.topology.placement import Plan

_REMEDY = "build it from github.com/NVIDIA/nvbandwidth, and name its folder with --tools"
_FOLDERS = (
    "/opt/nvbandwidth",
    *(f"/usr/libexec/datacenter-gpu-manager-4/plugins/cuda{version}" for version in (13, 12)),
)
_BUFFER_MIB = 256  # Enough to fill a link, and the same in every version.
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
        yield run(sound, [_PEER_CASE], bench.seconds_left)


def _run(bench: Bench, program: str, plan: Plan, cases: Sequence[str], limit_s: float) -> ProbeRun:
    command = [program, "--bufferSize", str(_BUFFER_MIB), "--testcase", *cases]
    with on_cpus(plan.binding.cpus):  # It narrows these to each GPU's own in turn.
        output = bench.run(command, plan.variables, limit_s)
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
