"""Judges the node, and keeps its incidents."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodevet.agent.service.roles import Announcer, IncidentKeeper
from nodevet.agent.store.incident_rows import acknowledged
from nodevet.checks.all_rules import checks_for
from nodevet.checks.engine import judge
from nodevet.checks.incidents import NEW, Happening, Tracker
from nodevet.checks.incidents_verdict import since_acknowledged, with_incidents
from nodevet.checks.slow_start import with_slow_start
from nodevet.model.findings import Report
from nodevet.model.history import Incident, Workload
from nodevet.model.snapshot import Snapshot
from nodevet.rules.rule_docs import matching_rules
from nodevet.rules.settings import Settings

_WORKLOAD_MEMORY_S = 30  # A fault often kills its job before the fault is judged.


class Judgement:
    def __init__(self, store: IncidentKeeper, outlets: Announcer) -> None:
        self.report: Report | None = None
        self.tracker = Tracker(0)
        self._store, self._outlets = store, outlets
        self.open = [each for each in store.history().incidents if each.closed is None]
        self._acknowledged: dict[int, Incident] = {}
        self._present: frozenset[Workload] = frozenset()
        self._ended: dict[Workload, float] = {}

    def configure(self, settings: Settings, clear_after_s: float) -> None:
        known = checks_for(settings)
        self._settings, self.tracker.clear_after_s = settings, clear_after_s
        self._rules = set(known) - matching_rules(settings.ignore.rules, known, "ignore.rules")

    def take_acks(self) -> bool:
        if not (acks := self._store.new_acks()):
            return False
        incidents = {each.id: each for each in self._store.history().incidents}
        for ack in acks:
            self._acknowledged[ack.incident] = acknowledged(incidents[ack.incident], ack)
        return True

    def take_workloads(self, workloads: Iterable[Workload], wall: float, now: float) -> None:
        if (present := frozenset(workloads)) != self._present:
            self._store.set_workloads(present, wall)
            ended = {**self._ended, **dict.fromkeys(self._present, now)}
            self._ended = {
                w: at
                for w, at in ended.items()
                if now - at < _WORKLOAD_MEMORY_S and w not in present
            }
            self._present = present

    def judge(self, snapshot: Snapshot, now: float) -> None:
        history = self._store.history()
        known = [self._acknowledged.get(each.id, each) for each in history.incidents]
        report = judge(
            snapshot,
            self._settings,
            self._rules,
            since_acknowledged(replace(history, incidents=tuple(known)), snapshot.time),
        )
        report = with_slow_start(report, snapshot, self._settings)
        lately = (w for w, at in self._ended.items() if now - at < _WORKLOAD_MEMORY_S)
        workloads = sorted({*self._present, *lately}, key=lambda each: (each.gpu, each.pid))

        was_open = {each.id for each in self.open}
        changed: dict[int, tuple[Happening, Incident]] = {
            number: (
                "closed" if each.closed is not None and number in was_open else "updated",
                each,
            )
            for number, each in self._acknowledged.items()
        }
        self._acknowledged = {}
        number = self._store.next_incident_id
        for event, incident in self.tracker.step(report, snapshot, known, workloads, now):
            if incident.id == NEW:
                incident, number = replace(incident, id=number), number + 1
            changed[incident.id] = event, incident
        self._store.save_incidents(incident for _, incident in changed.values())
        for what, incident in changed.values():
            if what != "updated":
                self._outlets.announce(incident, what, snapshot.hostname)

        history = self._store.history()
        self.open = [each for each in history.incidents if each.closed is None]
        self.report = with_incidents(report, snapshot, history)
        self._store.save_state(snapshot, self.report)
