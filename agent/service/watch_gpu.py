"""Keeps one GPU's readings fresh, each at its own period."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import pynvml as nv
from msgspec.structs import replace

from nodevet.agent.collectors.nvml import gpu as readers
from nodevet.agent.collectors.nvml import links, memory
from nodevet.agent.collectors.nvml.gate import FieldKey, call
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service import periods
from nodevet.agent.service.rounds import Timer
from nodevet.agent.service.steady_device import SteadyDevice
from nodevet.agent.service.workloads import read_users
from nodevet.model.gpu import Gpu
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, is_missing, value_or

# A change in any of these, or in a link's state, has the counters read at once.
_ALARMS: tuple[FieldKey, ...] = (
    nv.NVML_FI_DEV_ECC_DBE_VOL_TOTAL,
    nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    nv.NVML_FI_DEV_POWER_CURRENT_LIMIT,
    # Before Hopper a link's state is a slow call of its own, too dear to make every round.
    nv.NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT,
)
_UNLISTED = Missing(Why.ABSENT, "the driver no longer lists the GPU")
_MEMORY_TEMPERATURE = (nv.NVML_FI_DEV_MEMORY_TEMP,)


class GpuWatch:
    def __init__(self, tree: DirectoryTree, index: int, listen: Callable[[int, object], None]):
        self.task = Task(("gpu", str(index)), self._read)
        self._tree, self._index, self._listen = tree, index, listen
        self._gpu = Gpu()
        self._device: SteadyDevice | None = None
        self._inventory = Timer(periods.INVENTORY_S)
        self._counters = Timer(periods.COUNTERS_S)
        self._retry = Timer(periods.RETRY_S)
        self._inforom: Reading[bool] = UNTOLD
        self._inforom_due = 0.0
        self._alarm_keys = _ALARMS
        self._alarms: object = None
        self._pids: list[int] | None = None

    def _read(self) -> Iterator[object]:
        now, before = time.monotonic(), self._gpu
        if self._device is None and not self._retry.is_up(now):
            return
        whole = self._inventory.is_up(now) or self._device is None
        if self._device is not None and not whole:
            self._gpu = self._read_gauges(self._device, now)
            # A handle that has gone void says that the GPU supports nothing.
            whole = _is_void(self._gpu) and not _is_void(before)
        if whole:
            yield from self._read_all(now)
        if self._gpu.trouble is not None:
            self._device = None
        yield self._gpu
        if self._gpu.processes is not before.processes:
            processes = value_or(self._gpu.processes, None)
            pids = [process.pid for process in processes or ()]
            if pids != self._pids:
                self._pids = pids
                yield Task(("users", str(self._index)), partial(read_users, self._tree, self._gpu))

    def _read_all(self, now: float) -> Iterator[Gpu]:
        gpu = Gpu()
        for gpu in readers.read_gpu(self._index):
            yield gpu
            if gpu.processes != UNTOLD and now < self._inforom_due:
                break  # All that is left is to validate the InfoROM, which reads flash.
        if gpu.inforom_valid != UNTOLD:
            self._inforom = gpu.inforom_valid
            # Each GPU in a minute of its own, so that none waits behind the others.
            self._inforom_due = now + periods.INFOROM_S + self._index * periods.INVENTORY_S
        if is_missing(gpu.trouble, Why.UNSUPPORTED):  # Its index is past the driver's last.
            gpu = replace(gpu, trouble=_UNLISTED)
        self._gpu, self._pids = gpu, None
        if gpu.trouble is not None:
            return
        self._gpu = replace(gpu, inforom_valid=self._inforom)
        handle = call("nvmlDeviceGetHandleByIndex", self._index)
        if isinstance(handle, Missing):
            self._device = None
            return
        self._listen(self._index, handle)
        self._device = device = SteadyDevice(handle)
        keys = [(nv.NVML_FI_DEV_NVLINK_GET_STATE, link.index) for link in value_or(gpu.nvlinks, ())]
        states = device.fields(keys)
        self._alarm_keys = (*_ALARMS, *(key for key in keys if isinstance(states[key], int)))
        # What changed before this first look at the alarms is found by the next read of counters.
        self._alarms = None

    def _read_gauges(self, device: SteadyDevice, now: float) -> Gpu:
        gpu = readers.with_activity(device, self._gpu)
        alarms = device.fields(self._alarm_keys)
        if self._alarms is not None and alarms != self._alarms:
            device.forget()
        if self._counters.is_up(now) or alarms != self._alarms:
            self._alarms = alarms
            fields = device.fields(readers.FIELDS)
            gpu = readers.with_limits(device, gpu, fields)
            gpu = links.with_links(device, memory.with_memory_health(device, gpu, fields), fields)
            gpu = readers.with_processes(device, gpu)
        else:
            gpu = self._with_heat(device, gpu)
            if gpu.memory_used_bytes != self._gpu.memory_used_bytes:
                gpu = readers.with_processes(device, gpu)
        trouble = readers.core_failure(gpu) if device.lost is None else device.lost
        return gpu if trouble is None else Gpu(source="NVML", index=self._index, trouble=trouble)

    def _with_heat(self, device: SteadyDevice, gpu: Gpu) -> Gpu:
        """The margin goes with the temperature: the checks add the two to find the limit."""
        degrees = gpu.memory_temperature_c
        if not isinstance(degrees, Missing):
            degrees = device.fields(_MEMORY_TEMPERATURE)[_MEMORY_TEMPERATURE[0]]
        return replace(
            gpu, memory_temperature_c=degrees, thermal_margin_c=device.get("MarginTemperature")
        )


def _is_void(gpu: Gpu) -> bool:
    return is_missing(gpu.memory_total_bytes, Why.UNSUPPORTED) and is_missing(
        gpu.temperature_c, Why.UNSUPPORTED
    )
