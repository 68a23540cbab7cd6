"""Times as people type them."""

import re
from datetime import datetime, timedelta

from nodevet.model.errors import InputError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNITS = "seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d|weeks?|w"
_SPAN_PART = rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?({_UNITS}) ?"
_LONGEST_SPAN_S = 30 * 86400
_CLOCK = r"(?:(today|yesterday) ?)?(?:([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?"
_HELP = "write a span (2h, 30m), a time (03:12, yesterday 14:00) or a date (2026-01-31T14:00)"


def parse_time(text: str, now: float, option: str) -> float:
    """Seconds since the epoch. A time with no zone is local, and one with no date is the latest."""
    words = " ".join(text.lower().split())
    try:
        if words == "now":
            return now
        if re.fullmatch(rf"-?(?:{_SPAN_PART})+(?:ago)?", words):
            return now - _span_seconds(words)
        if words and (match := re.fullmatch(_CLOCK, words)):
            return _on_the_clock(match, datetime.fromtimestamp(now))
        if re.fullmatch(r"@[0-9]{1,11}(\.[0-9]+)?", words):
            return float(words[1:])
        if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", words):  # Other orders are ambiguous.
            from dateutil.parser import isoparse

            return isoparse(re.sub(r" ?(UTC|Z)$", "Z", words.upper())).timestamp()
    except (ValueError, OverflowError) as error:
        raise InputError(f"{option}: {text!r} is not a time: {error}", help=_HELP) from None
    raise InputError(f"{option}: {text!r} is not a time", help=_HELP)


def past_time(text: str, now: float, option: str) -> float:
    moment = parse_time(text, now, option)
    if moment > now + 60:
        raise InputError(f"{option}: {text!r} is in the future", help="times are in the local zone")
    return min(max(moment, 0), now)


def parse_span(text: str, option: str) -> float:
    words = " ".join(text.lower().split())
    seconds = _span_seconds(words) if re.fullmatch(rf"(?:{_SPAN_PART})+", words) else 0
    if not 0 < seconds <= _LONGEST_SPAN_S:
        raise InputError(
            f"{option}: {text!r} is not a span of up to 30 days", help="write 90s, 30m, 2h or 1d"
        )
    return seconds


def _span_seconds(words: str) -> float:
    parts = re.findall(_SPAN_PART, words)
    return sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in parts)


def _on_the_clock(match: re.Match[str], now: datetime) -> float:
    hour, minute, second = (int(part or 0) for part in match.groups()[1:])
    moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
    if match[1] == "yesterday" or (match[1] is None and moment > now):
        moment -= timedelta(days=1)
    return moment.timestamp()
