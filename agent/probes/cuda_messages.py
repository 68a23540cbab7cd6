"""What the GPU probe and its CUDA process tell each other, as lines of JSON."""

from enum import Enum
from typing import TypeAlias

from msgspec import Struct


class Task(Enum):
    START = "start"  # Load the driver's library.
    OPEN = "open"  # A context, and buffers on the GPU and the host.
    HOST = "host"
    MEMORY = "memory"
    PEER = "peer"


class Step(Struct, frozen=True, array_like=True):
    task: Task
    gpus: tuple[int, ...] = ()  # Places in the probe's list of GPUs; the sender first.


class Target(Struct, frozen=True):
    uuid: str
    numa: int | None
    cpus: tuple[int, ...]


class Plan(Struct, frozen=True):
    targets: dict[int, Target]
    steps: tuple[Step, ...]
    memory_bytes: int | None  # To test on each GPU. None is all that is free.


class Began(Struct, frozen=True, tag=True):
    """A long step repeats it, to show that it is moving."""

    step: Step


class Ended(Struct, frozen=True, tag=True):
    step: Step
    rates: dict[str, float] = {}
    wrong: str = ""  # How the data differed.
    checked_bytes: int = 0
    local: bool = True  # The host's buffers are on the GPU's NUMA node.
    direct: bool = True  # The pair has peer access.
    by_host_clock: bool = False


class Failed(Struct, frozen=True, tag=True):
    step: Step
    call: str
    error: str  # CUDA's name for it, or one of those below.
    detail: str = ""


class Finished(Struct, frozen=True, tag=True):
    pass


Message: TypeAlias = Began | Ended | Failed | Finished

NO_BINDINGS, NO_LIBRARY, NO_FUNCTION = "no bindings", "no library", "no function"
UNLISTED, PROHIBITED, TAKEN = "unlisted", "prohibited", "taken"
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
# After any other error CUDA may be unusable, until a new process starts it again.
REFUSALS = (PROHIBITED, TAKEN, OUT_OF_MEMORY)
