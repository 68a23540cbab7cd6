"""An NVML handle that is asked the same things for months, and so prepares each question once."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import pynvml as nv

from nodevet.agent.collectors.nvml.gate import PASSING_CODES, Device, FieldKey, turn_for_fields
from nodevet.model.reading import Missing, Reading, Why

# These change only when a link trains or the GPU is reset.
_SETTLED = frozenset(
    f"nvmlDeviceGet{name}"
    for name in (
        "NvLinkRemotePciInfo",
        "NvLinkRemoteDeviceType",
        "TemperatureThreshold",
        "MaxClockInfo",
        "BAR1MemoryInfo",
        "MaxPcieLinkGeneration",
        "GpuMaxPcieLinkGeneration",
        "MaxPcieLinkWidth",
    )
)
_ENTRY = nv.c_nvmlFieldValue_t
# Of each entry: its type, its status and its value, but not the times, which always change.
_ANSWER = f"{_ENTRY.valueType.offset}xIIQ"
_UNSIGNED_MASKS = {
    nv.NVML_VALUE_TYPE_UNSIGNED_INT: (1 << 32) - 1,
    nv.NVML_VALUE_TYPE_UNSIGNED_LONG: (1 << 64) - 1,
    nv.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: (1 << 64) - 1,
}


class _Batch:
    def __init__(self, keys: Sequence[FieldKey]) -> None:
        self.entries = (_ENTRY * len(keys))()
        for entry, key in zip(self.entries, keys, strict=True):
            entry.fieldId, entry.scopeId = key if isinstance(key, tuple) else (key, 0)
        self.arguments = ctypes.c_int(len(keys)), ctypes.byref(self.entries)
        self.unpack = struct.Struct("<" + _ANSWER * len(keys)).unpack_from
        self.answer: tuple[int, ...] = ()
        self.values: dict[FieldKey, Reading[int]] = {}


class SteadyDevice(Device):
    def __init__(self, handle: object) -> None:
        super().__init__(handle)
        self._batches: dict[tuple[FieldKey, ...], _Batch] = {}
        self._known: dict[tuple[str, tuple[object, ...]], Any] = {}

    def call(self, function: str, *arguments: object) -> Any:
        """Does not ask again for what is settled, or for what this GPU cannot tell."""
        question = function, arguments
        if (known := self._known.get(question)) is not None:
            return known
        answer = super().call(function, *arguments)
        if isinstance(answer, Missing):
            plain = all(isinstance(argument, int) for argument in arguments)
            lasting = answer.code not in PASSING_CODES
            if plain and lasting and answer.why in (Why.UNSUPPORTED, Why.ABSENT):
                self._known[question] = answer
        elif function in _SETTLED:
            self._known[question] = answer
        return answer

    def fields(self, keys: Sequence[FieldKey]) -> dict[FieldKey, Reading[int]]:
        """The very same dict as last time, if no value has changed."""
        if not keys:
            return {}
        keys = tuple(keys)
        batch = self._batches.get(keys) or self._batches.setdefault(keys, _Batch(keys))
        with turn_for_fields():
            failure = self.get_directly("FieldValues", *batch.arguments)
        if failure is not None:
            return dict.fromkeys(keys, failure)
        answer = batch.unpack(batch.entries)
        if answer != batch.answer:
            batch.answer = answer
            entries = zip(keys, answer[::3], answer[1::3], answer[2::3], strict=True)
            batch.values = {
                key: bits & _UNSIGNED_MASKS[kind]
                if not status and kind in _UNSIGNED_MASKS
                else self._field_value(batch.entries[position])
                for position, (key, kind, status, bits) in enumerate(entries)
            }
        return batch.values

    def forget(self) -> None:
        self._known.clear()
        self._batches.clear()
