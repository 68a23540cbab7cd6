"""The part of a capture's summary that only the agent's history can tell."""

from collections.abc import Iterator

from nodevet.model.events import Kind
from nodevet.model.history import Incident
from nodevet.model.reading import UNTOLD, value_or
from nodevet.model.record import KnownGpu, Logged, Record
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_json import iso_time

_MOST_ROWS = 20
Row = tuple[object, ...]


def past_tables(
    past: Record, snapshot: Snapshot
) -> Iterator[tuple[str, tuple[str, ...], list[Row]]]:
    """The title, headings and rows of each."""
    gone: list[Row] = [
        (each.pci or UNTOLD, each.serial or UNTOLD, each.uuid, iso_time(each.last_seen))
        for each in _gone(past, snapshot)
    ]
    yield "GPUs that were here and do not answer now", ("PCI", "serial", "UUID", "last seen"), gone
    xids = _earlier_xids(past, snapshot)
    headings: tuple[str, ...] = ("PCI", "code", "lines", "boots", "last", "UUID")
    yield _titled("Xids of earlier boots", xids), headings, xids[-_MOST_ROWS:]
    incidents = [_incident_row(each) for each in past.incidents]
    headings = ("opened", "severity", "rule", "part, as then named", "PCI", "state", "came back")
    yield _titled("Incidents", incidents), headings, incidents[-_MOST_ROWS:]


def remembered_at(past: Record, address: str, snapshot: Snapshot, uuid: object) -> KnownGpu | None:
    """The last GPU at that address, unless the UUID shows that another has taken its place."""
    there = [each for each in past.gpus if each.pci == address]
    if isinstance(uuid, str):
        there = [each for each in there if each.uuid == uuid]
    last = max(there, key=lambda each: each.last_seen, default=None)
    return last if last in _gone(past, snapshot) else None


def _gone(past: Record, snapshot: Snapshot) -> list[KnownGpu]:
    present = [gpu.uuid for gpu in value_or(snapshot.gpus, ()) if gpu.trouble is None]
    return [each for each in past.gpus if each.uuid not in present]


def _titled(what: str, rows: list[Row]) -> str:
    rest = f" (the last {_MOST_ROWS} of {len(rows)}; all are in history.json)"
    return f"{what}, over 30 days{rest if len(rows) > _MOST_ROWS else ''}"


def _earlier_xids(past: Record, snapshot: Snapshot) -> list[Row]:
    alike: dict[tuple[object, str, object], list[Logged]] = {}
    for logged in past.events:
        event = logged.event
        if event.kind in (Kind.XID, Kind.SXID) and logged.boot_id != snapshot.boot_id:
            code = f"{'Xid' if event.kind is Kind.XID else 'SXid'} {event.code}"
            alike.setdefault((event.pci or UNTOLD, code, event.uuid or UNTOLD), []).append(logged)
    rows: list[Row] = []
    for (pci, code, uuid), bursts in sorted(alike.items(), key=lambda each: each[1][-1].time):
        lines, boots = sum(each.event.count for each in bursts), {each.boot_id for each in bursts}
        rows.append((pci, code, lines, len(boots), iso_time(bursts[-1].time), uuid))
    return rows


def _incident_row(incident: Incident) -> Row:
    finding = incident.finding
    state = "open" if incident.closed is None else f"closed by {incident.cleared_by}"
    what = finding.severity.value, finding.rule, finding.subject.device
    pci = finding.subject.pci or UNTOLD
    return iso_time(incident.opened), *what, pci, state, incident.recurrence or UNTOLD
