"""Gathers what `why` needs to know about a time or a job."""

from typing import NamedTuple

from msgspec.structs import replace

from nodevet.agent.store.reader import Reader
from nodevet.agent.store.tracks import step_for
from nodevet.checks.why_readings import ACTIVITY, WATCHED
from nodevet.model.record import Record, Stay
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
    coarse = step_for(until - since, 1, most_points=200)
    moved = reader.tracks(since, until, max(coarse, 60)).that_moved(watched)
    tracks = reader.tracks(since, until, step_for(until - since, len(moved), _MOST_POINTS))
    lately = reader.tracks(max(since, until - BEFORE_S - AFTER_S), until)
    activity = (lately.read(each) for each in series if each.series.metric == ACTIVITY)
    record = reader.record(since, until, now)
    record = replace(record, tracks=(*map(tracks.read, moved), *activity))
    state = reader.state_at(since)
    return Inquiry(record, focus, state[0] if state else None)
