"""The table of GPU and NVSwitch models."""

import re
from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct

from nodevet.rules.data import packaged

GPUS_PER_SWITCHED_BOARD = 8


class GpuModel(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields are explained in gpu_models.toml."""

    name: str
    ids: tuple[int, ...]
    pattern: str
    form: Literal["card", "baseboard", "superchip"] = "card"
    nvlinks: int = 0
    nvlink_gbs: int = 0
    board_sizes: tuple[int, ...] = ()
    nvswitches: int = 0
    min_width: int = 16


class _SwitchModel(Struct, frozen=True):
    id: int
    per_board: int


class _Table(Struct, frozen=True):
    gpu: tuple[GpuModel, ...]
    nvswitch: tuple[_SwitchModel, ...]


@cache
def _table() -> _Table:
    return msgspec.convert(packaged("gpu_models"), _Table)


@cache
def gpu_model(device_id: int | None, name: str | None = None) -> GpuModel | None:
    models = _table().gpu
    by_id = next((model for model in models if device_id in model.ids), None)
    if by_id or name is None:
        return by_id
    return next((model for model in models if re.search(model.pattern, name)), None)


def switches_per_board(device_id: int | None) -> int | None:
    return next((model.per_board for model in _table().nvswitch if model.id == device_id), None)
