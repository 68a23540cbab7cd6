"""What the agent has recorded, as it is read back, and what is concluded from it."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from nodevet.model.events import Event
from nodevet.model.findings import Action
from nodevet.model.history import Bucket, Incident, Workload
from nodevet.model.metrics import Series

GAP = "gap"
CLOCK_STEP = "clock-step"
LONGEST_BRIDGE_S = 120  # A step across a longer gap cannot be put down to any one minute.


class Mark(Struct, frozen=True):
    """Something that befell the recording itself: a start, a boot, a pause, a gap, a step."""

    kind: str
    time: float
    until: float | None = None  # Where a gap ends, or what the clock was set to.
    detail: str = ""


class Logged(Struct, frozen=True):
    time: float
    boot_id: str | None
    event: Event


class Stay(Struct, frozen=True):
    """A process's time on a GPU."""

    workload: Workload
    started: float
    ended: float | None


class KnownGpu(Struct, frozen=True):
    """As it last answered, to within ten minutes. It may have gone since."""

    uuid: str
    serial: str | None
    name: str | None
    pci: str | None
    vbios: str | None
    last_seen: float


class Stretch(NamedTuple):
    """A series over a minute, ten minutes or an hour."""

    bucket: Bucket  # Its start is the time of the first tick.
    end: float  # The time of the last tick.
    span_s: int


class Track(Struct, frozen=True, kw_only=True):
    """One series over a range of time, in the order recorded."""

    series: Series
    label: str
    stretches: tuple[Stretch, ...] = ()  # Where single samples are gone, or were not asked for.
    samples: tuple[tuple[float, float], ...] = ()


class Record(Struct, frozen=True, kw_only=True):
    """All that the database holds about a range of time."""

    since: float
    until: float
    labels: dict[str, str] = {}  # By Series.device.
    gpus: tuple[KnownGpu, ...] = ()
    incidents: tuple[Incident, ...] = ()
    events: tuple[Logged, ...] = ()
    stays: tuple[Stay, ...] = ()
    marks: tuple[Mark, ...] = ()
    tracks: tuple[Track, ...] = ()


class Cause(Enum):
    HARDWARE = "hardware"
    APPLICATION = "application"
    NO_EVIDENCE = "no evidence"
    NOT_RECORDED = "not recorded"


class Entry(Struct, frozen=True, kw_only=True):
    """One line of a timeline."""

    time: float
    kind: str  # incident, event, reading, job or recording
    text: str
    device: str = ""
    count: int = 1
    raw: str = ""  # The kernel's own line.
    incident: int | None = None
    first_cause: bool = False


class Explanation(Struct, frozen=True, kw_only=True):
    cause: Cause
    headline: str
    since: float
    until: float
    job: str | None = None
    timeline: tuple[Entry, ...] = ()
    left_out: int = 0  # Lesser entries that would have made it long.
    notes: tuple[str, ...] = ()
    action: Action = Action.NONE
    advice: str = ""
    clears: str = ""
