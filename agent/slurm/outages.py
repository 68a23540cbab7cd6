"""Tells a file server that is gone from one that is busy or failing over.

All nodes see either at the same moment, and a drain outlasts it. So one look is never enough.
"""

import time

from msgspec.structs import replace

from nodevet.agent.slurm.log import WARNING, Log
from nodevet.agent.slurm.memory import Memory, Outage
from nodevet.checks.phrases import duration
from nodevet.model.history import History
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot
from nodevet.model.storage import Mount

_LASTING_S = 120
_LEAST_SILENCE_S = 5  # A prolog waits for less, which starts and prolongs nothing.
_LONGEST_GAP_S = 4000  # Looks that are further apart may have met two outages.
_UNCONFIRMED = Missing(Why.FAILED, "its server may only be busy, or failing over")


def with_lasting_outages(
    snapshot: Snapshot, history: History | None, memory: Memory, log: Log
) -> Snapshot:
    """A mount that has not been out for long counts as unread: it neither drains nor resumes."""
    if isinstance(snapshot.mounts, Missing):
        return snapshot
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    known, outages, mounts = memory.outages(), {}, []
    for mount in snapshot.mounts:
        outage = known.get(mount.mount)
        if outage and not (outage.boot == snapshot.boot_id and now - outage.last < _LONGEST_GAP_S):
            outage = None
        is_out = mount.answers is False and mount.error != "ESTALE"  # No wait mends that.
        if is_out and (mount.error or mount.silent_s >= _LEAST_SILENCE_S):
            outage = Outage(snapshot.boot_id, outage.first if outage else now, now)
        if outage and mount.answers is not True:
            outages[mount.mount] = outage
        own_s = outage.last - outage.first if outage else 0
        lasted_s = max(own_s, _agent_has_seen_s(mount, snapshot, history)) if is_out else 0
        if lasted_s >= _LASTING_S:
            mounts.append(mount if mount.error else replace(mount, silent_s=round(lasted_s)))
        elif is_out:
            trouble = f"gives {mount.error}" if mount.error else "does not answer"
            log.say(f"{mount.mount} {trouble}; it counts after {duration(_LASTING_S)}", WARNING)
            mounts.append(replace(mount, answers=_UNCONFIRMED))
        else:
            mounts.append(mount)
    if outages != known:
        memory.keep_outages(outages)
    return replace(snapshot, mounts=tuple(mounts))


def _agent_has_seen_s(mount: Mount, snapshot: Snapshot, history: History | None) -> float:
    spells = (
        (snapshot.time or 0) - incident.opened
        for incident in (history.incidents if history else ())
        if incident.closed is None
        and incident.finding.rule == "storage.mount-stale"
        and incident.finding.subject.device == mount.mount
    )
    return max(spells, default=0)
