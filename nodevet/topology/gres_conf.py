"""Reads Slurm's gres.conf."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.model.errors import nearest_spelling

MOST_FILES = 1024  # Slurm's own limit for a node.
_KEYS = {
    **{key: key for key in ("autodetect", "count", "cores", "file", "flags", "links")},
    **{key: key for key in ("multiplefiles", "name", "nodename", "type")},
    # Older spellings that Slurm still takes.
    "cpus": "cores",
    "files": "file",
    "link": "links",
}
_SETTING = re.compile(r'\s*([A-Za-z0-9_.]+)\s*=\s*(?:"([^"]*)"|(\S+))(?=\s|$)', re.ASCII)
_RANGES = r"[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*"
_NAME = re.compile(rf"(?:[^][,=\s]|\[{_RANGES}\])+")
_MOST_BRACKETS = 5
_LONGEST_SETTING = 4096
_MARK = "\ufeff"
_MARKED = "slurmd refuses a byte order mark; save the file as ASCII, or as UTF-8 without one"


class Line(NamedTuple):
    number: int
    settings: dict[str, str]  # By key in lower case.
    include: str = ""
    mistake: str = ""


def parse_gres_conf(text: str) -> list[Line]:
    """A way of saving that slurmd cannot read is a mistake, but does not hide the others."""
    marked = [Line(1, {}, mistake=_MARKED)] if text.startswith(_MARK) else []
    if re.search(r"\r[^\r\n]", text):
        marked.append(Line(1, {}, mistake="its lines end in a carriage return alone"))
    lines = _joined_lines(text.removeprefix(_MARK))
    return [*marked, *(_parse(number, line) for number, line in lines if line)]


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = re.split(r"(?<!\\)#", line, maxsplit=1)[0].rstrip(" \t")
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number + 1 - len(parts), "".join(parts).strip(" \t")
            parts = []


def _parse(number: int, text: str) -> Line:
    if included := re.fullmatch(r"include\s+(\S.*)", text, re.IGNORECASE):
        return Line(number, {}, include=included[1])
    if odd := re.search(r"[^\t -~]", text):
        return Line(number, {}, mistake=f"it holds the character {odd[0]!a}, which is not ASCII")
    settings: dict[str, str] = {}
    at = 0
    while at < len(text):
        if not (match := _SETTING.match(text, at)):
            return Line(number, settings, mistake=f"{text[at:].split()[0][:40]!r} is not Key=value")
        if (key := _KEYS.get(match[1].lower())) is None:
            hint = nearest_spelling(match[1][:40], _KEYS.values())
            return Line(number, settings, mistake=f"there is no key {match[1][:40]}; {hint}")
        leads = key in ("nodename", "name", "autodetect")
        if (key == "nodename" and settings) or not (settings or leads):
            return Line(number, {}, mistake="NodeName must come first, or else Name")
        if key != "nodename" and match.end() - at > _LONGEST_SETTING:
            return Line(number, {}, mistake=f"{match[1]} is over {_LONGEST_SETTING} characters")
        settings[key], at = match[3] or match[2], match.end()
    for key in ("nodename", "file", "multiplefiles"):
        if key in settings and _names(settings[key]) is None:
            mistake = f"{settings[key][:60]!r} is not a list of names, such as a[0-3,5],b"
            return Line(number, {} if key == "nodename" else settings, mistake=mistake)
    return Line(number, settings)


def _names(hostlist: str) -> list[list[str]] | None:
    """Each name as its text and its bracketed ranges by turns, or None if it is malformed."""
    if _NAME.sub("", hostlist).strip(", "):
        return None
    names = [re.split(r"[][]", name) for name in _NAME.findall(hostlist)]
    ranges = (each for name in names for text in name[1::2] for each in _ranges(text))
    sound = all(low <= high for low, high, _ in ranges)
    return names if sound and all(len(name) // 2 <= _MOST_BRACKETS for name in names) else None


def _ranges(text: str) -> Iterator[tuple[int, int, int]]:
    """The ends of each range, and the width to which its numbers are padded."""
    for part in text.split(","):
        low, _, high = part.partition("-")
        yield int(low), int(high or low), len(low)


def hostlist_has(hostlist: str, name: str) -> bool:
    """Without expanding it, as a cluster's list can be long."""
    return any(_matches(parts, name) for parts in _names(hostlist) or ())


def _matches(parts: list[str], name: str) -> bool:
    if len(parts) == 1 or not name.startswith(parts[0]):
        return parts == [name]
    rest = name[len(parts[0]) :]
    digits = len(rest) - len(rest.lstrip("0123456789"))
    return any(
        any(
            low <= int(rest[:end]) <= high and f"{int(rest[:end]):0{width}}" == rest[:end]
            for low, high, width in _ranges(parts[1])
        )
        and _matches(parts[2:], rest[end:])
        for end in range(1, min(digits, 9) + 1)
    )


def expand_files(hostlist: str) -> list[str] | None:
    """None if there are more than Slurm allows."""
    files: list[str] = []
    for parts in _names(hostlist) or ():
        found = [parts[0]]
        for text, after in zip(parts[1::2], parts[2::2], strict=True):
            ranges = list(_ranges(text))
            if len(found) * sum(high + 1 - low for low, high, _ in ranges) > MOST_FILES:
                return None
            numbers = [f"{n:0{width}}" for low, high, width in ranges for n in range(low, high + 1)]
            found = [f"{start}{number}{after}" for start in found for number in numbers]
        files += found
        if len(files) > MOST_FILES:
            return None
    return files
