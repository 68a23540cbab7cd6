"""What the watching needs of its surroundings. The dashboard watches too, with no database."""

from collections.abc import Iterable, Mapping
from typing import Literal, Protocol

from nodevet.agent.store.backlog import LogCursor
from nodevet.agent.store.incident_rows import Ack
from nodevet.model.events import Event
from nodevet.model.findings import Report
from nodevet.model.history import History, Incident, Workload
from nodevet.model.snapshot import Snapshot


class Memory(Protocol):
    @property
    def memory(self) -> Mapping[str, str]: ...

    def remember(self, name: str, value: str) -> None: ...


class EventKeeper(Protocol):
    @property
    def log_cursor(self) -> LogCursor | None: ...

    def events_of_boot(self, boot_id: str) -> list[Event]: ...

    def add_events(self, events: Iterable[Event], cursor: LogCursor) -> None: ...


class IncidentKeeper(Protocol):
    @property
    def next_incident_id(self) -> int: ...

    def history(self) -> History: ...

    def new_acks(self) -> list[Ack]: ...

    def save_incidents(self, incidents: Iterable[Incident]) -> None: ...

    def save_state(self, snapshot: Snapshot, report: Report) -> None: ...

    def set_workloads(self, workloads: Iterable[Workload], now: float) -> None: ...


class Announcer(Protocol):
    def announce(
        self, incident: Incident, event: Literal["opened", "escalated", "closed"], host: str | None
    ) -> None: ...


class DriverGate(Protocol):
    def until(self) -> float | None:
        """When the pause ends, if one is in force."""

    def take_driver(self) -> int | None:
        """A locked file for the NVML worker to hold, if there is one to take."""
