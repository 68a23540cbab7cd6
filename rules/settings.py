"""What a site expects of a node, and how strictly it is judged."""

from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from nodevet.model.findings import Severity
from nodevet.rules.affinity import AffinityRule
from nodevet.rules.data import packaged
from nodevet.rules.profile import Count, Expect, Profile

Positive = Annotated[int, Meta(ge=1)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class Thresholds(Struct, frozen=True, kw_only=True):
    """Each is explained beside its default, in thresholds.toml."""

    temperature_margin_c: Count
    core_max_c: Count
    memory_max_c: Count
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
    mount_silent_s: Positive
    nvme_used_percent: Positive
    nvme_media_errors: Positive
    starved_percent: Percent
    io_wait_percent: Annotated[float, Meta(ge=1, le=100)]
    numa_memory_percent: Percent
    flaps: Positive
    nvlink_errors_per_hour: Positive
    nvlink_errors_per_second: Positive
    ib_errors_per_hour: Positive
    ecc_corrected_per_hour: Positive
    throttled_percent: Annotated[float, Meta(ge=1, le=100)]
    hotter_c: Positive
    slower_percent: Percent
    traffic_percent: Percent
    inlet_max_c: Count
    chassis_event_hours: Count
    bar1_mib: Count
    memlock_mib: Count
    probe_sibling_percent: Percent
    probe_failing_percent: Percent
    probe_link_percent: Percent
    probe_decline_percent: Percent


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
    affinity: dict[str, AffinityRule] = {}  # The site's own, by rule id.
    profile: Profile | None = None  # None chooses the platform from the evidence.
