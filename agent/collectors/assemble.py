"""Puts what the workers sent, whole or cut short, into one snapshot."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from nodevet.agent.collectors.host import Boot
from nodevet.agent.collectors.tasks import Key
from nodevet.agent.collectors.workers import Result
from nodevet.model.gpu import Driver, DriverState, Gpu
from nodevet.model.host import Disk, Host, NvmeController
from nodevet.model.pci import PciDevice, Role
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or
from nodevet.model.snapshot import Snapshot

S = TypeVar("S", bound=Struct)
Results = Mapping[Key, Result]


def assemble(results: Results) -> Snapshot:
    boot = value_or(_whole(results, "boot"), Boot(None, None))
    host = _part(results, ("host", ""), Host())
    pci = _section(results, "pci", lambda name: PciDevice(address=name))
    nics = _section(results, "nic", lambda name: Nic(name=name))
    driver, gpus = _driver_and_gpus(results)
    if isinstance(gpus, tuple) and host.sees_all_gpus is True:
        gpus = _locate_silent_gpus(gpus, value_or(pci, ()))
    complete = {
        "gpus": isinstance(gpus, tuple) and host.sees_all_gpus is True,
        "pci": bool(value_or(pci, ())) and not any(_is_unidentified(d) for d in value_or(pci, ())),
        # A network namespace can hide RDMA devices.
        "nics": isinstance(nics, tuple) and not host.in_container,
    }
    return Snapshot(
        hostname=boot.hostname,
        boot_id=boot.boot_id,
        complete=frozenset(section for section, whole in complete.items() if whole),
        driver=driver,
        gpus=gpus,
        pci=pci,
        nics=nics,
        nvme=_section(results, "nvme", lambda name: NvmeController(name=name)),
        memory_controllers=_whole(results, "edac"),
        disks=_section(
            results,
            "disk",
            lambda name: Disk(mount=name, device="", filesystem="", read_only=False),
        ),
        mounts=_whole(results, "mounts"),
        gds=_whole(results, "gds"),
        numa_nodes=_whole(results, "numa"),
        chassis=_whole(results, "chassis"),
        host=host,
        log=_whole(results, "log"),
        stalls=tuple(result.stall for result in results.values() if result.stall),
        crashes=tuple(
            f"{' '.join(key).strip()}: {result.crash}"
            for key, result in results.items()
            if result.crash
        ),
    )


def _is_unidentified(device: PciDevice) -> bool:
    return isinstance(device.vendor, Missing) or isinstance(device.class_code, Missing)


def _whole(results: Results, area: str) -> Any:
    result = results.get((area, ""))
    if result is None:
        return UNTOLD
    return result.trouble if result.value is None else result.value


def _part(results: Results, key: Key, blank: S) -> S:
    """The part as far as it was read. What was not reached says why."""
    result = results.get(key, Result())
    part = result.value if isinstance(result.value, type(blank)) else blank
    return part if result.trouble is None else _with_reason(part, result.trouble)


def _with_reason(part: S, reason: Missing) -> S:
    changes: dict[str, Any] = {}
    for name in part.__struct_fields__:
        value = getattr(part, name)
        if value == UNTOLD or (name == "trouble" and value is None):
            changes[name] = reason
        elif name == "ports":
            changes[name] = tuple(_with_reason(port, reason) for port in value)
    return replace(part, **changes)


def _section(results: Results, area: str, blank: Callable[[str], S]) -> Reading[tuple[S, ...]]:
    names = _whole(results, area)
    if isinstance(names, Missing):
        return names
    return tuple(_part(results, (area, name), blank(name)) for name in names)


def _driver_and_gpus(results: Results) -> tuple[Driver, Reading[tuple[Gpu, ...]]]:
    found = _whole(results, "driver")
    if isinstance(found, Missing):
        return Driver(state=found), found
    driver, count = found
    if isinstance(driver.state, Missing):
        return driver, driver.state
    if driver.state is DriverState.NO_LIBRARY:
        remedy = "install the NVIDIA driver, or give this container the NVIDIA runtime"
        return driver, Missing(Why.ABSENT, "libnvidia-ml.so.1 was not found", remedy)
    if driver.state is not DriverState.READY:
        return driver, Missing(Why.FAILED, "the NVIDIA driver does not work")
    return driver, tuple(_gpu(results, index) for index in range(count))


def _gpu(results: Results, index: int) -> Gpu:
    gpu = _part(results, ("gpu", str(index)), Gpu(source="NVML", index=index))
    if gpu.trouble is not None:
        gpu = _with_reason(gpu, gpu.trouble)
    users = results.get(("users", str(index)), Result()).value
    return replace(gpu, processes=users) if isinstance(users, tuple) else gpu


def _locate_silent_gpus(gpus: tuple[Gpu, ...], pci: tuple[PciDevice, ...]) -> tuple[Gpu, ...]:
    """A lost GPU does not give its address, but NVML numbers GPUs in the order of the bus."""
    claimed = {gpu.pci for gpu in gpus if isinstance(gpu.pci, str)}
    spare = [
        device
        for device in pci
        if device.role is Role.GPU
        and device.address not in claimed
        and not device.virtual_function
        and value_or(device.driver, "nvidia") == "nvidia"
    ]
    if len(spare) != len(gpus) - len(claimed):
        return gpus
    found = iter(spare)
    return tuple(gpu if isinstance(gpu.pci, str) else _at(gpu, next(found)) for gpu in gpus)


def _at(gpu: Gpu, device: PciDevice) -> Gpu:
    return replace(gpu, pci=device.address, device_id=device.device)
