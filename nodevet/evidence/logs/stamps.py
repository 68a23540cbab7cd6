"""Reads the times that logs write, in any language that we know the months of."""

# ruff: noqa: RUF001 - the Cyrillic letters are meant.

import re
import time
from datetime import datetime, timedelta, timezone
from enum import Enum

DAY_S = 86_400

# How each month's name begins, from January.
_MONTH_NAMES = (
    "jan jän ene gen sty led янв січ oca tammi ian",
    "feb fév fev lut úno фев лют şub helmi",
    "mar mär mrz mrt már bře мар бер maalis",
    "apr avr abr ápr kwi dub апр кві nis huhti",
    "may mai mag mei maj máj kvě мая май тра touko",
    "jun juin giu cze jún čen июн чер haz kesä iun",
    "jul juil lug lip júl čec июл лип tem heinä iul",
    "aug aoû aou ago sie srp авг сер ağu elo",
    "sep set wrz szept zář сен вер eyl syys",
    "oct okt ott out paź říj окт жов eki loka",
    "nov lis ноя лис kas marras noi",
    "dec dez déc dic des gru pro дек гру ara joulu",
)
_MONTHS = {name: n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_ZONE = r"(?: ?(?P<zone>Z|UTC|GMT|[+-]\d\d:?\d\d))?"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
_NUMERIC = re.compile(rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T ]{_CLOCK}{_ZONE}")
_WORDY = re.compile(
    rf"(?P<month>[^\W\d]{{1,20}}|\d\d?(?= ?[月월]))[月월. ]*?(?P<day>\d\d?) +"
    rf"(?:(?P<year>\d{{4}}) )?{_CLOCK}(?: (?P<late_year>\d{{4}}))?{_ZONE}$"
)


class Clock(Enum):
    """What a stamp leaves out, and so which others it can be compared with."""

    EXACT = "exact"
    NO_ZONE = "no zone"
    NO_YEAR = "no year or zone"


class Calendar:
    """Gives a stamp with no year the year that fits the stamps before it."""

    def __init__(self) -> None:
        self._previous: float | None = None
        self._minutes: dict[tuple[str | None, ...], tuple[float, Clock] | None] = {}
        self._stamp = ""
        self._time: tuple[float, Clock] | None = None

    def read(self, stamp: str) -> tuple[float, Clock] | None:
        if stamp != self._stamp:
            self._stamp, self._time = stamp, self._parse(stamp)
        return self._time

    def _parse(self, stamp: str) -> tuple[float, Clock] | None:
        if stamp[10:11] == "." and stamp[:10].isdecimal():  # journalctl -o short-unix
            return float(stamp), Clock.EXACT
        if match := _NUMERIC.search(stamp):
            key = match.group("year", "month", "day", "hour", "minute", "zone")
        elif match := _WORDY.search(stamp):
            year = match["year"] or match["late_year"]
            key = (year, *match.group("month", "day", "hour", "minute", "zone"))
        else:
            return None
        if key not in self._minutes:
            self._minutes = {key: self._minute(*key)}
        if (minute := self._minutes[key]) is None:
            return None
        return minute[0] + float((match["second"] or "0").replace(",", ".")), minute[1]

    def _minute(
        self, year: str | None, month: str, day: str, hour: str, minute: str, zone: str | None
    ) -> tuple[float, Clock] | None:
        rest = (_month(month), int(day), int(hour), int(minute))
        if year:
            when = _epoch(int(year), *rest, zone)
            return None if when is None else (when, Clock.EXACT if zone else Clock.NO_ZONE)
        # Rotated files step back by weeks; a sparse log may leap forward by months.
        latest = time.time() + DAY_S if self._previous is None else self._previous + 275 * DAY_S
        last_year = time.gmtime(latest).tm_year + 1
        for guess in range(last_year, last_year - 6, -1):  # Far enough for 29 February.
            if (when := _epoch(guess, *rest, None)) is not None and when <= latest:
                self._previous = when
                return when, Clock.NO_YEAR
        return None


def _month(name: str) -> int:
    if name.isdecimal():
        return int(name)
    name = name.lower()
    return next((_MONTHS[name[:n]] for n in range(6, 2, -1) if name[:n] in _MONTHS), 0)


def _epoch(
    year: int, month: int, day: int, hour: int, minute: int, zone: str | None
) -> float | None:
    """With no zone the time is local, as it is for --since."""
    try:
        offset = None
        if zone:
            shift = (
                timedelta(hours=int(zone[1:3]), minutes=int(zone[-2:])) if zone[0] in "+-" else None
            )
            offset = timezone(-shift if zone[0] == "-" else shift) if shift else timezone.utc
        return datetime(year, month, day, hour, minute, tzinfo=offset).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
