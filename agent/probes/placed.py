"""Runs a vendor's tool where `nodevet place` would, and reads what it printed."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodevet.agent.placing.cpuset import own_cpuset
from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import Output
from nodevet.checks.engine import judge
from nodevet.evidence.pieces import Piece, Text
from nodevet.model.gpu import Gpu
from nodevet.model.probes import Mishap, ProbeError, ProbeRun
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.topology.placement import Plan, Planner, UnfitError


class Placer:
    def __init__(self, bench: Bench) -> None:
        """The bench must have GPUs. A job is steered round a failing part, but a probe is not."""
        report = judge(bench.snapshot, bench.settings, rules=())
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
