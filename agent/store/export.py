"""The recent history, in a form that a capture can hold and give back."""

from msgspec import Struct
from msgspec.structs import replace

from nodevet.agent.store.incident_rows import RECENT_S
from nodevet.agent.store.reader import Reader
from nodevet.agent.store.recent import history_of, reading
from nodevet.model.history import WINDOW_S, Bucket, History
from nodevet.model.metrics import Series
from nodevet.model.record import Record


class SavedHistory(Struct, frozen=True, kw_only=True):
    record: Record  # Incidents, log events and marks of 30 days, and the last hour's processes.
    trends: tuple[tuple[Series, tuple[Bucket, ...]], ...]

    def history(self) -> History:
        """What the checks saw when it was saved."""
        return History(buckets=dict(self.trends), incidents=self.record.incidents)


def export_history(path: str, now: float) -> SavedHistory:
    with reading(path) as connection:
        reader, history = Reader(connection), history_of(connection, now)
        record = replace(
            reader.record(now - RECENT_S, now, now),
            incidents=history.incidents,
            stays=tuple(reader.stays(now - WINDOW_S, now)),
        )
    return SavedHistory(record=record, trends=tuple(history.buckets.items()))
