"""Gathers what `why` needs to know about a time or a job."""

from typing import NamedTuple

from msgspec.structs import replace

from nodevet.agent.store.connect import HOUR, MINUTE
from nodevet.agent.store.reader import Reader
from nodevet.agent.store.tracks import step_for
from nodevet.checks.why_readings import ACTIVITY, WATCHED
from nodevet.model.record import Record, Stay, Track
from nodevet.model.snapshot import Snapshot

BEFORE_S = 900  # A job often dies a ten-minute collective timeout after its cause.
AFTER_S = 300
_AFTER_JOB_S = 15  # An incident may open a little after the fault that ended the job.
_BEFORE_JOB_S = 10  # Processes are not looked up on every tick.
_MOST_POINTS = 400_000


class Inquiry(NamedTuple):
    record: Record
    focus: float | None  # The moment asked about, or the job's end.
    snapshot: Snapshot | None  # The nearest, to name the devices as they then were.


def about_moment(reader: Reader, moment: float, since: float | None, now: float) -> Inquiry:
    start = moment - BEFORE_S if since is None else since
    return about_range(reader, start, min(moment + AFTER_S, now), now, moment)


def about_job(reader: Reader, stays: list[Stay], since: float | None, now: float) -> Inquiry:
    start = min(stay.started for stay in stays) - _BEFORE_JOB_S if since is None else since
    end = max(now if stay.ended is None else stay.ended for stay in stays)
    return about_range(reader, start, min(end + _AFTER_JOB_S, now), now, end)


def about_range(
    reader: Reader, since: float, until: float, now: float, focus: float | None = None
) -> Inquiry:
    series = reader.series()
    watched = [each for each in series if each.series.metric in WATCHED]
    moved = reader.tracks(since, until, max(step_for(until - since, 1, 200), MINUTE)).that_moved(
        watched
    )
    # The end matters most, so however long the range, that part is read by the second.
    lately = max(since, until - BEFORE_S - AFTER_S)
    split = max(since, lately // HOUR * HOUR)
    early = reader.tracks(since, split - 0.001, step_for(split - since, len(moved), _MOST_POINTS))
    late = reader.tracks(split, until, step_for(until - split, len(moved), _MOST_POINTS))
    tracks = [
        _joined(early.read(each), late.read(each)) if split > since else late.read(each)
        for each in moved
    ]
    activity = (each for each in series if each.series.metric == ACTIVITY)
    tracks += map(reader.tracks(lately, until).read, activity)
    record = replace(reader.record(since, until, now), tracks=tuple(tracks))
    state = reader.state_at(since)
    return Inquiry(record, focus, state[0] if state else None)


def _joined(early: Track, late: Track) -> Track:
    stretches, samples = early.stretches + late.stretches, early.samples + late.samples
    if late.samples and early.stretches and not early.samples:  # To see the step between them.
        samples = ((early.stretches[-1].end, early.stretches[-1].bucket.last), *samples)
    return replace(late, stretches=stretches, samples=samples)
