"""What the GPU probe has done and has yet to do, across the CUDA processes that it starts."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from nodevet.agent.probes import cuda_faults
from nodevet.agent.probes.cuda_faults import Problem
from nodevet.agent.probes.cuda_messages import Ended, Step, Task
from nodevet.checks.phrases import counted, listed
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.model.reading import Missing, Reading, Why, value_or

TOOL = "CUDA"
_NAMES = {Task.HOST: ("host_to_device", "device_to_host"), Task.PEER: ("peer_to_peer",)}


class Ledger:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.gpus = gpus
        places = range(len(gpus))
        self.steps = [Step(task, (n,)) for n in places for task in (Task.HOST, Task.MEMORY)]
        self.steps += [Step(Task.PEER, pair) for pair in permutations(places, 2)]
        self.results: dict[Step, Ended] = {}
        self.problems: list[Problem] = []
        self._given_up: dict[frozenset[int], Missing] = {}  # A GPU, a pair, or with none, all.

    def why_not(self, step: Step) -> Missing | None:
        return next((why for at, why in self._given_up.items() if at <= set(step.gpus)), None)

    def to_do(self) -> list[Step]:
        return [s for s in self.steps if s not in self.results and self.why_not(s) is None]

    def record(self, result: Ended) -> None:
        step, earlier = result.step, self.results.get(result.step)
        if earlier:
            result.rates.update({k: max(v, result.rates[k]) for k, v in earlier.rates.items()})
        self.results[step] = result
        if result.wrong:
            self.problems.append(cuda_faults.from_wrong_data(step, result.wrong))
            if step.task is not Task.PEER:
                self.give_up(
                    step.gpus, Missing(Why.FAILED, "left out, since a GPU changed its own data")
                )

    def give_up(self, gpus: Sequence[int], why: Missing) -> None:
        self._given_up.setdefault(frozenset(gpus), why)

    def broke(self, problem: Problem) -> None:
        """The step ended its process. A GPU that does so with two peers would with the rest."""
        self.problems.append(problem)
        why = Missing(Why.FAILED, problem.summary)
        self.give_up(problem.step.gpus, why)
        for gpu in problem.step.gpus:
            if sum(gpu in pair for pair in self._given_up if len(pair) == 2) > 1:
                self.give_up([gpu], why)

    def run(self, began: float, stopped: Missing | None, one_numa_node: bool) -> ProbeRun:
        results = list(self.results.values())
        untried = not results and not self.problems
        if stopped is None and untried:
            stopped = self.why_not(self.steps[0])
        far = [] if one_numa_node else [self._name(r.step) for r in results if not r.local]
        return ProbeRun(
            probe="gpu",
            tool=TOOL,
            source="nodevet probe gpu",
            time=began,
            measurements=tuple(self._measurements(stopped)) if results else (),
            errors=tuple(cuda_faults.blame(self.problems, self.gpus, bool(results))),
            verified=bool(results),
            facts={"unplaced": ",".join(far)} if far else {},
            notes=tuple(self._notes(far)),
            trouble=stopped,
        )

    def _name(self, step: Step) -> str:
        return cuda_faults.name_of(step.gpus, self.gpus)

    def _measurements(self, stopped: Missing | None) -> Iterator[Measurement]:
        for step in self.steps:
            result, why = self.results.get(step), self.why_not(step)
            why = stopped if why is None else why
            one, *other = (self.gpus[place] for place in step.gpus)
            for name in _NAMES.get(step.task, ()):
                value: Reading[float] | None = result.rates[name] if result else why
                if value is not None:
                    yield Measurement(
                        name=name,
                        value=value,
                        device=one.label,
                        pci=value_or(one.pci, None),
                        peer=other[0].label if other else "",
                        peer_pci=value_or(other[0].pci, None) if other else None,
                        setup={"path": "through the host"} if result and not result.direct else {},
                    )

    def _notes(self, far: list[str]) -> Iterator[str]:
        results = self.results.values()
        if sizes := [r.checked_bytes for r in results if r.checked_bytes and not r.wrong]:
            least = min(sizes)
            size = f"{least / (1 << 30):.3g} GiB" if least >> 30 else f"{least >> 20} MiB"
            yield f"{size} of memory held a pattern and its inverse on {counted(len(sizes), 'GPU')}"
        if staged := sum(not result.direct for result in results) // 2:
            yield f"no peer access in {counted(staged, 'pair')}, so copies go through the host"
        if far:
            yield f"host memory may be on another NUMA node than {listed(far)}"
        if any(result.by_host_clock for result in results):
            yield "timed by the host's clock: this cuda-bindings cannot read this driver's timer"
