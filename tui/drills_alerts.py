"""Sends a drill's incidents to a site's webhook and hook, marked as simulated."""

import tempfile
import time
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.agent.tell.journal import WARNING
from nodevet.agent.tell.outlets import Outlets
from nodevet.checks.incidents import Change
from nodevet.model.errors import InputError
from nodevet.model.findings import Severity
from nodevet.model.history import Incident
from nodevet.rules.service_config import ServiceConfig, load_service_config

_POLL_S = 0.02


class Alerts:
    def __init__(self, config_path: str, host: str) -> None:
        self._notify, self._host = load_service_config(config_path).notify, host
        if not (self._notify.webhook or self._notify.webhook_file or self._notify.command):
            raise InputError(
                f"--notify: {config_path} names no webhook and no command",
                help="set notify.webhook or notify.command in it",
            )
        self.undelivered = False
        self._open: dict[int, Incident] = {}
        self._due = self._held_back = 0
        self._complaints: list[str] = []
        # The agent's own folder holds its unsent notices, and its port and files are its own.
        self._state = tempfile.TemporaryDirectory(prefix="nodevet-drill-")
        self._outlets = Outlets(ServiceConfig(notify=self._notify), self._state.name, self._log)

    def _log(self, text: str, priority: int) -> None:
        if priority <= WARNING and text.startswith(("webhook", "command")):
            self._complaints.append(text.removesuffix("; will keep trying"))

    def take(self, change: Change) -> None:
        event, incident = change
        self._open.pop(incident.id, None)
        if incident.closed is None:
            self._open[incident.id] = incident
        if event != "updated":
            self._outlets.announce(incident, event, self._host, simulated=True)
            wanted = self._notify.min_severity == "warn"
            wanted |= incident.finding.severity is Severity.FAIL
            self._due, self._held_back = self._due + wanted, self._held_back + (not wanted)

    def finish(self) -> list[str]:
        """Closes what is open, so that nobody stays paged, and says how each receiver fared."""
        try:
            for incident in list(self._open.values()):
                closed = max(time.time(), incident.opened)
                self.take(Change("closed", replace(incident, closed=closed, cleared_by="drill")))
            self._wait()
            return list(self._outcomes())
        finally:
            self._outlets.close()
            self._state.cleanup()

    def _wait(self) -> None:
        each_s = max(self._notify.webhook_timeout_s, self._notify.command_timeout_s)
        deadline = time.monotonic() + (each_s + 1) * self._due
        while time.monotonic() < deadline and not all(
            # A receiver that is down would be tried again for a day.
            each.sent + each.dropped >= self._due or each.failures > each.dropped + 1
            for each in self._outlets.deliveries().values()
        ):
            time.sleep(_POLL_S)

    def _outcomes(self) -> Iterator[str]:
        if not self._due:
            yield "nothing was sent: " + (
                'this fault only warns, and notify.min_severity is "fail"'
                if self._held_back
                else "no incident had opened"
            )
            return
        yield from dict.fromkeys(self._complaints)
        for name, deliveries in self._outlets.deliveries().items():
            self.undelivered |= deliveries.sent < self._due
            yield f"{name}: {deliveries.sent} of {self._due} simulated notices delivered"
