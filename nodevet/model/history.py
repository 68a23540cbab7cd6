"""The recent past, as the checks see it."""

from typing import NamedTuple

from msgspec import Struct

from nodevet.model.findings import Finding
from nodevet.model.metrics import Series
from nodevet.model.probes import ProbeRun

WINDOW_S = 3600
BUCKET_S = 60


class Bucket(NamedTuple):
    """One series over one minute, or over the part of it that has passed."""

    start: float
    low: float
    mean: float
    high: float
    last: float
    rise: float  # The sum of the steps up between samples, the step into this bucket included.
    falls: int  # How many steps were down: a flap of a 0-or-1 gauge, or a counter's reset.
    samples: int


class Incident(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A finding above info, from when it first held to when it cleared."""

    id: int
    key: str  # The same for the same fault on the same part, however the parts are renumbered.
    part: str  # The GPU's UUID or the port's key, as in Series.device, or else the part's name.
    finding: Finding
    opened: float
    last_seen: float
    closed: float | None = None
    cleared_by: str = ""  # recovery, reset, reboot, replacement or ack
    boot_id: str | None = None
    serial: str | None = None
    recurrence: int = 0  # How many times before it has come back after a reset or a reboot.
    logged: tuple[float, int] | None = None  # Its newest log line's uptime, and the line count.
    acknowledged_by: str = ""
    note: str = ""
    workloads: "tuple[Workload, ...]" = ()


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A process on a GPU. Its command line is never kept: it may hold secrets."""

    pid: int
    gpu: str  # As in Series.device.
    name: str = ""
    user: str = ""
    slurm_job: str = ""
    pod: str = ""


class History(Struct, frozen=True, kw_only=True):
    """Empty without the agent."""

    # The last WINDOW_S of each metric that is marked `trend`, oldest first. A minute in which the
    # series was sampled has a bucket, flat or not, and one in which it was not has none.
    buckets: dict[Series, tuple[Bucket, ...]] = {}
    incidents: tuple[Incident, ...] = ()  # Those open, and those closed in the last 30 days.
    probes: tuple[ProbeRun, ...] = ()  # Earlier runs. Read only when a probe runs.
