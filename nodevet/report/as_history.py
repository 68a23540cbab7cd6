"""One metric over time, as points, CSV and JSON."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nodevet.model.record import CLOCK_STEP, GAP, LONGEST_BRIDGE_S, Mark, Stretch, Track
from nodevet.report.as_json import SCHEMA, iso_time
from nodevet.report.inert import for_terminal

_COLUMNS = ("time", "metric", "device", "part", "value", "min", "max", "rate", "span_s", "note")


class Point(NamedTuple):
    time: float
    value: float  # Over a stretch, a gauge's mean and a counter's last value.
    low: float
    high: float
    rate: float | None  # A counter's rise a second. Unknown after a gap, a step or a reset.
    span_s: int  # 0 for a single sample.
    rise: float = 0
    samples: int = 1
    length_s: float = 0


class Shown(NamedTuple):
    metric: str
    is_counter: bool
    unit: str
    meaning: str
    since: float
    until: float
    tracks: Sequence[Track]
    marks: Sequence[Mark]
    by_device: bool = False  # A chart makes one line of all of a device's parts.

    @property
    def breaks(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.kind in (GAP, CLOCK_STEP)]

    def points(self, track: Track) -> list[Point]:
        pairs = zip(track.stretches, (None, *track.stretches), strict=False)
        summed = [_of_stretch(each, before, self.is_counter) for each, before in pairs]
        single = list(self._of_samples(track))
        return (
            sorted(summed + single, key=lambda each: each.time)
            if summed and single
            else (summed or single)
        )

    def _of_samples(self, track: Track) -> Iterator[Point]:
        ahead = (mark for mark in self.breaks if not _steps_back(mark))
        middles = sorted((mark.time + (mark.until or mark.time)) / 2 for mark in ahead)
        before = None
        for time, value in track.samples:
            rate, rise = None, 0.0
            if self.is_counter and before is not None and value >= before[1]:
                rise = value - before[1]
                unbroken = bisect_right(middles, time) == bisect_right(middles, before[0])
                rate = rise / (time - before[0]) if unbroken and time > before[0] else None
            yield Point(time, value, value, value, rate, 0, rise)
            before = time, value


def _of_stretch(stretch: Stretch, before: Stretch | None, is_counter: bool) -> Point:
    bucket, length_s = stretch.bucket, stretch.end - stretch.bucket.start
    # Each sample stands for the step that led to it, so there is one more than lies between them.
    rising_s = length_s * bucket.samples / max(bucket.samples - 1, 1)
    if before is not None and 0 < bucket.start - before.end <= LONGEST_BRIDGE_S:
        rising_s = stretch.end - before.end
    rate = bucket.rise / (rising_s or stretch.span_s) if is_counter else None
    value = bucket.last if is_counter else bucket.mean
    sums = (bucket.rise, bucket.samples, length_s)
    return Point(bucket.start, value, bucket.low, bucket.high, rate, stretch.span_s, *sums)


def precise_time(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{iso_time(whole)[:-1]}.{milliseconds:03}Z"


def history_document(shown: Shown) -> dict[str, Any]:
    def point(each: Point) -> dict[str, Any]:
        rate = {"rate": _rounded(each.rate)} if shown.is_counter else {}
        summed = {"min": each.low, "max": each.high, "span_s": each.span_s} if each.span_s else {}
        return {"time": precise_time(each.time), "value": _rounded(each.value), **rate, **summed}

    def ends(mark: Mark) -> dict[str, str]:
        return {"from": precise_time(mark.time), "to": precise_time(mark.until or mark.time)}

    return {
        "schema": SCHEMA,
        "metric": shown.metric,
        "kind": "counter" if shown.is_counter else "gauge",
        "unit": shown.unit,
        "since": iso_time(shown.since),
        "until": iso_time(shown.until),
        "series": [
            {
                "device": track.label,
                "device_id": track.series.device,
                "part": track.series.part or None,
                "points": list(map(point, shown.points(track))),
            }
            for track in shown.tracks
        ],
        "gaps": [{**ends(m), "reason": m.detail} for m in shown.marks if m.kind == GAP],
        "clock_steps": [ends(mark) for mark in shown.marks if mark.kind == CLOCK_STEP],
    }


def history_csv(shown: Shown) -> str:
    """A gap or a clock step is a row with no value, which breaks a spreadsheet's line."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for track in shown.tracks:
        names = tuple(map(_for_spreadsheet, (shown.metric, track.label, track.series.part)))
        waiting = [mark for mark in shown.breaks if mark.time > shown.since]
        before = shown.since
        for each in shown.points(track):
            went_back, before = each.time < before, each.time
            while waiting and (
                waiting[0].time < each.time or (went_back and _steps_back(waiting[0]))
            ):
                went_back = False
                mark = waiting.pop(0)
                note = f"{mark.kind} until" if mark.kind == GAP else "clock set to"
                note = f"{note} {precise_time(mark.until or mark.time)} {mark.detail}".strip()
                writer.writerow(
                    (precise_time(mark.time), *names, *[""] * 5, _for_spreadsheet(note))
                )
            numbers = (_rounded(each.value), each.low, each.high, _rounded(each.rate), each.span_s)
            writer.writerow((precise_time(each.time), *names, *numbers, ""))
    return text.getvalue().removesuffix("\n")


def _steps_back(mark: Mark) -> bool:
    return mark.until is not None and mark.until < mark.time


def _rounded(number: float | None) -> float | None:
    return round(number, 6) if isinstance(number, float) else number


def _for_spreadsheet(text: str) -> str:
    """A cell that starts like a formula would be run as one. In many locales, ; starts a cell."""
    return re.sub(r"""(^|;)(?=[\s"]*[=+@-])""", r"\1'", for_terminal(text))
