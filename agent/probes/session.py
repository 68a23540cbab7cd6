"""Runs probes between two readings of the node, and watches it meanwhile."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.agent.collectors.live import take_snapshot
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.probes.bench import Bench, Probe
from nodevet.agent.probes.child import TIME_RAN_OUT
from nodevet.agent.probes.idle_gpus import chosen_gpus, refusal
from nodevet.agent.probes.observer import Observer
from nodevet.checks.node import Node
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings

_HANG_TIMEOUT_S = 25.0  # A call that blocks for half of this is stuck, as in a plain check.
_LEAVING_S, _OUR_LEAVING_S, _LOOK_AGAIN_S = 1.5, 30.0, 0.5
WITHOUT_GPUS = ("storage",)
INTERRUPTED = Missing(Why.TIMED_OUT, "it was interrupted")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Session:
    tree: DirectoryTree
    settings: Settings
    progress: Callable[[str], None]
    reading_timeout_s: float
    since: float | None = None
    force: bool = False
    gpu_names: str | None = None
    tool_folders: Sequence[str] = ()
    stopped_by: int | None = field(default=None, init=False)  # A signal.
    _reading_s: float = field(default=0, init=False)
    has_probed: bool = field(default=False, init=False)
    _may_interrupt: bool = field(default=False, init=False)

    def read(self, deadline: float = float("inf")) -> Snapshot:
        """A short deadline cuts the reading off, but does not make a slow call count as a hang."""
        began = time.monotonic()
        end = min(max(deadline, began + self._reserve_s), began + self.reading_timeout_s)
        patience = max(self.reading_timeout_s, _HANG_TIMEOUT_S)
        snapshot = take_snapshot(self.tree, patience, end - patience, self.since)
        for crash in snapshot.crashes:
            self.progress(f"a reader crashed: {crash}")
        self._reading_s = self._reading_s or time.monotonic() - began
        return snapshot

    @property
    def _reserve_s(self) -> float:
        """What the reading after the load needs, going by the first."""
        return 2 * self._reading_s + 0.5 if self._reading_s else 0

    def observe(self, before: Snapshot, deadline: float = float("inf")) -> Observer:
        observer = Observer(self.tree, before, self.settings.thresholds.busy_percent)
        observer.wait_until_sampling(deadline)
        return observer

    def run(
        self, probes: Sequence[tuple[str, Probe]], before: Snapshot, deadline: float
    ) -> list[ProbeRun]:
        node, runs = Node(before, self.settings), []
        needs_gpus = any(name not in WITHOUT_GPUS for name, _ in probes)
        gpus = chosen_gpus(node, self.gpu_names) if needs_gpus else before.gpus
        busy = None if self.force or not needs_gpus else self._refusal(node, deadline)
        end = deadline - min(self._reserve_s, (deadline - time.monotonic()) / 2) * needs_gpus
        bench = Bench(self.tree, before, self.settings, gpus, end, self.progress, self.tool_folders)
        for turn, (name, probe) in enumerate(probes, 1):
            if busy is not None and name not in WITHOUT_GPUS:
                refused = ProbeRun(probe=name, tool=f"probe {name}", trouble=busy, essential=True)
                runs += [refused] * (refused not in runs)
                continue
            self.has_probed = True
            # One that hangs leaves half of the time to the rest.
            bench.deadline = end - max(0, end - time.monotonic()) / 2 * (turn < len(probes))
            runs += self._run_one(name, probe, bench)
        return runs

    def _refusal(self, node: Node, deadline: float) -> Missing | None:
        """A load that has just ended, ours above all, takes a moment to leave the GPUs."""
        now = time.monotonic()
        end = now + min(_OUR_LEAVING_S if self.has_probed else _LEAVING_S, (deadline - now) / 4)
        told = False
        while True:
            gpus = value_or(chosen_gpus(node, self.gpu_names), ())
            busy = refusal(node, gpus, self.has_probed)
            has_job = not self.has_probed and any(value_or(gpu.processes, ()) for gpu in gpus)
            if busy is None or has_job or self.stopped_by or time.monotonic() >= end:
                return busy
            if not told:
                self.progress("waiting for the GPUs to be idle")
                told = True
            time.sleep(_LOOK_AGAIN_S)
            node = Node(self.read(deadline), self.settings)

    def _run_one(self, name: str, probe: Probe, bench: Bench) -> list[ProbeRun]:
        runs: list[ProbeRun] = []
        began = time.time()
        trouble = None if bench.seconds_left else TIME_RAN_OUT
        try:
            self._may_interrupt = True
            if self.stopped_by is None and trouble is None:
                for run in probe(bench):
                    runs.append(replace(run, time=began))
            self._may_interrupt = False
        except KeyboardInterrupt:
            self.stopped_by = self.stopped_by or signal.SIGINT
        if self.stopped_by is not None:
            trouble = INTERRUPTED
        if trouble is not None:
            runs.append(ProbeRun(probe=name, tool=f"probe {name}", trouble=trouble))
        return runs

    @contextlib.contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """The first signal interrupts the probe. Later ones must not cut its cleaning up short."""

        def stop(number: int, _: object) -> None:
            self.stopped_by = self.stopped_by or number
            if self._may_interrupt:
                self._may_interrupt = False
                raise KeyboardInterrupt

        # One that is ignored, as under nohup, stays so.
        wanted = [each for each in _STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        usual: Mapping[int, object] = {each: signal.signal(each, stop) for each in wanted}
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)  # type: ignore[arg-type]


def under_probe(session: Session, name: str, probe: Probe, deadline: float) -> Snapshot:
    """The node after one probe that the operator asked for, with what it measured."""
    before = session.read(deadline)
    observer = None if name in WITHOUT_GPUS else session.observe(before, deadline)
    began = time.monotonic()
    try:
        runs = session.run([(name, probe)], before, deadline)
    finally:
        tally = observer.stop() if observer else None
    seconds = time.monotonic() - began
    runs = [replace(run, essential=True) for run in runs]
    if tally is None or all(_never_started(run) for run in runs):
        return replace(before, probes=tuple(runs))
    after = session.read(deadline)
    load = tally.finish(before, after, f"probe {name}", seconds, None)
    return replace(after, probes=tuple(runs), load=load)


def _never_started(run: ProbeRun) -> bool:
    whys = (Why.ABSENT, Why.UNSUPPORTED, Why.DENIED)
    return is_missing(run.trouble, *whys) and not run.measurements and not run.errors
