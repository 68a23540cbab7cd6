"""What a site expects of a node, and how strictly it is judged."""

from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from nodevet.model.findings import Severity
from nodevet.rules.data import packaged

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class Expect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves the expectation to the hardware's own design and its siblings."""

    gpus: Count | None = None
    nvlinks_per_gpu: Count | None = None
    nvswitches: Count | None = None
    active_ports: Count | None = None
    port_rate_gbps: Amount | None = None
    power_limit_watts: Amount | None = None
    ecc: bool | None = None


class Thresholds(Struct, frozen=True, kw_only=True):
    """Each is explained beside its default, in thresholds.toml."""

    temperature_margin_c: Count
    power_limit_percent: Percent
    memory_held_mib: Count
    retired_pages: Positive
    busy_percent: Percent
    fabric_startup_s: Count
    fold_window_s: Count
    pcie_replays: Positive
    pcie_corrected_errors: Positive
    host_corrected_errors: Positive
    nvlink_corrected_errors: Positive
    nvlink_recoveries: Positive
    ib_errors: Positive
    disk_free_percent: Percent
    disk_free_mib: Count


class Ignore(Struct, frozen=True, kw_only=True):
    devices: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()


@cache
def default_thresholds() -> Thresholds:
    return msgspec.convert(packaged("thresholds"), Thresholds)


class Settings(Struct, frozen=True, kw_only=True):
    expect: Expect = Expect()
    thresholds: Thresholds = msgspec.field(default_factory=default_thresholds)
    severity: dict[str, Severity] = {}
    xid: dict[int, Severity] = {}
    sxid: dict[int, Severity] = {}
    ignore: Ignore = Ignore()
