"""The node as the workers last described it."""

import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from nodevet.agent.collectors.assemble import assemble
from nodevet.agent.collectors.tasks import Key
from nodevet.agent.collectors.workers import Result
from nodevet.agent.service.identities import Identities
from nodevet.agent.service.messages import Held, Patch, Round
from nodevet.agent.service.periods import OTHER_AREAS_S, STALE_S, TIMEOUT_S
from nodevet.agent.service.significance import matters, sets_off
from nodevet.model.events import KernelLog
from nodevet.model.gpu import Gpu
from nodevet.model.history import Workload
from nodevet.model.metrics import Series, device_labels, gpu_readings, port_readings, samples_of
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD, Missing, Reading, value_or
from nodevet.model.snapshot import Snapshot

DRIVER: Key = ("driver", "")
_NVML_AREAS = ("driver", "gpu", "users", "workloads")
_REST: Key = ("", "")


def worker_of(key: Key) -> str:
    return "nvml" if key[0] in _NVML_AREAS else "sysfs"


class Picture:
    def __init__(self, identities: Identities) -> None:
        self.values: dict[Key, Any] = {}
        self.held: dict[Key, Held] = {}
        self.samples: dict[Series, float] = {}  # Changed in place.
        self.labels: dict[str, str] = {}
        self.urgent = False  # Something has changed that is worth judging at once.
        self.refresh: set[str] = set()  # Areas that a change elsewhere has put in doubt.
        self._identities = identities
        self._crashes: dict[Key, str] = {}
        self._silent: set[str] = set()  # Workers.
        self._sampled: dict[object, list[Series]] = {}
        self._snapshot: Snapshot | None = None  # Its GPUs and adapters may be out of date.
        self._outdated = False

    @property
    def gpu_count(self) -> int:
        found = self.values.get(DRIVER)
        return found[1] if isinstance(found, tuple) else 0

    def take(self, worker: str, news: Round) -> None:
        if worker in self._silent:
            self._silent.discard(worker)
            self._resample_all(worker)
        if news.held or self.held:
            self._take_held(worker, news.held)
        for key, crash in news.crashes.items():
            self.crashed(key, crash)
        for key, value in news.values.items():
            old = self.values.get(key)
            changed = value.fields if isinstance(value, Patch) else None
            if changed is not None:
                value = replace(self.values[key], **changed)
            self.values[key] = value
            self._crashes.pop(key, None)
            if matters(key, old, value, changed):
                self.urgent, self._snapshot = True, None
                self.refresh |= sets_off(key, old, value)
                if isinstance(value, Gpu):
                    self._identities.learn(value, self.gpu_count)
            self._sample(key, links=changed is None or "nvlinks" in changed or "uuid" in changed)

    def _take_held(self, worker: str, held: dict[Key, Held]) -> None:
        before = self.held
        self.held = {key: each for key, each in before.items() if worker_of(key) != worker} | held
        for key in {*before, *self.held}:
            if _stage(before.get(key)) != _stage(self.held.get(key)):
                self.urgent, self._snapshot = True, None
                self._sample(key)

    def crashed(self, key: Key, reason: str) -> None:
        if self._crashes.get(key) != reason:
            self._crashes[key] = reason
            self.values.pop(key, None)
            self.urgent, self._snapshot = True, None
            self._sample(key)

    def silence(self, worker: str) -> None:
        """What a worker that has stopped answering last said is no longer known to hold."""
        if worker not in self._silent:
            self._silent.add(worker)
            self._resample_all(worker)

    def forget(self, worker: str, reason: Missing | None = None) -> None:
        self.silence(worker)
        for table in (self.values, self.held, self._crashes):
            for key in [key for key in table if worker_of(key) == worker]:
                del table[key]
        self._silent.discard(worker)
        self._snapshot = None
        if reason is not None:
            self.values[DRIVER] = reason

    def _resample_all(self, worker: str) -> None:
        self.urgent, self._snapshot = True, None
        for key in [key for key in self.values if worker_of(key) == worker]:
            self._sample(key)

    def _is_stale(self, key: Key) -> bool:
        return worker_of(key) in self._silent or _stage(self.held.get(key)) > 0

    def _sample(self, key: Key, links: bool = True) -> None:
        part = None if self._is_stale(key) else self.values.get(key)
        self._outdated = True
        if key[0] == "gpu":
            gpu = part if isinstance(part, Gpu) else Gpu()
            self._set_samples(key, gpu_readings(replace(gpu, nvlinks=UNTOLD)))
            if links:
                wiring = Gpu(index=gpu.index, uuid=gpu.uuid, pci=gpu.pci, nvlinks=gpu.nvlinks)
                self._set_samples((key, "links"), gpu_readings(wiring))
        elif key[0] == "nic" and key[1]:
            nic = part if isinstance(part, Nic) else Nic(name=key[1])
            self._set_samples(
                key, (each for port in nic.ports for each in port_readings(nic, port))
            )
        elif key[0] == "nic" and isinstance(part, list):
            for gone in [k for k in self.values if k[0] == "nic" and k[1] and k[1] not in part]:
                self._set_samples(gone, ())
        else:
            self._snapshot = None

    def _set_samples(self, group: object, readings: Iterable[tuple[Series, object]]) -> None:
        fresh = {series: n + 0 for series, n in readings if isinstance(n, (int, float))}
        if (names := list(fresh)) != (before := self._sampled.get(group, [])):
            self._sampled[group] = names
            for series in set(before) - set(names):
                self.samples.pop(series, None)
        self.samples.update(fresh)

    def _result(self, key: Key) -> Result:
        held = self.held.get(key)
        if key in self._crashes:
            return Result(state="crashed", crash=self._crashes[key])
        if not self._is_stale(key) and key in self.values:
            return Result(self.values[key], "done")
        value = held.partial if held else None
        if key == DRIVER or isinstance(self.values.get(key), list):
            value = self.values.get(key, value)  # Which parts there are is still worth knowing.
        elif isinstance(nic := self.values.get(key), Nic):
            value = Nic(source=nic.source, name=nic.name, pci=nic.pci, guid=nic.guid)
        return Result(value, "started", held.stall if held else None)

    def snapshot(self, log: Reading[KernelLog]) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = self._assemble()
        elif self._outdated:
            self._snapshot = self._with_fresh_gauges(self._snapshot)
        self._outdated = False
        return replace(self._snapshot, time=time.time(), log=log)

    def _assemble(self) -> Snapshot:
        keys = (key for key in {*self.values, *self.held, *self._crashes} if key[0] != "workloads")
        results = {key: self._result(key) for key in keys}
        for index in range(self.gpu_count):
            if ("gpu", str(index)) not in self.values or self._is_stale(("gpu", str(index))):
                results.pop(("users", str(index)), None)
        snapshot = replace(assemble(results), timeout_s=TIMEOUT_S)
        if isinstance(snapshot.gpus, tuple):
            gpus = (self._identities.recall(gpu, self.gpu_count) for gpu in snapshot.gpus)
            snapshot = replace(snapshot, gpus=tuple(gpus))
        self.labels = device_labels(snapshot)
        self._set_samples(_REST, samples_of(replace(snapshot, gpus=UNTOLD, nics=UNTOLD)).items())
        return snapshot

    def _with_fresh_gauges(self, snapshot: Snapshot) -> Snapshot:
        """Much cheaper than assembling it all, and enough while no part has come or gone."""
        gpus, nics = snapshot.gpus, snapshot.nics
        if isinstance(gpus, tuple):
            gpus = tuple(
                gpu
                if gpu.trouble is not None
                else replace(self.values["gpu", str(gpu.index)], processes=gpu.processes)
                for gpu in gpus
            )
        if isinstance(nics, tuple):
            nics = tuple(n if n.trouble is not None else self.values["nic", n.name] for n in nics)
        return replace(snapshot, gpus=gpus, nics=nics)

    def workloads(self) -> list[Workload]:
        """A lost GPU lists no processes, and those that it last had are left out."""
        return [
            workload
            for index in map(str, range(self.gpu_count))
            if value_or(getattr(self.values.get(("gpu", index)), "processes", ()), ())
            for workload in self.values.get(("workloads", index), ())
        ]

    def address_of(self, index: int) -> str | None:
        gpu = self.values.get(("gpu", str(index)), Gpu(index=index, trouble=UNTOLD))
        return value_or(self._identities.recall(gpu, self.gpu_count).pci, None)


def _stage(held: Held | None) -> int:
    """0 while a read is merely under way, 1 once it is stale, 2 once it warns, 3 once it hangs."""
    if held is None:
        return 0
    if held.stall.seconds > held.stall.timeout_s / 2:
        return 3
    if held.stall.seconds > TIMEOUT_S / 2:
        return 2
    return held.running_s >= (STALE_S if held.stall.area in ("gpu", "nic") else OTHER_AREAS_S)
