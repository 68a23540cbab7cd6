"""Reads a GPU's ECC counts and memory repairs."""

import ctypes

import pynvml as nv
from msgspec.structs import replace

from nodevet.agent.collectors.nvml.gate import Device, FieldKey, then
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Reading

_CORRECTED = nv.NVML_MEMORY_ERROR_TYPE_CORRECTED
_UNCORRECTED = nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
_ECC_TOTALS = {
    nv.NVML_FI_DEV_ECC_SBE_VOL_TOTAL: (_CORRECTED, nv.NVML_VOLATILE_ECC),
    nv.NVML_FI_DEV_ECC_DBE_VOL_TOTAL: (_UNCORRECTED, nv.NVML_VOLATILE_ECC),
    nv.NVML_FI_DEV_ECC_SBE_AGG_TOTAL: (_CORRECTED, nv.NVML_AGGREGATE_ECC),
    nv.NVML_FI_DEV_ECC_DBE_AGG_TOTAL: (_UNCORRECTED, nv.NVML_AGGREGATE_ECC),
}
_ECC_MODES = (nv.NVML_FI_DEV_ECC_CURRENT, nv.NVML_FI_DEV_ECC_PENDING)
_REMAPS = (  # In the order that nvmlDeviceGetRemappedRows returns them.
    nv.NVML_FI_DEV_REMAPPED_COR,
    nv.NVML_FI_DEV_REMAPPED_UNC,
    nv.NVML_FI_DEV_REMAPPED_PENDING,
    nv.NVML_FI_DEV_REMAPPED_FAILURE,
)
_RETIRED = {
    nv.NVML_FI_DEV_RETIRED_SBE: nv.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
    nv.NVML_FI_DEV_RETIRED_DBE: nv.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
}
FIELDS: tuple[FieldKey, ...] = (
    *_ECC_TOTALS,
    *_ECC_MODES,
    *_REMAPS,
    *_RETIRED,
    nv.NVML_FI_DEV_RETIRED_PENDING,
)


def with_memory_health(device: Device, gpu: Gpu, fields: dict[FieldKey, Reading[int]]) -> Gpu:
    totals = [device.either(fields[f], "TotalEccErrors", *kind) for f, kind in _ECC_TOTALS.items()]
    modes = _group(device, [fields[field] for field in _ECC_MODES], "EccMode")
    rows = _group(device, [fields[field] for field in _REMAPS], "RemappedRows")
    pages = [fields[field] for field in _RETIRED]
    pending = fields[nv.NVML_FI_DEV_RETIRED_PENDING]
    if isinstance(rows[0], Missing):  # A GPU retires pages or remaps rows, never both.
        pending = device.either(pending, "RetiredPagesPendingStatus")
        pages = [
            then(device.either(count, "RetiredPages", cause), _length)
            for count, cause in zip(pages, _RETIRED.values(), strict=True)
        ]
    sram = nv.c_nvmlEccSramErrorStatus_v1_t()
    return replace(
        gpu,
        ecc_enabled=then(modes[0], bool),
        ecc_enabled_after_reset=then(modes[1], bool),
        ecc_corrected=totals[0],
        ecc_uncorrected=totals[1],
        ecc_corrected_lifetime=totals[2],
        ecc_uncorrected_lifetime=totals[3],
        rows_remapped_correctable=rows[0],
        rows_remapped_uncorrectable=rows[1],
        remap_pending=then(rows[2], bool),
        remap_failed=then(rows[3], bool),
        pages_retired_single_bit=pages[0],
        pages_retired_double_bit=pages[1],
        retirement_pending=then(pending, bool),
        sram_threshold_exceeded=then(
            device.get("SramEccErrorStatus", ctypes.byref(sram)),
            lambda _: bool(sram.bThresholdExceeded),
        ),
        repair_pending=then(device.get("RepairStatus"), any),
        memory_unrepairable=_unrepairable(device),
    )


def _unrepairable(device: Device) -> Reading[bool]:
    """nvml.h has the flag first, but pynvml puts a version there and so always reads false.

    Whichever the driver believes, this finds the word that it wrote.
    """
    version = ctypes.sizeof(ctypes.c_uint) * 2 | 1 << 24
    words = (ctypes.c_uint * 2)(version, 0)
    result = device.get_directly("UnrepairableMemoryFlag_v1", words)
    return then(result, lambda _: bool(words[1] if words[0] == version else words[0]))


def _length(count_or_pages: int | list[int]) -> int:
    return count_or_pages if isinstance(count_or_pages, int) else len(count_or_pages)


def _group(device: Device, values: list[Reading[int]], call: str) -> list[Reading[int]]:
    """Fields that one older call returns together."""
    failure = next((value for value in values if isinstance(value, Missing)), None)
    if failure is None:
        return values
    older = device.either(failure, call)
    if isinstance(older, Missing):
        return [older if isinstance(value, Missing) else value for value in values]
    return list(older)
