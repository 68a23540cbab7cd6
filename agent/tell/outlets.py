"""The agent's one door to the outside. No call here waits for a receiver."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nodevet.agent.tell.journal import INFO, Journal, Log
from nodevet.agent.tell.notice import Change, Notice
from nodevet.model.findings import Report
from nodevet.model.history import Incident
from nodevet.model.metrics import Series
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_metrics_state import AgentState, Deliveries, Published
from nodevet.rules.service_config import NotifyConfig, ServiceConfig
from nodevet.rules.trusted_paths import require_trusted

if TYPE_CHECKING:
    from nodevet.agent.tell.exporter import Exporter
    from nodevet.agent.tell.outbox import Outbox, Sender

__all__ = ["AgentState", "Change", "Outlets"]


class Outlets:
    def __init__(
        self, config: ServiceConfig, state_dir: str | os.PathLike[str], log: Log | None = None
    ) -> None:
        """`log`, if given, takes the place of the journal, and is called from another thread."""
        self._journal = Journal(divert=log)
        self._state_dir = Path(state_dir)
        self._outboxes: dict[str, Outbox] = {}
        self._exporter: Exporter | None = None
        self._published: Published | None = None
        self._failures_only = False
        try:
            self.reload(config)
        except BaseException:
            self.close()
            raise

    @property
    def address(self) -> tuple[str, int] | None:
        """Where the metrics are served."""
        listener = self._exporter and self._exporter.listener
        return listener.address if listener else None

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
        """Other threads read what is given here, so the caller must not change it afterwards."""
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
        if self._exporter is not None:
            self._exporter.publish(self._published)

    def announce(
        self, incident: Incident, event: Change, host: str | None, *, simulated: bool = False
    ) -> None:
        notice = Notice(
            id=os.urandom(16).hex(),
            time=time.time(),
            event=event,
            incident=incident,
            host=host,
            simulated=simulated or bool(self._published and self._published.snapshot.simulated),
        )
        self._journal.announce(notice)
        if notice.is_failure or not self._failures_only:
            for outbox in self._outboxes.values():
                outbox.put(notice)

    def log(self, text: str, priority: int = INFO) -> None:
        self._journal.log(text, priority)

    def reload(self, config: ServiceConfig) -> None:
        """An InputError leaves the outlets as they were."""
        senders = _senders(config.notify)
        for name in senders:
            require_trusted(str(self._queue_file(name)), "the queue", may_be_new=True)
        if self._exporter is None and (
            config.metrics.listen is not None or config.metrics.textfile
        ):
            from nodevet.agent.tell.exporter import Exporter

            self._exporter = Exporter(self.deliveries, self.log)
            if self._published is not None:
                self._exporter.publish(self._published)
        if self._exporter is not None:
            self._exporter.configure(config)
        self._failures_only = config.notify.min_severity == "fail"
        for name in senders.keys() - self._outboxes.keys():
            from nodevet.agent.tell.outbox import Outbox

            outbox = Outbox(name, self._queue_file(name), self.log)
            self._outboxes = {**self._outboxes, name: outbox}  # A scrape may be reading the old.
        for name, outbox in self._outboxes.items():
            outbox.use(senders.get(name))

    def _queue_file(self, name: str) -> Path:
        return self._state_dir / f"outbox-{name}.json"

    def close(self) -> None:
        """Takes half a second at the most."""
        start = time.monotonic()
        if self._exporter is not None:
            self._exporter.close(0.1)
        for outbox in self._outboxes.values():
            outbox.finish(start + 0.25)
        for outbox in self._outboxes.values():
            outbox.join(start + 0.42)
        self._journal.close(min(0.2, max(0.05, start + 0.5 - time.monotonic())))

    def deliveries(self) -> dict[str, Deliveries]:
        outboxes = sorted(self._outboxes.items())
        return {name: outbox.deliveries for name, outbox in outboxes if outbox.sender}


def _senders(config: NotifyConfig) -> "dict[str, Sender]":
    senders: dict[str, Sender] = {}
    if config.webhook or config.webhook_file:
        from nodevet.agent.tell.webhook import Webhook, url_of

        senders["webhook"] = Webhook(
            url_of(config), config.webhook_format, config.webhook_timeout_s
        )
    if config.command:
        from nodevet.agent.tell.hook import Hook

        senders["command"] = Hook(config.command, config.command_timeout_s)
    return senders
