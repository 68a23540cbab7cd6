"""Which GPUs a process was given, and which of them a user or a launcher means."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nodevet.model.cpus import format_list, parse_list
from nodevet.model.errors import InputError
from nodevet.model.gpu import Gpu
from nodevet.model.pci import pci_address
from nodevet.model.reading import Why, is_missing, value_or

VISIBLE = "CUDA_VISIBLE_DEVICES"
# Innermost first: torchrun or mpirun often runs inside a Slurm step.
RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_NUMBER = re.compile(r"[0-9]{1,6}")


class Rank(NamedTuple):
    number: int
    variable: str | None  # Where the program itself can read that number.


def read_rank(text: str, environment: Mapping[str, str]) -> Rank:
    variable = next((name for name in RANK_VARIABLES if environment.get(name)), None)
    told = environment[variable].strip() if variable else ""
    source, text = (variable, told) if text == "auto" else ("--local-rank", text.strip())
    if source is None:
        raise InputError(
            f"--local-rank auto: none of {', '.join(RANK_VARIABLES)} is set",
            help="start nodevet from torchrun, srun or mpirun, or give the rank as a number",
        )
    if not _NUMBER.fullmatch(text):
        also = " or auto" if source == "--local-rank" else ""
        raise InputError(f"{source} must be a whole number{also}, not {text!r}")
    return Rank(int(text), variable if _NUMBER.fullmatch(told) and int(told) == int(text) else None)


def is_task_share(rank: Rank, given: Sequence[Gpu], environment: Mapping[str, str]) -> bool:
    """srun --gpus-per-task and --gpu-bind show each task its own GPUs alone."""
    per_task = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    return rank.variable == "SLURM_LOCALID" and str(len(given)) in ("1", per_task)


def given_gpus(gpus: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
    """Those that CUDA would show, in its order. NVML obeys a device cgroup, but not CUDA's list."""
    reachable = [gpu for gpu in gpus if not is_missing(gpu.trouble, Why.DENIED)]
    if (listed := environment.get(VISIBLE)) is None:
        return reachable
    entries = [entry.strip() for entry in listed.split(",")]
    if entries[0].startswith("MIG-"):
        raise InputError(f"{VISIBLE} names a MIG instance, and only whole GPUs can be placed")
    given: list[Gpu] = []
    for entry in entries:
        numbered = _NUMBER.fullmatch(entry)
        found = reachable[int(entry) : int(entry) + 1] if numbered else _by_uuid(reachable, entry)
        if len(found) != 1 or found[0] in given:
            break  # CUDA too stops at the first entry that it cannot use.
        given += found
    if not given:
        raise InputError(f"{VISIBLE} is {listed!r}, which leaves this process no GPU")
    mixed = len({gpu.name for gpu in reachable if isinstance(gpu.name, str)}) > 1
    by_speed = mixed and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    if by_speed and len(given) < len(reachable) and any(map(_NUMBER.fullmatch, entries)):
        raise InputError(
            f"cannot tell which GPUs {VISIBLE}={listed} means: CUDA numbers unlike GPUs by speed",
            help="set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list the GPUs by UUID",
        )
    return given


def named_gpus(text: str, gpus: Sequence[Gpu], given: Sequence[Gpu]) -> list[Gpu]:
    """From indexes as nvidia-smi has them, ranges, UUIDs and PCI addresses."""
    words = text.replace(",", " ").split()
    if not words:
        raise InputError("--gpus names no GPU", help="give a list, such as: --gpus 4,5")
    named: list[Gpu] = []
    for gpu in (gpu for word in words for gpu in _named(word, gpus)):
        if gpu in named:
            raise InputError(f"--gpus names {gpu.label} twice")
        if gpu not in given:
            raise InputError(
                f"--gpus: {gpu.label} was not given to this process",
                help=f"{VISIBLE} or the job's cgroup allows GPU {_indexes(given)}",
            )
        named.append(gpu)
    return named


def _named(word: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    in_view = f"this process sees GPU {_indexes(gpus)}, numbered as nvidia-smi shows them here"
    if numbers := parse_list(word):
        by_index = {gpu.index: gpu for gpu in gpus}
        if absent := [number for number in numbers if number not in by_index]:
            raise InputError(f"--gpus: there is no GPU {format_list(absent)}", help=in_view)
        return [by_index[number] for number in numbers]
    address = pci_address(word)
    found = [gpu for gpu in gpus if gpu.pci == address] if address else _by_uuid(gpus, word)
    if len(found) > 1:
        raise InputError(f"--gpus: {word} starts the UUIDs of GPU {_indexes(found)}")
    if not found:
        raise InputError(f"--gpus: {word!r} is no GPU's index, UUID or PCI address", help=in_view)
    return found


def _by_uuid(gpus: Sequence[Gpu], start: str) -> list[Gpu]:
    if not start.lower().startswith("gpu-"):
        return []
    return [gpu for gpu in gpus if value_or(gpu.uuid, "").lower().startswith(start.lower())]


def gpu_list(labels: Iterable[str]) -> str:
    """GPU 0, GPU 1 and GPU 2 become GPU 0-2."""
    return "GPU " + format_list(int(label.removeprefix("GPU ")) for label in labels)


def _indexes(gpus: Sequence[Gpu]) -> str:
    return format_list(gpu.index for gpu in gpus if gpu.index is not None)
