"""The lines of a timeline that accuse nothing: jobs, and the recording itself."""

from collections.abc import Callable, Iterator

from nodevet.checks.phrases import duration, listed
from nodevet.model.history import Workload
from nodevet.model.record import CLOCK_STEP, GAP, Entry, Record, Stay

_MARKS = {
    "boot": "the agent started on a new boot",
    "device-added": "a device was added",
    "device-removed": "a device was removed",
    "reload": "the agent reloaded its config",
}
_TOLD_BY_GAPS = ("start", "stop", "pause", "resume")


def workload_name(workload: Workload) -> str:
    if workload.slurm_job:
        return f"job {workload.slurm_job}"
    if workload.pod:
        return f"pod {workload.pod}"
    return workload.name or f"process {workload.pid}"


def job_entries(record: Record, label: Callable[[str], str]) -> Iterator[Entry]:
    jobs: dict[tuple[str, str], list[Stay]] = {}
    for stay in record.stays:
        jobs.setdefault((workload_name(stay.workload), stay.workload.user), []).append(stay)
    for (name, user), stays in jobs.items():
        gpus = listed(sorted({label(stay.workload.gpu) for stay in stays}), 8)
        gpus = gpus.replace(", GPU ", ", ")
        name += f" ({user})" if user else ""
        if (started := min(stay.started for stay in stays)) >= record.since:
            yield Entry(time=started, kind="job", text=f"{name} appeared on {gpus}")
        ends = [stay.ended for stay in stays if stay.ended is not None]
        if len(ends) == len(stays) and max(ends) <= record.until:
            watched = not is_in_gap(record, max(ends) + 0.5, max(ends) + 0.5)
            text = f"{name} left {gpus}" if watched else f"{name} was last seen on {gpus}"
            yield Entry(time=max(ends), kind="job", text=text)


def recording_entries(record: Record) -> Iterator[Entry]:
    for mark in record.marks:
        time, until = max(mark.time, record.since), mark.until or mark.time
        if mark.kind == GAP:
            if (length_s := min(until, record.until) - time) < 1:
                continue
            text = f"not recorded for {duration(length_s)}: {mark.detail}"
        elif mark.kind == CLOCK_STEP:
            way = "forward" if until > mark.time else "back"
            text = f"the clock was set {way} by {duration(abs(until - mark.time))}"
        elif mark.kind in _TOLD_BY_GAPS:
            continue
        elif mark.kind in _MARKS:
            detail = f": {mark.detail}" if mark.detail and mark.kind != "boot" else ""
            text = _MARKS[mark.kind] + detail
        else:
            text = mark.detail or mark.kind
        yield Entry(time=time, kind="recording", text=text)


def is_in_gap(record: Record, since: float, until: float) -> bool:
    """Whether nothing at all was recorded between the two."""
    reached = None
    for mark in record.marks:
        ends = sorted((mark.time, mark.until or mark.time))
        skipped = mark.kind == GAP or (mark.kind == CLOCK_STEP and ends[0] == mark.time)
        if skipped and ends[0] <= (since if reached is None else reached) <= ends[1]:
            reached = ends[1]
    return reached is not None and reached >= until
