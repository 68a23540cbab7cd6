"""The agent's one door to the outside. No call here waits for a receiver."""

import os
import time
from collections.abc import Mapping, Sequence

from nodevet.agent.tell.journal import INFO, Journal
from nodevet.agent.tell.notice import Change, Notice
from nodevet.model.findings import Report
from nodevet.model.history import Incident
from nodevet.model.metrics import Series
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_metrics_state import AgentState, Published
from nodevet.rules.service_config import ServiceConfig

__all__ = ["AgentState", "Change", "Outlets"]


class Outlets:
    def __init__(self, config: ServiceConfig, state_dir: str | os.PathLike[str]) -> None:
        self._journal = Journal()
        self.address: tuple[str, int] | None = None
        self.reload(config)

    def publish(
        self,
        *,
        snapshot: Snapshot,
        report: Report | None,
        incidents: Sequence[Incident] = (),
        state: AgentState | None = None,
        samples: Mapping[Series, float] | None = None,
        read_at: Mapping[str, float] | None = None,
    ) -> None:
        self._published = Published(
            time=time.time(),
            monotonic=time.monotonic(),
            snapshot=snapshot,
            report=report,
            incidents=incidents,
            state=state or AgentState(),
            samples=samples,
            read_at=read_at or {},
        )

    def announce(
        self, incident: Incident, event: Change, host: str | None, *, simulated: bool = False
    ) -> None:
        notice = Notice(
            id=os.urandom(16).hex(),
            time=time.time(),
            event=event,
            incident=incident,
            host=host,
            simulated=simulated,
        )
        self._journal.announce(notice)

    def log(self, text: str, priority: int = INFO) -> None:
        self._journal.log(text, priority)

    def reload(self, config: ServiceConfig) -> None:
        self._config = config

    def close(self) -> None:
        self._journal.close(0.2)
