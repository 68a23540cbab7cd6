"""Reads a GPU's registration with the NVSwitch fabric."""

import ctypes
import time
from typing import Any

import pynvml as nv
from msgspec.structs import replace

from nodevet.agent.collectors.nvml.gate import Device
from nodevet.agent.collectors.tasks import entering
from nodevet.model.gpu import Fabric, FabricState, Gpu
from nodevet.model.reading import Missing, Reading, Why

_FABRIC_STATES = {
    nv.NVML_GPU_FABRIC_STATE_NOT_STARTED: FabricState.NOT_STARTED,
    nv.NVML_GPU_FABRIC_STATE_IN_PROGRESS: FabricState.IN_PROGRESS,
    nv.NVML_GPU_FABRIC_STATE_COMPLETED: FabricState.COMPLETED,
}
# Two bits each in healthMask, where 1 is true and 2 is false.
_HEALTH_FLAGS = {
    0: "degraded bandwidth",
    2: "route recovery in progress",
    4: "route unhealthy",
    6: "access timeout recovery",
}
_SUMMARY_PROBLEMS = {2: "unhealthy", 3: "limited capacity"}
_REREADS = 3
_PAUSE_S = 0.5


def once_registered(device: Device, gpu: Gpu) -> Gpu:
    """Without persistence mode it may be we who woke the GPU, and it then registers afresh."""
    for _ in range(_REREADS if gpu.persistence is False else 0):
        if isinstance(gpu.fabric, Missing) or gpu.fabric.state is FabricState.COMPLETED:
            break
        entering("")
        time.sleep(_PAUSE_S)
        gpu = replace(gpu, fabric=read_fabric(device))
    return gpu


def read_fabric(device: Device) -> Reading[Fabric]:
    for call, info in (
        ("GpuFabricInfoV", nv.c_nvmlGpuFabricInfo_v3_t()),
        ("GpuFabricInfoV", nv.c_nvmlGpuFabricInfo_v2_t()),
        ("GpuFabricInfo", nv.c_nvmlGpuFabricInfo_t()),
    ):
        result = device.get(call, ctypes.byref(info))
        if not isinstance(result, Missing):
            return _decode_fabric(info)
        reason = result
        if reason.why is not Why.ABSENT and reason.code != nv.NVML_ERROR_INVALID_ARGUMENT:
            break
    return reason


def _decode_fabric(info: Any) -> Reading[Fabric]:
    if info.state not in _FABRIC_STATES:
        return Missing(Why.UNSUPPORTED, "the GPU is not on an NVSwitch fabric")
    state = _FABRIC_STATES[info.state]
    if state is not FabricState.COMPLETED:  # The other members are not valid yet.
        return Fabric(state=state)
    mask = getattr(info, "healthMask", 0)
    problems = [name for shift, name in _HEALTH_FLAGS.items() if mask >> shift & 3 == 1]
    if mask >> 8 & 0xF > 1:
        problems.append("incorrect configuration")
    if summary := _SUMMARY_PROBLEMS.get(getattr(info, "healthSummary", 0)):
        problems.append(summary)
    return Fabric(
        state=state,
        error=str(nv.NVMLError(info.status)) if info.status else "",
        problems=tuple(problems),
        cluster=bytes(info.clusterUuid).hex(),
        clique=info.cliqueId,
    )
