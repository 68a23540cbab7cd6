"""What the metrics are made from. Light to import: the agent fills it in with metrics off too."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from nodevet.model.findings import Report
from nodevet.model.history import Incident
from nodevet.model.metrics import Series
from nodevet.model.snapshot import Snapshot


class AgentState(Struct, frozen=True, kw_only=True):
    paused: bool = False
    store_trouble: str = ""  # Why history is not being saved; empty while it is.
    poll_s: float | None = None  # How long the last turn of the loop took.


class Published(Struct, frozen=True, kw_only=True):
    """What the agent knew at the end of one turn of its loop."""

    time: float
    monotonic: float
    snapshot: Snapshot
    report: Report | None = None
    incidents: Sequence[Incident] = ()
    state: AgentState = AgentState()
    samples: Mapping[Series, float] | None = None  # None: those of the snapshot.
    read_at: Mapping[str, float] = {}  # By Series.device, on the monotonic clock.


class Deliveries(NamedTuple):
    """How one outlet's notifications have fared since the agent started."""

    sent: int = 0
    failures: int = 0  # Attempts.
    dropped: int = 0
    pending: int = 0
