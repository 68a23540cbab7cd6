"""The NVML worker's plan: start NVML, find the GPUs, and listen for their Xids."""

import threading
import time
from collections.abc import Callable, Iterator

import pynvml as nv

from nodevet.agent.collectors.nvml.gate import call
from nodevet.agent.collectors.nvml.session import read_driver
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service import periods
from nodevet.agent.service.messages import Order, XidEvent
from nodevet.agent.service.rounds import Timer
from nodevet.agent.service.watch_gpu import GpuWatch
from nodevet.model.gpu import Driver, DriverState
from nodevet.model.reading import Missing, value_or

_EVENT_WAIT_MS = 10_000
_UNKNOWN_XID = 999


class DriverWatch:
    def __init__(self, tree: DirectoryTree, send: Callable[[object], None]) -> None:
        self._tree = tree
        self._listener = XidListener(send)
        self._driver: Driver | None = None  # Once it is ready.
        self._gpus: list[GpuWatch] = []
        self._timer = Timer(periods.RETRY_S)

    def due(self, order: Order) -> Iterator[Task]:
        if order.gauges:
            yield from (gpu.task for gpu in self._gpus)
        # Last, so that where one stuck GPU blocks every call, it is not the first to block.
        if self._timer.is_up(time.monotonic()):
            yield Task(("driver", ""), self._start if self._driver is None else self._recount)

    def _start(self) -> Iterator[object]:
        found = next(read_driver(self._tree))
        assert isinstance(found, tuple)
        driver, count = found
        yield found
        if driver.state is DriverState.READY:
            self._driver = driver
            self._timer = Timer(periods.COUNTERS_S)
            self._gpus = [GpuWatch(self._tree, n, self._listener.add) for n in range(count)]
            yield from (gpu.task for gpu in self._gpus)

    def _recount(self) -> Iterator[object]:
        """A new count voids every handle, and the supervisor answers it with a new worker."""
        count = call("nvmlDeviceGetCount")
        yield self._driver, count if isinstance(count, int) else len(self._gpus)


class XidListener:
    """NVML's events tell of Xids where the kernel log is closed to us."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._events: object = None
        self._gpus: dict[bytes, int] = {}  # By handle.

    def add(self, index: int, handle: object) -> None:
        if _address(handle) in self._gpus:
            return
        supported = value_or(call("nvmlDeviceGetSupportedEventTypes", handle), 0)
        if not supported & nv.nvmlEventTypeXidCriticalError:
            return
        with self._lock:
            if self._events is None:
                if isinstance(events := call("nvmlEventSetCreate"), Missing):
                    return
                self._events = events
                threading.Thread(target=self._listen, daemon=True).start()
        self._gpus[_address(handle)] = index
        kind = nv.nvmlEventTypeXidCriticalError
        if isinstance(call("nvmlDeviceRegisterEvents", handle, kind, self._events), Missing):
            del self._gpus[_address(handle)]

    def _listen(self) -> None:
        while True:
            event = call("nvmlEventSetWait_v2", self._events, _EVENT_WAIT_MS)
            if isinstance(event, Missing):
                # A lost GPU can make every wait fail at once.
                time.sleep(0.1 if event.code == nv.NVML_ERROR_TIMEOUT else 1)
            elif event.eventData != _UNKNOWN_XID and _address(event.device) in self._gpus:
                self._send(XidEvent(self._gpus[_address(event.device)], event.eventData))


def _address(handle: object) -> bytes:
    return bytes(handle)  # type: ignore[call-overload, no-any-return]
