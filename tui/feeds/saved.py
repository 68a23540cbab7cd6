"""One moment: saved evidence, or a capture with the last hour of its agent's history."""

from collections.abc import Sequence

from nodevet.model.errors import InputError
from nodevet.model.findings import Report
from nodevet.model.history import BUCKET_S, History
from nodevet.model.metrics import METRICS, Series
from nodevet.model.snapshot import Snapshot
from nodevet.tui.counters import ERRORS, SPARKLINE, TRAFFIC
from nodevet.tui.feed import RISE_S, Frame, Points


class SavedFeed:
    name = "saved"
    live = False

    def __init__(
        self, snapshot: Snapshot, report: Report, history: History | None = None, note: str = ""
    ) -> None:
        history, now = history or History(), snapshot.time or 0
        self._buckets = history.buckets
        rates, rises = {}, {}
        for series, buckets in history.buckets.items():
            if (
                series.metric in TRAFFIC
                and len(buckets) > 1
                and now - buckets[-2].start < 3 * BUCKET_S
            ):
                rates[series] = buckets[-2].rise / BUCKET_S  # The last whole minute.
            elif series.metric in ERRORS:
                rises[series] = sum(each.rise for each in buckets if each.start >= now - RISE_S)
        self._frame = Frame(
            snapshot=snapshot,
            report=report,
            incidents=history.incidents,
            rates=rates,
            rises=rises,
            recent=self.series([s for s in history.buckets if s.metric == SPARKLINE], 0, now),
            note=note,
        )

    def frame(self, at: float | None = None) -> Frame:
        return self._frame

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        return {
            series: [
                (each.start, each.last if METRICS[series.metric].kind == "counter" else each.mean)
                for each in self._buckets.get(series, ())
                if since <= each.start <= until
            ]
            for series in wanted
        }

    def acknowledge(self, incident: int, note: str) -> None:
        raise InputError("saved evidence cannot be changed", help="run nodevet ack on the node")

    def close(self) -> None:
        pass
