"""The GPU probe: contexts, memory and copies, in a child that may hang or crash."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator

import msgspec

from nodevet.agent.probes import cuda_faults
from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import TIME_RAN_OUT, Child
from nodevet.agent.probes.cuda_faults import DOING, Problem, name_of
from nodevet.agent.probes.cuda_ledger import TOOL, Ledger
from nodevet.agent.probes.cuda_messages import (
    REFUSALS,
    Began,
    Ended,
    Failed,
    Finished,
    Message,
    Plan,
    Step,
    Target,
    Task,
)
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Mishap, ProbeRun
from nodevet.model.reading import Missing, Why, value_or

MEMORY_BYTES = 1 << 30
# The least and the most seconds of silence that count as a hang. Copies take milliseconds, but
# without persistence mode the driver takes seconds for each GPU that it starts.
_PATIENCE_S = {Task.START: (60, 120), Task.OPEN: (30, 60)}
_COPY_PATIENCE_S = (5, 20)
_EXIT_S = 10  # For the driver to take the contexts down, so that the next probe finds idle GPUs.
# With -m, Python would import from the current directory.
_LAUNCH = (
    "import sys; sys.path[:] = sys.argv[2:];"
    "from nodevet.agent.probes.cuda_worker import main; main(sys.argv[1])"
)
_MIG = Missing(Why.DENIED, "it is in MIG mode, and the probe tests only whole GPUs")


def probe_gpu(bench: Bench, memory_bytes: int | None = MEMORY_BYTES) -> Iterator[ProbeRun]:
    """`memory_bytes` of each GPU's memory are tested; with None, nearly all that is free."""
    gpus = bench.gpus
    if isinstance(gpus, Missing) or not gpus:
        why = gpus if isinstance(gpus, Missing) else Missing(Why.UNSUPPORTED, "no GPU to probe")
        yield ProbeRun(probe="gpu", tool=TOOL, trouble=why)
        return
    began, ledger = time.time(), Ledger(gpus)
    for place, gpu in enumerate(gpus):
        if gpu.mig_enabled is True:
            ledger.give_up([place], _MIG)
        elif isinstance(gpu.uuid, Missing):
            ledger.give_up([place], gpu.uuid)
    one_node = len(bench.graph.cpu_nodes) == 1 and bench.snapshot.host.virtual is not True
    try:
        stopped = _Supervisor(bench, ledger, memory_bytes).run()
    except KeyboardInterrupt:
        yield ledger.run(began, Missing(Why.TIMED_OUT, "it was interrupted"), one_node)
        raise
    yield ledger.run(began, stopped, one_node)


class _Stopped(Exception):
    def __init__(self, why: Missing) -> None:
        self.why = why


class _Supervisor:
    """One process does it all on a healthy node. After a fault, another does what is left."""

    def __init__(self, bench: Bench, ledger: Ledger, memory_bytes: int | None) -> None:
        self._bench, self._ledger, self._memory_bytes = bench, ledger, memory_bytes
        self._shown: set[str] = set()

    def run(self) -> Missing | None:
        """Returns what stopped it early."""
        try:
            while steps := self._ledger.to_do():
                if problem := self._attempt(steps):
                    self._deal_with(problem, steps)
        except _Stopped as stopped:
            return stopped.why
        return None

    def _deal_with(self, problem: Problem, steps: list[Step]) -> None:
        if problem.step.task is not Task.START:
            self._ledger.broke(problem)
            return
        places = _places(steps)
        if len(places) == 1:
            self._ledger.broke(problem._replace(step=Step(Task.START, tuple(places))))
            return
        # One sick GPU can keep CUDA from starting on all, so each is tried alone.
        found = False
        for place in places:
            self._bench.progress(f"{self._ledger.gpus[place].label}: starting CUDA on it alone")
            own = [step for step in steps if step.gpus == (place,)]
            try:
                alone = self._attempt(own, [place])
            except _Stopped:
                if not found:
                    self._ledger.broke(problem)
                raise
            if alone:
                found = True
                self._ledger.broke(alone._replace(step=Step(alone.step.task, (place,))))
        if not found:
            self._ledger.broke(problem)

    def _attempt(self, steps: list[Step], places: list[int] | None = None) -> Problem | None:
        targets = {n: self._target(self._ledger.gpus[n]) for n in places or _places(steps)}
        plan = msgspec.json.encode(Plan(targets, tuple(steps), self._memory_bytes)).decode()
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(each.uuid for each in targets.values())}
        with self._bench.start([sys.executable, "-c", _LAUNCH, plan, *sys.path], visible) as child:
            return self._follow(child)

    def _target(self, gpu: Gpu) -> Target:
        graph = self._bench.graph
        part = graph.part(gpu.label)
        numa = part.numa if part else None
        cpus = next((value_or(n.cpus, ()) for n in graph.numa_nodes if n.number == numa), ())
        return Target(value_or(gpu.uuid, ""), numa, cpus)

    def _follow(self, child: Child) -> Problem | None:
        step: Step | None = None
        while True:
            task = step.task if step else Task.START
            least, most = _PATIENCE_S.get(task, _COPY_PATIENCE_S)
            left = self._bench.seconds_left
            patience = max(least, min(most, left / 3))  # The other GPUs need time too.
            if (line := next(child.lines(patience), None)) is None:
                return self._silence(child, step, patience if patience <= left else None)
            message: Message | None = None
            with contextlib.suppress(msgspec.DecodeError):  # A preloaded library may print too.
                message = msgspec.json.decode(line, type=Message)
            if isinstance(message, Began):
                step = message.step
                self._show(step)
            elif isinstance(message, Ended):
                self._ledger.record(message)
            elif isinstance(message, Failed):
                if (why := cuda_faults.refusal(message)) is None:
                    return cuda_faults.from_error(message)
                if message.error not in REFUSALS or not message.step.gpus:
                    raise _Stopped(why)
                self._ledger.give_up(message.step.gpus, why)
            elif isinstance(message, Finished):
                child.finish(_EXIT_S)
                return None

    def _silence(self, child: Child, step: Step | None, waited_s: float | None) -> Problem:
        output = child.finish(0)
        doing = DOING[step.task if step else Task.START]
        if output.code is None:
            if output.trouble is not None and output.trouble != TIME_RAN_OUT:
                raise _Stopped(output.trouble)
            if step and waited_s:
                seen = f"no answer from the driver for {waited_s:.0f} s"
                return Problem(step, Mishap.DEVICE, f"it hung while {doing}", seen)
            where = f" ({name_of(step.gpus, self._ledger.gpus)})" if step and step.gpus else ""
            detail = f"time ran out while {doing}{where}"
            raise _Stopped(Missing(Why.TIMED_OUT, detail, TIME_RAN_OUT.remedy))
        if output.code < 0 and step:
            seen = signal.strsignal(-output.code) or f"signal {-output.code}"
            return Problem(step, Mishap.OTHER, f"the CUDA process died while {doing}", seen)
        raise _Stopped(Missing(Why.CRASHED, f"the probe crashed ({output.last_words})"))

    def _show(self, step: Step) -> None:
        who = name_of(step.gpus[:1], self._ledger.gpus)
        text = f"{who}: {DOING[step.task]}" if who else DOING[step.task]
        if text not in self._shown:
            self._shown.add(text)
            self._bench.progress(text)


def _places(steps: list[Step]) -> list[int]:
    return sorted({place for step in steps for place in step.gpus})
