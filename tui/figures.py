"""Readings as short text. One that is missing never looks like a number."""

import time
from collections.abc import Callable
from typing import TypeVar

from nodevet.model.reading import Missing, Reading, Why
from nodevet.tui.feed import RECENT_S, Points
from nodevet.tui.ink import Line, Span, say

T = TypeVar("T")
GIB = 1 << 30
_LEVELS = "▁▂▃▄▅▆"  # Taller ones would fuse the rows into a slab.
_LONGEST_HOLD_S = 15


def absent(reading: Missing) -> Line:
    return say("n/a", "dim") if reading.why is Why.UNSUPPORTED else say("?", "unknown")


def figure(reading: Reading[T], spell: Callable[[T], str] = str, style: str = "") -> Line:
    return absent(reading) if isinstance(reading, Missing) else say(spell(reading), style)


def share(part: Reading[float], whole: Reading[float], unit: str, scale: float = 1) -> Line:
    if isinstance(part, Missing):
        return absent(part)
    of = "" if isinstance(whole, Missing) else f"/{whole / scale:.0f}"
    return [Span(f"{part / scale:.0f}"), Span(of + unit, "dim")]


def bar(part: Reading[float], whole: Reading[float], width: int) -> Line:
    if isinstance(part, Missing) or isinstance(whole, Missing) or whole <= 0:
        return []
    filled = max(0, min(round(width * part / whole), width))
    return [Span("■" * filled, "accent"), Span("·" * (width - filled), "rule")]


def count(number: float) -> str:
    """Four characters at most."""
    for suffix in ("", "k", "M", "G", "T", "P"):
        if number < 999.5:
            return f"{number:.1f}{suffix}" if suffix and number < 9.95 else f"{number:.0f}{suffix}"
        number /= 1000
    return f"{number:.0f}E"


def gigabytes(bytes_a_second: float) -> str:
    rate = bytes_a_second / 1e9
    return f"{rate:.0f}" if rate >= 99.95 else f"{rate:.1f}"


def traffic(bytes_a_second: float | None, unit: str = "") -> Line:
    if bytes_a_second is None:
        return say("-", "dim")
    return [Span(gigabytes(bytes_a_second), "" if bytes_a_second else "dim"), Span(unit, "dim")]


def sparkline(percents: Points, until: float, width: int) -> Line:
    """Blank where nothing was read."""
    text, position, step = "", 0, RECENT_S / width
    end = -(-until // step) * step  # On a fixed grid, so that the past does not shimmer.
    for cell in range(width):
        edge, start = end - (width - 1 - cell) * step, position
        while position < len(percents) and percents[position][0] <= edge:
            position += 1
        if start == position and start and edge - percents[start - 1][0] < _LONGEST_HOLD_S:
            start -= 1
        values = [value for _, value in percents[start:position] if value is not None]
        level = sum(values) / len(values) * len(_LEVELS) / 100 if values else None
        text += " " if level is None else _LEVELS[max(0, min(int(level), len(_LEVELS) - 1))]
    return [Span(text, "accent")]


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local(moment: float, form: str) -> str:
    try:
        return time.strftime(form, time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return "?"


def clock(moment: float, today: float | None) -> str:
    """In full without `today`, and otherwise as short as tells it from then."""
    same_day = today is not None and local(moment, "%F") == local(today, "%F")
    return local(moment, "%T" if same_day else "%F %T" if today is None else "%b %d %H:%M")
