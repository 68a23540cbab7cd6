"""The one way into NVML: each call gives a value or the reason that there is none."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import pynvml

from nodevet.agent.collectors.nvml.turns import Turns
from nodevet.agent.collectors.tasks import entering
from nodevet.model.reading import Missing, Reading, T, Why

FieldKey: TypeAlias = int | tuple[int, int]  # A field id, or an id and a link.

_OLD_DRIVER = "upgrade the NVIDIA driver"
# These speak of the moment, or of our own process, and not of the GPU.
PASSING_CODES = (
    pynvml.NVML_ERROR_IN_USE,
    pynvml.NVML_ERROR_MEMORY,
    pynvml.NVML_ERROR_NO_DATA,
    pynvml.NVML_ERROR_INSUFFICIENT_RESOURCES,
    pynvml.NVML_ERROR_NOT_READY,
)
_REASONS = {
    **dict.fromkeys(PASSING_CODES, (Why.ABSENT, "NVML has no reading just now", "check again")),
    pynvml.NVML_ERROR_NOT_SUPPORTED: (Why.UNSUPPORTED, "the GPU does not report it", ""),
    pynvml.NVML_ERROR_INVALID_ARGUMENT: (Why.UNSUPPORTED, "the GPU does not report it", ""),
    pynvml.NVML_ERROR_NO_PERMISSION: (Why.DENIED, "NVML denies access", "run as root"),
    # A sandbox such as gVisor refuses the requests that it does not know.
    pynvml.NVML_ERROR_OPERATING_SYSTEM: (
        Why.DENIED,
        "the operating system blocks the call",
        "check on the host, outside any container or job",
    ),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: (Why.ABSENT, "the driver lacks the call", _OLD_DRIVER),
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: (
        Why.ABSENT,
        "the driver lacks the call",
        _OLD_DRIVER,
    ),
    pynvml.NVML_ERROR_DEPRECATED: (
        Why.ABSENT,
        "the driver has dropped the call",
        "upgrade nodevet",
    ),
}
_FATAL_CODES = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
)
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_FIELD_TURNS = Turns(longest_s=1)


def turn_for_fields() -> AbstractContextManager[None]:
    """Batches that overlap have been seen to come back with links marked as unsupported."""
    entering("")  # Waiting for another GPU's batch is not this GPU's hang.
    return _FIELD_TURNS.take()


def reason_for(code: int, call: str) -> Missing:
    if code in _REASONS:
        return Missing(*_REASONS[code], code=code)
    why = Why.LOST if code in _FATAL_CODES else Why.FAILED
    return Missing(why, f"{call}: {pynvml.NVMLError(code)} (NVML error {code})", code=code)


def call(function: str, *arguments: object) -> Any:
    """What the pynvml function returns, or a Missing."""
    entering(function)
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        return reason_for(error.value, function)
    except UnicodeDecodeError:
        return Missing(Why.FAILED, f"{function} returned text that is not UTF-8")


def call_directly(function: str, *arguments: object) -> Missing | None:
    """For a function whose pynvml wrapper gets the arguments wrong."""
    entering(function)
    try:
        code = pynvml._nvmlGetFunctionPointer(function)(*arguments)
    except pynvml.NVMLError as error:
        code = error.value
    return reason_for(code, function) if code else None


def then(reading: Any, convert: Callable[[Any], Reading[T]]) -> Reading[T]:
    return reading if isinstance(reading, Missing) else convert(reading)


class Device:
    """One GPU's handle. After the GPU is lost nothing more is asked of it."""

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self.lost: Missing | None = None
        self.error_codes: set[int | None] = set()

    def call(self, function: str, *arguments: object) -> Any:
        if self.lost is not None:
            return self.lost
        return self._noted(call(function, self._handle, *arguments))

    def get_directly(self, name: str, *arguments: object) -> Any:
        if self.lost is not None:
            return self.lost
        return self._noted(call_directly(f"nvmlDeviceGet{name}", self._handle, *arguments))

    def get(self, name: str, *arguments: object) -> Any:
        return self.call(f"nvmlDeviceGet{name}", *arguments)

    def either(self, reading: Any, name: str, *arguments: object) -> Any:
        """The reading, or else what an older or dearer call says."""
        if not isinstance(reading, Missing):
            return reading
        other = self.get(name, *arguments)
        keep_first = isinstance(other, Missing) and (
            other.why is Why.ABSENT
            or (other.why is Why.UNSUPPORTED and reading.why is not Why.ABSENT)
        )
        return reading if keep_first else other

    def fields(self, keys: Sequence[FieldKey]) -> dict[FieldKey, Reading[int]]:
        """Many readings for one call. A failed entry still holds a plausible zero."""
        if not keys:
            return {}
        with turn_for_fields():
            entries = self.get("FieldValues", keys)
        if isinstance(entries, Missing):
            return dict.fromkeys(keys, entries)
        return {key: self._field_value(entry) for key, entry in zip(keys, entries, strict=True)}

    def _field_value(self, entry: Any) -> Reading[int]:
        if code := entry.nvmlReturn:
            missing: Missing = self._noted(reason_for(code, f"NVML field {entry.fieldId}"))
            return missing
        if (kind := entry.valueType) >= len(_UNION_MEMBERS):
            return Missing(Why.FAILED, f"NVML field {entry.fieldId} has an unknown type")
        return int(getattr(entry.value, _UNION_MEMBERS[kind]))

    def _noted(self, result: Any) -> Any:
        if isinstance(result, Missing):
            self.error_codes.add(result.code)
            if result.why is Why.LOST:
                self.lost = result
        return result
