"""Puts a simulated node through the real checks and the real incident logic, with no database."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from nodevet.agent.collectors.kernel_log import tally_records
from nodevet.agent.service.periods import JUDGE_S
from nodevet.checks.engine import judge
from nodevet.checks.incidents import NEW, Change, Tracker
from nodevet.checks.incidents_verdict import with_incidents
from nodevet.evidence.kmsg import Record
from nodevet.model.errors import InputError
from nodevet.model.events import KernelLog
from nodevet.model.findings import Report
from nodevet.model.history import BUCKET_S, History, Incident
from nodevet.model.snapshot import Snapshot
from nodevet.rules.service_config import AgentConfig
from nodevet.rules.settings import Settings
from nodevet.sim.healthy import UPTIME_S
from nodevet.sim.live import LiveNode
from nodevet.tui.drills_history import Minutes

# When catching up, only the moments at which something may have changed are judged.
_CATCH_UP_STRIDE_S = 1200
_BURST_S = 3
_JOB_MEMORY_S = 20  # A fault often kills its job before the fault is judged.


class Replay:
    """Times are the scenario's. `origin` is the time of day at its start."""

    def __init__(self, node: LiveNode, origin: float, past_s: float) -> None:
        self.node, self.origin, self.first_s = node, origin, -past_s
        self.on_change: Callable[[Change], None] = lambda change: None
        self._minutes = Minutes(node, origin, self.first_s)
        self._settings = Settings()
        self._tracker = Tracker(AgentConfig().clear_after_s)
        self._logs: dict[int, KernelLog] = {}
        self._versions: list[tuple[float, tuple[Incident, ...]]] = [(-math.inf, ())]
        self._judged_s = self.first_s
        self._latest: Report | None = None
        self._rewound: tuple[float, Report] | None = None
        changes = node.change_times
        settled = [a for a, b in pairwise([*changes, math.inf]) if b - a > _BURST_S]
        growing = [c.after_s + BUCKET_S for c in node.scenario.changes if c.add and c.for_s]
        started = [run.job.start_s for run in node.runs]
        self._telling = [*sorted({*settled, *growing, *started}), math.inf]

    @property
    def incidents(self) -> tuple[Incident, ...]:
        return self._versions[-1][1]

    def snapshot(self, at_s: float) -> Snapshot:
        lines = self.node.log(at_s)
        if len(lines) not in self._logs:
            records = [Record(n, line.uptime_s, line.text, True) for n, line in enumerate(lines)]
            parts = [("simulated log", records)]
            self._logs[len(lines)] = tally_records(parts, self.origin - UPTIME_S, None, gap="")
        snapshot = self.node.snapshot(at_s)
        return replace(snapshot, time=self.origin + at_s, log=self._logs[len(lines)])

    def advance(self, now_s: float) -> Report:
        """As the agent does, it judges after each change, and otherwise every few seconds."""
        while (next_s := self._next_look_s()) <= now_s:
            self._look(next_s)
        changes = self.node.change_times
        changed = bisect_right(changes, now_s) > bisect_right(changes, self._judged_s)
        if self._latest is None or changed or now_s - self._judged_s >= JUDGE_S:
            return self._look(max(now_s, self._judged_s))
        return self._latest

    def report(self, at_s: float) -> Report:
        """For a moment that `advance` has passed."""
        if at_s >= self._judged_s and self._latest is not None:
            return self._latest
        if self._rewound is None or self._rewound[0] != at_s:
            then = self._versions[bisect_right(self._versions, at_s, key=lambda v: v[0]) - 1][1]
            snapshot = self.snapshot(at_s)
            history = History(buckets=self._minutes.buckets(at_s), incidents=then)
            report = judge(snapshot, self._settings, None, history)
            self._rewound = at_s, with_incidents(report, snapshot, history)
        return self._rewound[1]

    def acknowledge(self, number: int, note: str, now_s: float) -> None:
        from nodevet.agent.store.incident_rows import Ack, acknowledged

        self.advance(now_s)
        before = next((each for each in self.incidents if each.id == number), None)
        if before is None:
            raise InputError(f"there is no incident {number}")
        after = acknowledged(before, Ack(number, self.origin + now_s, "you", note))
        closed = before.closed is None and after.closed is not None
        self._keep([Change("closed" if closed else "updated", after)], now_s)
        self._look(now_s)

    def _next_look_s(self) -> float:
        telling = self._telling[bisect_right(self._telling, self._judged_s)]
        wait_ends = self._tracker.next_look_s
        stride_ends = self._judged_s + _CATCH_UP_STRIDE_S
        return min(telling, stride_ends, math.inf if wait_ends is None else wait_ends)

    def _look(self, at_s: float) -> Report:
        snapshot = self.snapshot(at_s)
        history = History(buckets=self._minutes.buckets(at_s), incidents=self.incidents)
        report = judge(snapshot, self._settings, None, history)
        lately = self.node.snapshot(at_s - _JOB_MEMORY_S)
        workloads = dict.fromkeys((*self.node.workloads(lately), *self.node.workloads(snapshot)))
        self._keep(self._tracker.step(report, snapshot, self.incidents, workloads, at_s), at_s)
        self._judged_s = at_s
        self._latest = with_incidents(report, snapshot, replace(history, incidents=self.incidents))
        return self._latest

    def _keep(self, changes: list[Change], at_s: float) -> None:
        incidents = {each.id: each for each in self.incidents}
        for event, incident in changes:
            if incident.id == NEW:
                incident = replace(incident, id=len(incidents) + 1)
            incidents[incident.id] = incident
            self.on_change(Change(event, incident))
        if changes:
            self._versions.append((at_s, tuple(incidents.values())))
