"""Each GPU's ECC and remap counts as the agent recorded them. They outlive the GPU."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from nodevet.agent.store.connect import HOUR, MINUTE
from nodevet.agent.store.incident_rows import RECENT_S
from nodevet.agent.store.reader import Reader, open_reader
from nodevet.agent.store.tracks import Listed
from nodevet.model.gpu import Gpu
from nodevet.model.pci import PciDevice
from nodevet.model.reading import value_or
from nodevet.model.record import KnownGpu, Track
from nodevet.model.snapshot import Snapshot

_COUNTS = {
    "gpu.ecc_corrected": "corrected ECC errors",
    "gpu.ecc_uncorrected": "uncorrected ECC errors",
    "gpu.rows_remapped_correctable": "rows remapped, correctable",
    "gpu.rows_remapped_uncorrectable": "rows remapped, uncorrectable",
}
_FLAGS = ("gpu.remap_pending", "gpu.remap_failed")


class Rise(NamedTuple):
    what: str
    by: int
    since: float
    until: float


class Wear(NamedTuple):
    uuid: str
    gpu: Gpu  # As it last answered, with only what a vendor asks for.
    seat: PciDevice | None
    rises: tuple[Rise, ...]


def read_wear(database: str, now: float) -> tuple[Wear, ...]:
    with open_reader(database) as reader:
        series = [each for each in reader.series() if each.series.metric in (*_COUNTS, *_FLAGS)]
        month = reader.tracks(now - RECENT_S, now, HOUR)
        counts = month.that_moved(each for each in series if each.series.metric in _COUNTS)
        moved = [month.read(each) for each in counts]
        state_at = cache(reader.state_at)  # Most GPUs were last seen together.
        found = []
        for known in reader.gpus():
            state = state_at(known.last_seen)
            gpu, seat = _as_kept(known, state[0] if state else Snapshot())
            gpu = replace(gpu, **dict(_last_counts(reader, known, series)))
            own = (track for track in moved if track.series.device == known.uuid)
            found.append(Wear(known.uuid, gpu, seat, tuple(filter(None, map(_rise, own)))))
        return tuple(found)


def _as_kept(known: KnownGpu, then: Snapshot) -> tuple[Gpu, PciDevice | None]:
    """A whole snapshot is kept for about a week, so the nearest may no longer have this GPU."""
    gpu = next((g for g in value_or(then.gpus, ()) if g.uuid == known.uuid and not g.trouble), None)
    if gpu is None:
        return Gpu(), None
    lasting = ("part_number", "module_id")
    counts = ("ecc_", "rows_", "remap_", "pages_", "retirement_")
    names = [name for name in gpu.__struct_fields__ if name.startswith((*lasting, *counts))]
    seats = (
        PciDevice(address=device.address, parent=device.parent, slot=device.slot)
        for device in value_or(then.pci, ())
        if device.address == gpu.pci
    )
    return Gpu(**{name: getattr(gpu, name) for name in names}), next(seats, None)


def _last_counts(
    reader: Reader, known: KnownGpu, series: list[Listed]
) -> Iterator[tuple[str, Any]]:
    """Samples go on after the last snapshot, and a dying GPU counts most in its last seconds."""
    tracks = reader.tracks(known.last_seen - HOUR, known.last_seen + HOUR, MINUTE)
    for each in series:
        if each.series.device == known.uuid and (stretches := tracks.read(each).stretches):
            kind = bool if each.series.metric in _FLAGS else int
            yield each.series.metric.removeprefix("gpu."), kind(stretches[-1].bucket.last)


def _rise(track: Track) -> Rise | None:
    rose = [stretch for stretch in track.stretches if stretch.bucket.rise]
    if not rose:
        return None
    total = round(sum(stretch.bucket.rise for stretch in rose))
    return Rise(_COUNTS[track.series.metric], total, rose[0].bucket.start, rose[-1].end)
