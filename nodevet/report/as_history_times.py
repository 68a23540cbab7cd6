"""Times and spans for a person, in the local zone."""

import time


def local_time(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(pattern, time.localtime(seconds))


def same_day(one: float, other: float) -> bool:
    return time.localtime(one)[:3] == time.localtime(other)[:3]


def local_range(since: float, until: float) -> str:
    end = "%H:%M:%S %Z" if same_day(since, until) else "%Y-%m-%d %H:%M:%S %Z"
    return f"{local_time(since)} to {local_time(until, end)}"


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
