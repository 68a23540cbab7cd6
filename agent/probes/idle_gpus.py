"""Which GPUs a probe may load."""

import os

from nodevet.checks.node import Node
from nodevet.checks.phrases import listed
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.topology.placement_gpus import VISIBLE, given_gpus, gpu_list, named_gpus

_REMEDY = "wait for the job, use --force, or give nodevet probe the idle GPUs with --gpus"


def chosen_gpus(node: Node, names: str | None) -> Reading[tuple[Gpu, ...]]:
    """Inside a job, only the job's own."""
    if isinstance(gpus := node.snapshot.gpus, Missing):
        return gpus
    given = given_gpus(gpus, os.environ) if gpus and VISIBLE in os.environ else list(gpus)
    wanted = (
        [g for g in node.gpus if g in given] if names is None else named_gpus(names, gpus, given)
    )
    usable = tuple(gpu for gpu in wanted if gpu.trouble is None)
    troubles = [gpu.trouble for gpu in wanted if gpu.trouble is not None]
    return usable or next(iter(troubles), Missing(Why.UNSUPPORTED, "there is no GPU to load"))


def refusal(node: Node, gpus: tuple[Gpu, ...], just_probed: bool = False) -> Missing | None:
    """All or none: GPUs share links, so a load on an idle one slows a busy one's job."""
    uses = {gpu.label: use for gpu in gpus if (use := _use_of(gpu, node, just_probed))}
    if not uses:
        return None
    return Missing(
        Why.DENIED, f"refused to load busy {gpu_list(uses)}: {next(iter(uses.values()))}", _REMEDY
    )


def _use_of(gpu: Gpu, node: Node, just_probed: bool) -> str | None:
    if processes := value_or(gpu.processes, ()):
        names = (f"{value_or(each.name, 'a process')} (pid {each.pid})" for each in processes)
        return f"in use by {listed(names, 2)}"
    # A container sees no process of another's, but it sees their work.
    if (held := value_or(gpu.memory_used_bytes, 0) >> 20) > node.thresholds.memory_held_mib:
        return f"{held:,} MiB of its memory is in use"
    # Utilisation is a mean over the recent past, so our own load lingers in it.
    busy = value_or(gpu.utilization_percent, 0)
    if busy >= node.thresholds.busy_percent and not just_probed:
        return f"it is {busy}% busy"
    if isinstance(gpu.processes, Missing) and isinstance(gpu.memory_used_bytes, Missing):
        return f"nothing tells whether it is idle ({gpu.processes.detail})"
    return None
