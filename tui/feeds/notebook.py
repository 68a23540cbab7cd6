"""Stand-ins for the agent's database, outlets and pause files: polling leaves no trace."""

from collections import deque
from collections.abc import Iterable, Mapping

from nodevet.agent.store.backlog import LogCursor
from nodevet.agent.store.incident_rows import Ack
from nodevet.agent.store.minute import Minute
from nodevet.agent.store.trends import Trends
from nodevet.model.events import Event
from nodevet.model.findings import Report
from nodevet.model.history import History, Incident, Workload
from nodevet.model.metrics import METRICS, Series
from nodevet.model.snapshot import Snapshot

_MOST_INCIDENTS = 1000


class Notebook:
    """A `Memory`, an `EventKeeper` and an `IncidentKeeper`."""

    log_cursor = None

    def __init__(self) -> None:
        self.next_incident_id = 1
        self.memory: dict[str, str] = {}
        self.incidents: dict[int, Incident] = {}
        self.acks: deque[Ack] = deque()
        self._trends, self._minute = Trends(), Minute()
        self._buckets = History().buckets
        self._outdated = False

    def record(self, now: float, samples: Mapping[Series, float]) -> None:
        if not self._minute.takes(now):
            self._trends.add(self._minute.close())
        self._minute.add(now, {s: n for s, n in samples.items() if METRICS[s.metric].trend})
        self._outdated = True

    def history(self) -> History:
        if self._outdated:
            self._buckets, self._outdated = self._trends.with_minute(self._minute), False
        return History(buckets=self._buckets, incidents=tuple(self.incidents.values()))

    def save_incidents(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            self.incidents[incident.id] = incident
            self.next_incident_id = max(self.next_incident_id, incident.id + 1)
        closed = [number for number, each in self.incidents.items() if each.closed is not None]
        for number in closed[:-_MOST_INCIDENTS]:
            del self.incidents[number]

    def remember(self, name: str, value: str) -> None:
        self.memory[name] = value

    def new_acks(self) -> list[Ack]:
        return [self.acks.popleft() for _ in range(len(self.acks))]

    def events_of_boot(self, boot_id: str) -> list[Event]:
        return []

    # The ring keeps events, workloads and states with its snapshots.
    def add_events(self, events: Iterable[Event], cursor: LogCursor) -> None:
        pass

    def set_workloads(self, workloads: Iterable[Workload], now: float) -> None:
        pass

    def save_state(self, snapshot: Snapshot, report: Report) -> None:
        pass


class Silence:
    """An `Announcer`: only the agent notifies anyone."""

    def announce(self, incident: Incident, event: str, host: str | None) -> None:
        pass


class NeverPaused:
    """A `DriverGate`. Taking the agent's lock on the driver would keep an agent from starting."""

    def until(self) -> None:
        return None

    def take_driver(self) -> None:
        return None
