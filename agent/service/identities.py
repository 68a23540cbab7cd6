"""Remembers which GPU is where, for the day that one stops saying."""

import contextlib

import msgspec
from msgspec.structs import asdict, replace

from nodevet.agent.service.roles import Memory
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, value_or

_NAME = "gpus"


class _Identity(msgspec.Struct, frozen=True):
    pci: str
    uuid: str
    name: str | None
    serial: str | None
    module_id: int | None
    device_id: int | None


class _Memory(msgspec.Struct):
    by_address: dict[str, _Identity] = {}
    addresses: dict[int, str] = {}  # By index, which holds only among `count` GPUs.
    count: int = 0


class Identities:
    def __init__(self, store: Memory) -> None:
        self._store = store
        self._memory = _Memory()
        with contextlib.suppress(msgspec.DecodeError):
            self._memory = msgspec.json.decode(store.memory.get(_NAME, "{}"), type=_Memory)

    def learn(self, gpu: Gpu, count: int) -> None:
        if gpu.index is None or isinstance(gpu.pci, Missing) or isinstance(gpu.uuid, Missing):
            return
        facts = (value_or(getattr(gpu, name), None) for name in _Identity.__struct_fields__[2:])
        identity, memory = _Identity(gpu.pci, gpu.uuid, *facts), self._memory
        known = memory.by_address.get(gpu.pci), memory.addresses.get(gpu.index), memory.count
        if known == (identity, gpu.pci, count):
            return
        others = {a: each for a, each in memory.by_address.items() if each.uuid != gpu.uuid}
        places = memory.addresses.items() if memory.count == count else ()
        self._memory = _Memory(
            {**others, gpu.pci: identity},
            {**{n: a for n, a in places if a != gpu.pci}, gpu.index: gpu.pci},
            count,
        )
        self._store.remember(_NAME, msgspec.json.encode(self._memory).decode())

    def recall(self, gpu: Gpu, count: int) -> Gpu:
        if not isinstance(gpu.uuid, Missing) or gpu.trouble is None or gpu.index is None:
            return gpu
        memory = self._memory
        by_index = memory.addresses.get(gpu.index, "") if memory.count == count else ""
        identity = memory.by_address.get(value_or(gpu.pci, by_index))
        facts = asdict(identity) if identity else {}
        return replace(gpu, **{name: fact for name, fact in facts.items() if fact is not None})
