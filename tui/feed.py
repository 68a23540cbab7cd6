"""What the screens are given, wherever it comes from."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from nodevet.model.findings import Report
from nodevet.model.history import Incident, Workload
from nodevet.model.metrics import Series
from nodevet.model.snapshot import Snapshot

# Times and values, oldest first. None stands where a reading could not be taken.
Points = Sequence[tuple[float, float | None]]

RECENT_S = 120
RISE_S = 600


class Frame(Struct, frozen=True, kw_only=True):
    """The node at one moment."""

    snapshot: Snapshot  # Its time is that of the readings, and its log holds the events.
    report: Report
    incidents: tuple[Incident, ...] = ()  # As they stand today, so later ones are here too.
    workloads: tuple[Workload, ...] = ()
    rates: Mapping[Series, float] = {}  # Bytes a second. Absent where it cannot be told.
    rises: Mapping[Series, float] = {}  # How far each error counter rose in the last RISE_S.
    recent: Mapping[Series, Points] = {}  # Each GPU's utilisation over the last RECENT_S.
    earliest: float | None = None  # How far back one can rewind; None for a single moment.
    stale: str = ""  # Why these readings are older than the moment that was asked for.
    note: str = ""  # Anything else that qualifies them.


class Feed(Protocol):
    """All calls come from one thread, which is not the screen's, so they may block.

    An InputError is shown as the reason that there is nothing new, and the call is tried again.
    """

    name: str  # A word or two for the header.
    live: bool  # False where nothing new will come.

    def frame(self, at: float | None = None) -> Frame:
        """The last moment known at or before `at`, or else the earliest.

        The present is asked for at every refresh, rewound or not, so a feed may advance then.
        """

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        """As recorded: counters are not turned into rates."""

    def acknowledge(self, incident: int, note: str) -> None: ...

    def close(self) -> None: ...
