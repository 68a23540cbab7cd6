"""Runs a set of probes once, or round after round for a burn-in."""

import time
from collections.abc import Callable, Hashable, Sequence
from itertools import count

from msgspec.structs import replace

from nodevet.agent.probes.bench import Probe
from nodevet.agent.probes.session import INTERRUPTED, WITHOUT_GPUS, Session
from nodevet.checks.phrases import duration
from nodevet.evidence.probes.dcgm_results import STRESSED
from nodevet.model.findings import Report, Round, Severity, Verdict
from nodevet.model.load import Load
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun, worst
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.model.snapshot import Snapshot

_FAILING = Missing(Why.DENIED, "not run on a node that already fails", "use --force to run them")
_UNFINISHED = ProbeRun(
    probe="burn-in",
    tool="burn-in",
    trouble=Missing(Why.ABSENT, "the burn-in had not ended", "if it no longer runs, find out why"),
    essential=True,
)
_INTERIM_S = 60
_NO_STRESS = ProbeError(
    kind=Mishap.OTHER,
    summary="the burn-in only moved data, so it proves nothing about power or cooling",
    seen="no compute test of dcgmi diag ran",
    advice="install DCGM, or run a burn of your own under nodevet watch",
)


def run_rounds(
    session: Session,
    probes: Sequence[tuple[str, Probe]],
    first: Snapshot,
    judge: Callable[[Snapshot], Report],
    round_s: float,
    duration_s: float | None,
    started: float,
    interim: Callable[[Snapshot, list[Round]], None],
) -> tuple[Snapshot, list[Round]]:
    """The node as the last round left it, with the worst round's figures. A failure ends it.

    `interim` gets the same now and then, in case the load takes the node down.
    """
    if judge(first).verdict is Verdict.FAIL and not session.force:
        return replace(
            first, probes=(ProbeRun(probe="level", tool="probes", trouble=_FAILING),)
        ), []
    observer = session.observe(first, started + round_s)
    began, snapshot = time.monotonic(), first
    rounds: list[Round] = []
    cut_short: Missing | None = None
    kept: tuple[ProbeRun, ...] = ()
    worst_so_far, stressed, interim_due = (0, 0), False, 0.0
    try:
        for number in count(1):
            deadline = (started if number == 1 else time.monotonic()) + round_s
            runs = tuple(map(_needed_if_late, session.run(probes, snapshot, deadline)))
            observer.reap_others()
            snapshot = session.read(deadline)
            # A counter's growth or a flap can fail a round too.
            so_far = observer.so_far().finish(first, snapshot, "", time.monotonic() - began, None)
            report = judge(replace(snapshot, probes=runs, load=so_far))
            serious = tuple(f for f in report.findings if f.severity is not Severity.INFO)
            rounds.append(Round(time.time(), report.verdict, serious, _worst_figures(runs)))
            stressed = stressed or any(STRESSED in run.facts for run in runs)
            goes_on = duration_s is not None and report.verdict is not Verdict.FAIL
            if goes_on:
                cut_short = INTERRUPTED if session.stopped_by else _why_stop(runs)
            badness = (report.verdict.rank, len(serious))
            # A round that was stopped from outside tells less than a whole one.
            if number == 1 or (badness >= worst_so_far and (cut_short is None or _late(runs))):
                kept, worst_so_far = runs, badness
            if not goes_on:
                break
            left = began + (duration_s or 0) - time.monotonic()
            rest = f"; {duration(left)} to go" if left > 0 and cut_short is None else ""
            session.progress(f"round {number}: {report.verdict.value}{rest}")
            if cut_short is not None or left <= 0:
                break
            if time.monotonic() >= interim_due:
                interim(replace(snapshot, probes=(*kept, _UNFINISHED), load=so_far), rounds)
                interim_due = time.monotonic() + _INTERIM_S
    finally:
        tally = observer.stop()
    program = "the probes" if duration_s is None else "the burn-in"
    load = tally.finish(first, snapshot, program, time.monotonic() - began, None)
    if cut_short is not None:
        kept += (ProbeRun(probe="burn-in", tool="burn-in", trouble=cut_short, essential=True),)
    elif goes_on and (not stressed or _stayed_idle(load)):
        error = replace(_NO_STRESS, seen="no GPU was ever busy") if stressed else _NO_STRESS
        kept += (ProbeRun(probe="burn-in", tool="burn-in", errors=(error,)),)
    return replace(snapshot, probes=kept, load=load if session.has_probed else None), rounds


def _stayed_idle(load: Load) -> bool:
    return {gpu.busy_s for gpu in value_or(load.gpus, ())} == {0}


def _needed_if_late(run: ProbeRun) -> ProbeRun:
    """A tool that is missing leaves the verdict alone. One that hangs must not."""
    return replace(run, essential=True) if is_missing(run.trouble, Why.TIMED_OUT) else run


def _late(runs: Sequence[ProbeRun]) -> list[ProbeRun]:
    if any(run.trouble == INTERRUPTED for run in runs):
        return []
    on_gpus = (run for run in runs if run.probe not in WITHOUT_GPUS)
    return [run for run in on_gpus if is_missing(run.trouble, Why.TIMED_OUT)]


def _worst_figures(runs: Sequence[ProbeRun]) -> tuple[ProbeRun, ...]:
    """All that the report draws of each round, of which a long burn-in has thousands."""
    tools: dict[tuple[str, str], dict[Hashable, list[Measurement]]] = {}
    for run in runs:
        for each in run.measurements:
            like = tools.setdefault((run.probe, run.tool), {})
            like.setdefault((each.name, *each.setup.items()), []).append(each)
    return tuple(
        ProbeRun(probe=probe, tool=tool, measurements=tuple(map(worst, like.values())))
        for (probe, tool), like in tools.items()
    )


def _why_stop(runs: Sequence[ProbeRun]) -> Missing | None:
    """A burn-in that cannot load the GPUs must not pass, nor spin until its time is up."""
    if late := _late(runs):
        return Missing(Why.TIMED_OUT, f"stopped, as {late[0].tool} did not end")
    on_gpus = [run for run in runs if run.probe not in WITHOUT_GPUS]
    # perftest barely touches a GPU, and DCGM passes one whose stress tests it has skipped.
    if any((run.has_figures and run.probe != "ib") or STRESSED in run.facts for run in on_gpus):
        return None
    reasons = (run.trouble for run in on_gpus if run.trouble is not None)
    reason = next(reasons, Missing(Why.FAILED, "every probe ended in an error"))
    return replace(reason, detail=f"stopped, as no probe could load the GPUs: {reason.detail}")
