"""What changed in the recorded readings, as lines of a timeline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nodevet.checks.phrases import listed
from nodevet.model.record import GAP, Record, Track

ACTIVITY = "gpu.utilization_percent"
_LINKS = {"nvlink.up": "NVLink {} went down", "ib.active": "the port went down"}
_RISES = {
    "gpu.ecc_uncorrected": "uncorrected ECC errors",
    "gpu.ecc_corrected": "corrected ECC errors",
    "gpu.rows_remapped_correctable": "rows remapped after corrected errors",
    "gpu.rows_remapped_uncorrectable": "rows remapped after uncorrected errors",
    "gpu.pcie_replays": "PCIe replays",
    "nvlink.errors": "NVLink errors",
    "ib.errors": "port errors",
    "host.memory_corrected": "corrected memory errors",
}
_FALLS = {
    "gpu.pcie_width": "the PCIe link narrowed from x{:g} to x{:g}",
    "gpu.power_limit_w": "the power limit fell from {:g} W to {:g} W",
    "ib.rate_gbps": "the rate fell from {:g} to {:g} Gb/s",
}
WATCHED = frozenset((*_LINKS, *_RISES, *_FALLS, "gpu.slowdown"))
_BUSY_PERCENT, _IDLE_PERCENT, _STEADY_SAMPLES = 50, 5, 10
_SILENT_S = 10


class Change(NamedTuple):
    time: float
    device: str  # As in Series.device.
    text: str
    repeats: int = 1
    dropped_link: str = ""  # The metric, where a link went down.


class _Moves(NamedTuple):
    first_rise: float | None
    first_fall: float | None
    rise: float
    falls: int
    low: float
    high: float
    last: float


def changes_in(record: Record) -> Iterator[Change]:
    groups: dict[tuple[str, str], list[tuple[str, _Moves]]] = defaultdict(list)
    for track in record.tracks:
        if track.series.metric == ACTIVITY:
            yield from _went_idle(track)
            yield from _fell_silent(track, record)
        elif track.samples or track.stretches:
            groups[track.series[:2]].append((track.series.part, _moves(track)))
    for (metric, device), parts in groups.items():
        yield from _described(metric, device, parts)


def _moves(track: Track) -> _Moves:
    buckets = [stretch.bucket for stretch in track.stretches]
    steps = [(time, after - before) for (_, before), (time, after) in pairwise(track.samples)]
    rises = [(t, step) for t, step in steps if step > 0] + [(b.start, b.rise) for b in buckets]
    falls = [(t, 1) for t, step in steps if step < 0] + [(b.start, b.falls) for b in buckets]
    values = [value for _, value in track.samples]
    return _Moves(
        first_rise=min((time for time, step in rises if step), default=None),
        first_fall=min((time for time, count in falls if count), default=None),
        rise=sum(step for _, step in rises),
        falls=sum(count for _, count in falls),
        low=min(values + [bucket.low for bucket in buckets]),
        high=max(values + [bucket.high for bucket in buckets]),
        last=values[-1] if values else buckets[-1].last,
    )


def _described(metric: str, device: str, parts: Sequence[tuple[str, _Moves]]) -> Iterator[Change]:
    fell = [(m.first_fall, part, m) for part, m in parts if m.first_fall is not None]
    rose = [(m.first_rise, part, m) for part, m in parts if m.first_rise is not None]
    if metric in _LINKS and fell:
        text = _LINKS[metric].format(listed((part for _, part, _ in fell), 4))
        text += ", and came back" if all(moves.last for _, _, moves in fell) else ""
        yield Change(min(fell)[0], device, text, max(m.falls for _, _, m in fell), metric)
    elif metric in _FALLS and fell:
        time, _, moves = fell[0]
        yield Change(time, device, _FALLS[metric].format(moves.high, moves.low), moves.falls)
    elif metric in _RISES and rose:
        which = listed((part for _, part, _ in rose if part), 3)
        text = f"{_RISES[metric]} rose by {sum(m.rise for _, _, m in rose):,.0f}"
        yield Change(min(rose)[0], device, text + (f" ({which})" if which else ""))
    elif metric == "gpu.slowdown":
        for time, reason, moves in rose:
            if reason != "power-cap":  # Any busy GPU meets its cap.
                yield Change(time, device, f"clocks held down: {reason}", round(moves.rise))


def _went_idle(track: Track) -> Iterator[Change]:
    """The last time that steady work stopped and stayed stopped."""
    values = [value for _, value in track.samples]
    for place in range(len(values) - _STEADY_SAMPLES, _STEADY_SAMPLES - 1, -1):
        before = values[place - _STEADY_SAMPLES : place]
        idle = max(values[place : place + _STEADY_SAMPLES]) <= _IDLE_PERCENT < before[-1]
        if idle and sum(before) / len(before) >= _BUSY_PERCENT:
            yield Change(track.samples[place][0], track.series.device, "went idle")
            return


def _fell_silent(track: Track, record: Record) -> Iterator[Change]:
    """Its readings end, while another GPU's go on."""
    ends = [t.samples[-1][0] for t in record.tracks if t.series.metric == ACTIVITY and t.samples]
    if track.samples and (last := track.samples[-1][0]) < max(ends) - _SILENT_S:
        gaps = (mark for mark in record.marks if mark.kind == GAP)
        if not any(abs(gap.time - last) < _SILENT_S for gap in gaps):
            yield Change(last, track.series.device, "gave its last reading")
