"""Finds ipmitool's sensor lists and event log among other text."""

from collections.abc import Iterator

from nodevet.evidence.ipmi_events import Entry, events_of, parse_entry
from nodevet.evidence.ipmi_sensors import Row, parse_row, sensor_of
from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state.blocks import Cell, piece, rows
from nodevet.model.chassis import Chassis, Sensor
from nodevet.model.chassis_names import identify
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot


def read(text: Text) -> Iterator[Piece]:
    listed: list[tuple[Cell, Row]] = []
    logged: list[tuple[Cell, Entry]] = []
    for cell in rows(text):
        if "|" not in cell.text:
            continue
        if entry := parse_entry(cell.text, cell.cite):
            # Cut before its last word, an entry may be the end of a trouble or the start.
            if not cell.open or "sserted" in cell.text:
                logged.append((cell, entry))
        elif row := parse_row(cell.text):
            listed.append((cell, row))
    sensors = tuple(filter(None, (_sensor(cell, row) for cell, row in listed)))
    if listed:
        forms = " and ".join(dict.fromkeys(row.form for _, row in listed))
        snapshot = Snapshot(chassis=Chassis(sensors=sensors, gap=_gap(listed)))
        yield piece(f"ipmitool {forms}", listed[0][0], listed[-1][0], snapshot)
    if logged:
        events = events_of([entry for _, entry in logged], sensors)
        snapshot = Snapshot(chassis=Chassis(events=events))
        yield piece("ipmitool sel", logged[0][0], logged[-1][0], snapshot)


def _sensor(cell: Cell, row: Row) -> Sensor | None:
    sensor = sensor_of(row, cell.cite)
    may_be_cut = cell.open and row.form == "sdr elist" and not row.reading
    return None if may_be_cut else sensor


def _gap(listed: list[tuple[Cell, Row]]) -> Missing | None:
    for _, row in listed:
        if row.undecoded and identify(row.label):
            detail = f"ipmitool {row.form} does not name the state of discrete sensors"
            return Missing(Why.ABSENT, detail, "save the output of ipmitool sdr elist")
    return None
