"""Runs a vendor's tool where `nodevet place` would, and reads what it printed."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodevet.agent.placing.cpuset import own_cpuset
from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import TIME_RAN_OUT, Output
from nodevet.checks.engine import judge
from nodevet.evidence.pieces import Piece, Text
from nodevet.model.findings import Severity
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Mishap, ProbeError, ProbeRun
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.topology.placement import Plan, Planner, UnfitError


class Placer:
    def __init__(self, bench: Bench, heeded: Collection[str] = ()) -> None:
        """The bench must have GPUs. Only a part that fails a `heeded` rule is steered round."""
        report = judge(bench.snapshot, bench.settings, rules=heeded)
        self.failing = [each for each in report.findings if each.severity is Severity.FAIL]
        self._planner = Planner(bench.snapshot, report, own_cpuset(), os.environ)

    def plan(self, gpus: Sequence[Gpu]) -> Reading[Plan]:
        try:
            return self._planner.for_named(",".join(value_or(g.uuid, str(g.index)) for g in gpus))
        except UnfitError as error:
            return Missing(Why.FAILED, str(error))


@contextlib.contextmanager
def on_cpus(cpus: Sequence[int]) -> Iterator[None]:
    """A child started meanwhile inherits the CPUs, and the kernel gives it memory beside them."""
    usual = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, usual.intersection(cpus) or usual)
        yield
    finally:
        os.sched_setaffinity(0, usual)


def run_placed(
    bench: Bench,
    command: Sequence[str],
    plan: Plan,
    variables: Mapping[str, str],
    limit_s: float,
    hang_s: float,
) -> Output:
    """No sound node needs `hang_s`, so a long --timeout is not spent on waiting."""
    with on_cpus(plan.binding.cpus):
        output = bench.run(command, variables, min(limit_s, hang_s))
    if output.trouble == TIME_RAN_OUT and hang_s < limit_s:
        return output._replace(trouble=Missing(Why.TIMED_OUT, f"it hung for {hang_s:.0f} s"))
    return output


def run_from(
    output: Output, read: Callable[[Text], Iterable[Piece]], probe: str, tool: str
) -> ProbeRun:
    """What the tool printed, with the reason if it did not end well."""
    runs = [run for piece in read(output.text) for run in piece.snapshot.probes]
    run = runs[0] if runs else ProbeRun(probe=probe, tool=tool)
    errors = [replace(error, source="") for each in runs for error in each.errors]
    trouble = output.trouble
    if trouble is None and not errors and (output.code or not run.measurements):
        ending = f"exit code {output.code}" if output.code else "no figure"
        words = f"{os.path.basename(output.command[0])} ended with {ending}"
        if run.measurements:
            errors = [ProbeError(kind=Mishap.OTHER, summary=words, seen=output.last_words)]
        else:
            trouble = Missing(Why.FAILED, f"{words}: {output.last_words}")
    return replace(run, source=output.command_line, errors=tuple(errors), trouble=trouble)


def about(run: ProbeRun, device: str, pci: str | None = None) -> ProbeRun:
    """Names the part in whatever went wrong."""
    errors = tuple(replace(error, device=device, pci=pci) for error in run.errors)
    if run.trouble is not None:
        run = replace(run, trouble=replace(run.trouble, detail=f"{device}: {run.trouble.detail}"))
    return replace(run, errors=errors)
