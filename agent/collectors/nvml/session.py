"""Starts NVML and lists the GPUs."""

from collections.abc import Iterator
from functools import partial

import pynvml

from nodevet.agent.collectors.nvml.gate import call, then
from nodevet.agent.collectors.nvml.gpu import read_gpu
from nodevet.agent.collectors.processes import describe
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.model.gpu import Driver, DriverState, Gpu, GpuProcess
from nodevet.model.reading import Missing, Why, value_or

_STATE_BY_ERROR = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: DriverState.NO_LIBRARY,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: DriverState.NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: DriverState.MISMATCH,
}
_WITHHELD = (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM)


def read_driver(tree: DirectoryTree) -> Iterator[object]:
    """Yields the driver with the number of GPUs, then a task for each GPU."""
    started = call("nvmlInit")
    count = started if isinstance(started, Missing) else call("nvmlDeviceGetCount")
    if isinstance(count, Missing):
        yield _failed(count), 0
        return
    driver = Driver(
        source="NVML",
        state=DriverState.READY,
        version=call("nvmlSystemGetDriverVersion"),
        library_version=call("nvmlSystemGetNVMLVersion"),
        cuda_version=then(
            call("nvmlSystemGetCudaDriverVersion"), lambda v: f"{v // 1000}.{v % 1000 // 10}"
        ),
    )
    yield driver, count
    for index in range(count):
        yield Task(("gpu", str(index)), partial(_read_gpu_and_users, tree, index))


def _failed(error: Missing) -> Driver:
    if error.code in _WITHHELD:
        remedy = "run as root, or outside the container or job"
        return Driver(source="NVML", state=Missing(Why.DENIED, "NVML denies access", remedy))
    if error.why is Why.ABSENT:
        return Driver(source="NVML", state=error)
    if error.why is Why.UNSUPPORTED:
        refused = Missing(Why.ABSENT, "NVML does not support listing the GPUs", code=error.code)
        return Driver(source="NVML", state=refused)
    words = f"{pynvml.NVMLError(error.code)} (NVML error {error.code})"
    state = _STATE_BY_ERROR.get(error.code, DriverState.BROKEN)
    return Driver(source="NVML", state=state, error=words)


def _read_gpu_and_users(tree: DirectoryTree, index: int) -> Iterator[object]:
    gpu = Gpu()
    for gpu in read_gpu(index):
        yield gpu
    if processes := value_or(gpu.processes, ()):
        # A task of its own: a slow user directory must not look like a hung GPU.
        yield Task(("users", str(index)), partial(_describe_all, tree, processes))


def _describe_all(tree: DirectoryTree, processes: tuple[GpuProcess, ...]) -> Iterator[object]:
    yield tuple(describe(tree, process) for process in processes)
