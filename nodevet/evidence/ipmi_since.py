"""Leaves out the BMC's events from before a time, as --since does with the kernel's."""

from datetime import datetime, timezone

from msgspec.structs import replace

from nodevet.evidence.ipmi_events import parse_stamp
from nodevet.model.chassis import SensorEvent
from nodevet.model.reading import Missing
from nodevet.model.snapshot import Snapshot


def without_older_events(snapshot: Snapshot, since: float) -> Snapshot:
    chassis = snapshot.chassis
    if isinstance(chassis, Missing) or isinstance(chassis.events, Missing):
        return snapshot
    kept = tuple(each for each in chassis.events if not _is_older(each, snapshot.time, since))
    return replace(snapshot, chassis=replace(chassis, events=kept))


def _is_older(event: SensorEvent, read_at: float | None, since: float) -> bool:
    if read_at is not None and event.age_s is not None:
        return read_at - event.age_s < since
    # A stamp is local time, and its day and month may be either way round.
    local_since = datetime.fromtimestamp(since).replace(tzinfo=timezone.utc).timestamp()
    readings = [parse_stamp(event.stamp, day_first) for day_first in (False, True)]
    return any(readings) and max(filter(None, readings)) < local_since
