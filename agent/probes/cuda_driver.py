"""The CUDA driver's calls that the probe makes. Only its child process imports this."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from nodevet.agent.probes import cuda_messages as errors

_TRIALS = 3
_TRIAL_S = 0.01  # Long enough that starting and ending a batch of copies costs under 1%.
_MOST_COPIES = 64


class CudaError(Exception):
    def __init__(self, call: str, name: str, detail: str = "") -> None:
        super().__init__(f"{call}: {name}")
        self.call, self.name, self.detail = call, name, detail


class Cuda:
    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise CudaError("import", errors.NO_BINDINGS, str(error)) from None
        self.api: Any = driver
        self.by_host_clock = False
        self.call("cuInit", 0)
        devices = [self.call("cuDeviceGet", n) for n in range(self.call("cuDeviceGetCount"))]
        self.devices = {
            f"gpu-{uuid.UUID(bytes=self.call('cuDeviceGetUuid', each).bytes)}": each
            for each in devices
        }

    def call(self, name: str, *arguments: object) -> Any:
        """The call's first result, if it has any."""
        try:
            code, *results = getattr(self.api, name)(*arguments)
        except RuntimeError as error:  # The bindings load the library at their first call.
            lack = errors.NO_LIBRARY if name == "cuInit" else errors.NO_FUNCTION
            raise CudaError(name, lack, str(error)) from None
        if int(code):
            raise CudaError(name, code.name)
        return results[0] if results else None


class Device:
    """One GPU's context, with a stream, two events and two buffers of `size` bytes."""

    def __init__(self, cuda: Cuda, handle: object, size: int) -> None:
        self._cuda, self._call, self.handle, self.size = cuda, cuda.call, handle, size
        self.context = self._retain_context()
        self.use()
        self.stream = self._call("cuStreamCreate", cuda.api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._events = [self._call("cuEventCreate", 0) for _ in range(2)]
        self.outbox, self.inbox = self.allocate(), self.allocate()

    def _retain_context(self) -> object:
        api = self._cuda.api
        asked = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
        mode = self._call("cuDeviceGetAttribute", asked, self.handle)
        # Asked first, because a prohibited GPU gives the same error as a broken one.
        if mode == int(api.CUcomputemode.CU_COMPUTEMODE_PROHIBITED):
            raise CudaError("cuDeviceGetAttribute", errors.PROHIBITED)
        try:
            return self._call("cuDevicePrimaryCtxRetain", self.handle)
        except CudaError as error:
            exclusive = mode == int(api.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS)
            busy = error.name in ("CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_INVALID_DEVICE")
            raise CudaError(
                error.call, errors.TAKEN if exclusive and busy else error.name
            ) from None

    def use(self) -> None:
        """Every method below needs this GPU's context to be the current one."""
        self._call("cuCtxSetCurrent", self.context)

    def allocate(self) -> object:
        return self._call("cuMemAlloc", self.size)

    def send(self, buffer: object, host: int) -> None:
        self._call("cuMemcpyHtoDAsync", buffer, host, self.size, self.stream)

    def fetch(self, host: int, buffer: object) -> None:
        self._call("cuMemcpyDtoHAsync", host, buffer, self.size, self.stream)

    def send_to(self, peer: "Device") -> None:
        ends = (peer.inbox, peer.context, self.outbox, self.context)
        self._call("cuMemcpyPeerAsync", *ends, self.size, self.stream)

    def clear(self, buffer: object) -> None:
        self._call("cuMemsetD32Async", buffer, 0, self.size // 4, self.stream)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self.stream)

    def rate(self, copy: Callable[[], None]) -> float:
        """The best of a few batches, in bytes a second. Other load can only slow one down."""
        self._seconds(copy, 1)  # Wakes the link from power saving.
        copies = max(1, min(_MOST_COPIES, round(_TRIAL_S / self._seconds(copy, 1))))
        return self.size * copies / min(self._seconds(copy, copies) for _ in range(_TRIALS))

    def _seconds(self, copy: Callable[[], None], copies: int) -> float:
        start, end = self._events
        self.wait()
        began = time.perf_counter()
        self._call("cuEventRecord", start, self.stream)
        for _ in range(copies):
            copy()
        self._call("cuEventRecord", end, self.stream)
        self.wait()
        seconds = time.perf_counter() - began
        try:
            # An event's resolution is half a microsecond.
            return max(float(self._call("cuEventElapsedTime", start, end)) / 1000, 5e-7)
        except CudaError as error:
            if error.name != errors.NO_FUNCTION:
                raise
        # cuda-bindings 13 knows only the version of that call that came with CUDA 12.8.
        self._cuda.by_host_clock = True
        return seconds
