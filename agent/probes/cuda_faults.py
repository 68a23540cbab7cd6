"""What an error of CUDA's means, and which part is to blame for it."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodevet.agent.probes import cuda_messages as errors
from nodevet.agent.probes.cuda_messages import Failed, Step, Task
from nodevet.checks.phrases import listed
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Mishap, ProbeError
from nodevet.model.reading import Missing, Why, value_or

_INSTALL = f"{shlex.quote(sys.executable)} -m pip install"  # A bare pip may be another Python's.
_CANNOT_TEST = {
    errors.NO_BINDINGS: Missing(
        Why.ABSENT, "cuda-bindings is not installed", f"{_INSTALL} cuda-bindings"
    ),
    errors.NO_LIBRARY: Missing(
        Why.ABSENT,
        "the driver's libcuda.so.1 cannot be loaded, or is older than CUDA 12",
        "install driver 525 or later; in a container, add compute to NVIDIA_DRIVER_CAPABILITIES",
    ),
    errors.NO_FUNCTION: Missing(
        Why.ABSENT,
        "this cuda-bindings needs a newer driver",
        f"{_INSTALL} 'cuda-bindings<13', which works from driver 525 on",
    ),
    "CUDA_ERROR_STUB_LIBRARY": Missing(
        Why.ABSENT,
        "libcuda.so.1 is the toolkit's stub",
        "take the stubs folder out of LD_LIBRARY_PATH",
    ),
    errors.PROHIBITED: Missing(
        Why.DENIED, "its compute mode is Prohibited", "nvidia-smi -c DEFAULT allows contexts"
    ),
    errors.TAKEN: Missing(
        Why.DENIED, "another process holds it in exclusive mode", "probe it when it is free"
    ),
    errors.OUT_OF_MEMORY: Missing(
        Why.FAILED, "too little memory is free on the GPU or the host", "probe it when it is idle"
    ),
}
# The probe runs no kernel of its own, so no program's bug explains these.
_HARDWARE = {
    "CUDA_ERROR_ECC_UNCORRECTABLE": "an uncorrectable memory error",
    "CUDA_ERROR_NVLINK_UNCORRECTABLE": "an uncorrectable NVLink error",
    "CUDA_ERROR_CONTAINED": "an exception that the GPU contained",
    "CUDA_ERROR_HARDWARE_STACK_ERROR": "an exception on the GPU",
    "CUDA_ERROR_LAUNCH_FAILED": "an exception on the GPU",
}
NOT_READY = "CUDA_ERROR_SYSTEM_NOT_READY"
_UNKNOWN = "CUDA_ERROR_UNKNOWN"
_ADVICE = {
    NOT_READY: "start nvidia-fabricmanager, of the driver's version, and read its log",
    _UNKNOWN: "see that the nvidia_uvm module is loaded and /dev/nvidia-uvm can be opened",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "install the libcuda that matches the kernel's driver",
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": "take cuda-compat out of the library path",
    "CUDA_ERROR_DEVICE_UNAVAILABLE": "reset the GPU if no process holds it",
    errors.UNLISTED: "see that this user may open the GPU's device file, and that MIG is off",
}
DOING = {
    Task.START: "starting CUDA",
    Task.OPEN: "making a context",
    Task.HOST: "copying to and from the host",
    Task.MEMORY: "testing GPU memory",
    Task.PEER: "copying between GPUs",
}
_WRONG = {
    Task.HOST: "data came back changed from a copy to the GPU",
    Task.MEMORY: "a pattern came back changed from GPU memory",
    Task.PEER: "data arrived changed from a copy between GPUs",
}
_EVERY_PAIR = (
    "turn off ACS on the PCIe switches, or put the IOMMU in passthrough, and probe again; "
    "NCCL_P2P_DISABLE=1 keeps jobs off this path meanwhile"
)


class Problem(NamedTuple):
    step: Step
    kind: Mishap
    summary: str
    seen: str
    error: str = ""


def refusal(failed: Failed) -> Missing | None:
    """Why no test was possible, where that says nothing against the hardware."""
    return _CANNOT_TEST.get(failed.error)


def from_error(failed: Failed) -> Problem:
    step, error = failed.step, failed.error
    seen, doing = f"{failed.call}: {error}", DOING[step.task]
    if error in _HARDWARE:
        return Problem(step, Mishap.DEVICE, f"{_HARDWARE[error]} while {doing}", seen, error)
    if error == NOT_READY:
        summary = "CUDA will not start, since the NVLink fabric is not ready"
        return Problem(step, Mishap.DEVICE, summary, seen, error)
    if error == errors.UNLISTED:
        summary = "CUDA does not list a GPU that NVML does"
        return Problem(step, Mishap.OTHER, summary, "no device has its UUID", error)
    return Problem(step, Mishap.OTHER, f"an error while {doing}", seen, error)


def from_wrong_data(step: Step, seen: str) -> Problem:
    return Problem(step, Mishap.WRONG_DATA, _WRONG[step.task], seen)


def blame(
    problems: Sequence[Problem], gpus: Sequence[Gpu], others_work: bool
) -> Iterator[ProbeError]:
    """One error for each part at fault, however many of the steps touched it."""
    alike: dict[tuple[Mishap, str, str], list[Problem]] = {}
    for each in problems:
        if each.error == _UNKNOWN and others_work:  # The host's set-up would stop them all.
            each = each._replace(kind=Mishap.DEVICE, error="")
        alike.setdefault((each.kind, each.summary, each.error), []).append(each)
    for group in alike.values():
        first = group[0]
        places = list(dict.fromkeys(frozenset(each.step.gpus) for each in group))
        shared = frozenset.intersection(*places)
        everywhere = not places[0] or 1 < len(gpus) == len(frozenset.union(*places))
        if first.step.task is not Task.PEER and not everywhere:
            yield from (_error([each], gpus, *each.step.gpus) for each in group)
        elif len(shared) == 1:
            yield _error(group, gpus, *shared)
        elif everywhere and not shared:
            yield _error(group, gpus)
        else:
            for place in places:
                own = [each for each in group if frozenset(each.step.gpus) == place]
                yield _error(own, gpus, *own[0].step.gpus)


def name_of(places: Sequence[int], gpus: Sequence[Gpu]) -> str:
    return " to ".join(gpus[place].label for place in places)


def _error(group: Sequence[Problem], gpus: Sequence[Gpu], *culprits: int) -> ProbeError:
    first = group[0]
    where = dict.fromkeys(name_of(each.step.gpus, gpus) for each in group)
    unsafe_peers = not culprits and first.step.task is Task.PEER and first.kind is Mishap.WRONG_DATA
    return ProbeError(
        kind=first.kind,
        summary=first.summary,
        seen=first.seen + (f" ({listed(where, 4)})" if len(where) > 1 else ""),
        device=name_of(culprits, gpus),
        pci=value_or(gpus[culprits[0]].pci, None) if len(culprits) == 1 else None,
        advice=_EVERY_PAIR if unsafe_peers else _ADVICE.get(first.error, ""),
    )
