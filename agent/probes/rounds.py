"""Runs a set of probes once, or round after round for a burn-in."""

import time
from collections.abc import Callable, Sequence
from itertools import count

from msgspec.structs import replace

from nodevet.agent.probes.bench import Probe
from nodevet.agent.probes.session import INTERRUPTED, WITHOUT_GPUS, Session
from nodevet.checks.phrases import duration
from nodevet.model.findings import Report, Round, Severity, Verdict
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot

_FAILING = Missing(Why.DENIED, "not run on a node that already fails", "use --force to run them")


def run_rounds(
    session: Session,
    probes: Sequence[tuple[str, Probe]],
    first: Snapshot,
    judge: Callable[[Snapshot], Report],
    round_s: float,
    duration_s: float | None,
    started: float,
) -> tuple[Snapshot, list[Round]]:
    """The node as the last round left it, with the worst round's figures. A failure ends it."""
    if judge(first).verdict is Verdict.FAIL and not session.force:
        return replace(
            first, probes=(ProbeRun(probe="level", tool="probes", trouble=_FAILING),)
        ), []
    observer = session.observe(first, started + round_s)
    began, snapshot = time.monotonic(), first
    rounds: list[Round] = []
    cut_short: Missing | None = None
    try:
        for number in count(1):
            deadline = (started if number == 1 else time.monotonic()) + round_s
            runs = tuple(session.run(probes, snapshot, deadline))
            snapshot = session.read(deadline)
            # A counter's growth or a flap can fail a round too.
            so_far = observer.so_far().finish(first, snapshot, "", time.monotonic() - began, None)
            report = judge(replace(snapshot, probes=runs, load=so_far))
            serious = tuple(f for f in report.findings if f.severity is not Severity.INFO)
            rounds.append(Round(time.time(), report.verdict, serious, runs))
            if duration_s is None or report.verdict is Verdict.FAIL:
                break
            left = began + duration_s - time.monotonic()
            rest = f"; {duration(left)} to go" if left > 0 else ""
            session.progress(f"round {number}: {report.verdict.value}{rest}")
            cut_short = INTERRUPTED if session.stopped_by else _without_load(runs)
            if cut_short is not None or left <= 0:
                break
    finally:
        tally = observer.stop()
    program = "the probes" if duration_s is None else "the burn-in"
    load = tally.finish(first, snapshot, program, time.monotonic() - began, None)
    whole = rounds[:-1] if cut_short is not None and len(rounds) > 1 else rounds
    kept = max(reversed(whole), key=lambda each: (each.verdict.rank, len(each.findings))).probes
    if cut_short is not None:
        kept += (ProbeRun(probe="burn-in", tool="burn-in", trouble=cut_short, essential=True),)
    return replace(snapshot, probes=kept, load=load if session.has_probed else None), rounds


def _without_load(runs: Sequence[ProbeRun]) -> Missing | None:
    """A burn-in that cannot load the GPUs must not pass, nor spin until its time is up."""
    on_gpus = [run for run in runs if run.probe not in WITHOUT_GPUS]
    if any(run.has_figures or (run.trouble is None and not run.errors) for run in on_gpus):
        return None
    reasons = (run.trouble for run in on_gpus if run.trouble is not None)
    reason = next(reasons, Missing(Why.FAILED, "every probe ended in an error"))
    return replace(reason, detail=f"stopped, as no probe could load the GPUs: {reason.detail}")
