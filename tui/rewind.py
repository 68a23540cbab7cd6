"""Which moment a rewind key leads to. None is the present."""

from nodevet.model.errors import InputError
from nodevet.tui.feed import Frame
from nodevet.tui.ink import Command

REWINDS = ("pause", "live", "step", "jump", "go")


def moment_after(command: Command, at: float | None, seen: Frame, latest: Frame) -> float | None:
    """`at` is the moment last asked for, and `seen` the frame on the screen."""
    name, value = command
    now, earliest = latest.snapshot.time, latest.earliest
    if name == "live" or (name == "pause" and at is not None):
        return None
    if now is None or earliest is None:
        raise InputError("This is a single moment, so there is nothing to rewind.")
    # An incident opens a little after the readings that showed it.
    openings = sorted(each.opened for each in latest.incidents)
    now = max([now, *openings[-1:]])
    here = now if at is None else at
    if name == "pause":
        return now
    if name == "jump":
        ahead = [t for t in openings if t > here] if value > 0 else []
        behind = [t for t in openings if t < here or at is None] if value < 0 else []
        if not ahead and not behind:
            raise InputError(f"There is no {'later' if value > 0 else 'earlier'} incident.")
        wanted = ahead[0] if ahead else behind[-1]
    elif name == "step":
        wanted = here + value
        if value < 0:  # Where samples are sparse, one step still reaches the one before.
            wanted = min(wanted, (seen.snapshot.time or here) - 0.001)
        elif wanted > now:
            return None
    else:
        wanted = min(value, now)
    if wanted < earliest and at == earliest:
        raise InputError("Nothing earlier is kept.")
    return float(max(wanted, earliest))
