"""A snapshot and its expectations, arranged the way the checks ask about them."""

from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from nodevet.checks.expectations import Expectations, profiles_for
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Subject
from nodevet.model.gpu import DriverState, Gpu
from nodevet.model.history import History
from nodevet.model.pci import PciDevice, Role, card_of, pci_address
from nodevet.model.rdma import Nic, Port
from nodevet.model.reading import Missing, Reading, T, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.gpu_models import GpuModel, gpu_model
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph, Part
from nodevet.topology.pci_tree import PciTree

_FOR_GUESTS = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci")


class NicPort(NamedTuple):
    nic: Nic
    port: Port

    @property
    def label(self) -> str:
        return self.nic.port_label(self.port)


class Node:
    def __init__(
        self, snapshot: Snapshot, settings: Settings, history: History | None = None
    ) -> None:
        self.history = history or History()
        self.snapshot = snapshot
        self.host = snapshot.host
        self.settings = settings
        self.profiles = profiles_for(snapshot, settings)
        self.expectations = Expectations(settings.expect, self.profiles)
        self.expect = self.expectations.values
        self.thresholds = settings.thresholds
        self.pci = PciTree(value_or(snapshot.pci, ()))
        self.ignored: set[str] = set()
        self._squashed: set[str] = set()
        self._derived: dict[object, Any] = {}
        self._patterns = [_squash(pci_address(p) or p) for p in settings.ignore.devices]
        self.all_gpus = value_or(snapshot.gpus, ())
        self.all_nics = [nic for nic in value_or(snapshot.nics, ()) if not nic.manages_nvswitches]
        self.gpus = [g for g in self.all_gpus if not self.ignores(g.label, g.pci, g.uuid, g.serial)]
        self.nics = [nic for nic in self.all_nics if not self.ignores(nic.name, nic.pci)]
        ports = (NicPort(nic, port) for nic in self.nics for port in nic.ports)
        self.ports = [each for each in ports if not self.ignores(each.label)]

    def ignores(self, label: str, *aliases: object) -> bool:
        if not self._patterns:
            return False
        names = [_squash(name) for name in (label, *aliases) if isinstance(name, str)]
        hit = _squash(label) in self._squashed or any(
            fnmatchcase(name, pattern) for name in names for pattern in self._patterns
        )
        if hit:
            self.ignored.add(label)
            self._squashed.add(_squash(label))
        return hit

    def once(self, derive: Callable[..., T], *more: Hashable) -> T:
        """`derive(node, *more)`, which several rules or parts need, worked out only once."""
        if (key := (derive, more)) not in self._derived:
            self._derived[key] = derive(self, *more)
        result: T = self._derived[key]
        return result

    def is_complete(self, section: str) -> bool:
        return section in self.snapshot.complete

    def events(self, *kinds: Kind) -> list[Event]:
        log = self.snapshot.log
        return [] if isinstance(log, Missing) else [e for e in log.events if e.kind in kinds]

    @cached_property
    def gpus_on_bus(self) -> list[PciDevice]:
        """Those for this host's own use, and not set aside for virtual machines."""
        return [gpu for gpu in self.pci.with_role(Role.GPU) if gpu.driver not in _FOR_GUESTS]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.snapshot)

    @cached_property
    def nvswitches(self) -> list[PciDevice]:
        return self.pci.with_role(Role.NVSWITCH)

    @cached_property
    def has_no_gpu(self) -> bool:
        """We looked, and nothing shows a GPU."""
        if self.all_gpus or self.gpus_on_bus:
            return False
        state = self.snapshot.driver.state
        if state in (DriverState.NO_LIBRARY, DriverState.READY):
            return not isinstance(self.snapshot.gpus, Missing) or state is DriverState.NO_LIBRARY
        # A driver left on a machine with no GPU can fail in any way, and harms no job.
        still_starting = isinstance(state, Missing) and bool(self.snapshot.stalls)
        return self.is_complete("pci") and not still_starting

    def model(self, gpu: Gpu) -> GpuModel | None:
        return gpu_model(value_or(gpu.device_id, None), value_or(gpu.name, None))

    def model_on_bus(self, device: PciDevice) -> GpuModel | None:
        return gpu_model(value_or(device.device, None), value_or(device.name, None))

    def like_gpus(self, gpu: Gpu) -> list[Gpu]:
        """The other GPUs of the same model."""
        return [other for other in self.once(_gpus_like, _kind_of(gpu)) if other is not gpu]

    def over_model(self, gpu: Gpu, derive: Callable[[list[Gpu]], T]) -> T:
        """Something of all the GPUs of its model, this one too, worked out once for them all."""
        result: T = self.once(_over_model, _kind_of(gpu), derive)
        return result

    @cached_property
    def _gpus_by_card(self) -> dict[str, Gpu]:
        return {card_of(gpu.pci): gpu for gpu in self.all_gpus if isinstance(gpu.pci, str)}

    def gpu_at(self, address: str | None) -> Gpu | None:
        return self._gpus_by_card.get(card_of(address)) if address else None

    def gpu_subject(self, gpu: Gpu) -> Subject:
        pci = value_or(gpu.pci, None)
        name = value_or(gpu.name, None) or self._pci_name(pci)
        facts = [
            ("", name),
            ("slot ", self._slot(pci)),
            ("module ", gpu.module_id),
            ("serial ", gpu.serial),
        ]
        return Subject(gpu.label, pci, _join(facts))

    def port_subject(self, nic: Nic, port: Port | None = None) -> Subject:
        pci = value_or(nic.pci, None)
        facts = [
            ("", value_or(nic.model, None) or self._pci_name(pci)),
            ("slot ", self._slot(pci)),
            ("GUID ", nic.guid),
        ]
        return Subject(nic.port_label(port) if port else nic.name, pci, _join(facts))

    def subject_at(self, address: str | None, kind: str) -> Subject:
        """The name that an operator knows for an address. `kind` serves where nothing tells."""
        if address is None:
            return Subject(kind)
        device = self.pci.devices.get(address)
        if gpu := self.gpu_at(address):
            return self.gpu_subject(gpu)
        if nic := next((nic for nic in self.all_nics if nic.pci == address), None):
            return self.port_subject(nic)
        if drive := next((d for d in value_or(self.snapshot.nvme, ()) if d.pci == address), None):
            return Subject(
                drive.name,
                address,
                _join(
                    [("", drive.model), ("slot ", self._slot(address)), ("serial ", drive.serial)]
                ),
            )
        if device and device.role is not Role.OTHER:
            kind = device.role.value
        facts = [("", self._pci_name(address)), ("slot ", self._slot(address))]
        return Subject(f"{kind} {address}", address, _join(facts))

    def part_subject(self, part: Part) -> Subject:
        gpu = self.graph.readings(part)
        known = self.gpu_subject(gpu) if gpu else self.subject_at(part.pci, part.role.value)
        return Subject(part.label, part.pci, known.detail)

    def _slot(self, address: str | None) -> str | None:
        device = self.pci.devices.get(address or "")
        return value_or(device.slot, None) if device else None

    def _pci_name(self, address: str | None) -> str | None:
        device = self.pci.devices.get(address or "")
        return value_or(device.name, None) if device else None


def _squash(name: str) -> str:
    return name.replace(" ", "").lower()


class _Kind(NamedTuple):
    device_id: Reading[int]
    name: Reading[str]
    memory_total_bytes: Reading[int]


def _kind_of(gpu: Gpu) -> _Kind:
    return _Kind(gpu.device_id, gpu.name, gpu.memory_total_bytes)


def _gpus_like(node: Node, kind: _Kind) -> list[Gpu]:
    return [gpu for gpu in node.gpus if _same_model(kind, _kind_of(gpu))]


def _over_model(node: Node, kind: _Kind, derive: Callable[[list[Gpu]], T]) -> T:
    return derive(node.once(_gpus_like, kind))


def _same_model(one: _Kind, other: _Kind) -> bool:
    if isinstance(one.device_id, int) and isinstance(other.device_id, int):
        return one.device_id == other.device_id
    name = value_or(one.name, "...")  # nvidia-smi's table cuts long names short.
    sizes = {
        gpu.memory_total_bytes for gpu in (one, other) if isinstance(gpu.memory_total_bytes, int)
    }
    return name == value_or(other.name, "...") and not (name.endswith("...") and len(sizes) > 1)


def _join(facts: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{label}{fact}" for label, fact in facts if isinstance(fact, str | int))
