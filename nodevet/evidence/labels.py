"""Tells hosts apart in the output of pdsh, clush, dshbak, pssh, srun and Ansible."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from nodevet.evidence.decode import Block
from nodevet.evidence.limits import MAX_HOSTS, OverLimit
from nodevet.evidence.logs.wrappers import is_log_line, is_log_name

_NAME = r"[A-Za-z0-9](?:[\w.-]|\[[0-9,-]{1,200}\]){0,100}"
_NAMES = rf"{_NAME}(?:,{_NAME}){{0,200}}"
_PREFIX = re.compile(rf" {{0,4}}({_NAMES}):(?: |$)")
_ANY_PREFIX = re.compile(rf"^ {{0,4}}({_NAMES}): (.*)", re.M)
# Words that programs and people put before a colon.
_NO_HOST = re.compile(
    r"kernel|kern|nvrm|nvidia.*|nv-.*|mlx\d.*|(?:gpu|nic|nvme|eth|ib|mc|cpu)\d|mce|edac|aer|pci\w*"
    r"|hca_id|std(?:out|err)|out(?:put)?|err(?:or)?|warn(?:ing)?|info|debug|fatal|failed|note|msg"
    r"|message|reason|result|example|ok|changed|bash|sh|sudo|ssh|clush|srun|slurm\w*|ib[a-z_]+"
    r"|lspci|before|after|[\d,]+|\d+\.\d+",
    re.I,
)
_RULE = re.compile(r"-{15,16}")
_BANNER = re.compile(rf"({_NAMES})(?: \(\d+\))?")
_HEADING = re.compile(
    rf"^(?:({_NAME}) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)\b"
    rf"|\[\d+\] [\d:]{{8}} \[(?:SUCCESS|FAILURE)\] (?:\w+@)?({_NAME}))",
    re.M,
)
_PROMPT = re.compile(
    r"^(?:\(\S{1,60}\) )?(?:\[?[\w.-]{1,60}@([\w.-]{1,100})[: ][^$#\n]{0,200}[$#]|\$)(?: |$)"
    rf"(?:ssh (?:-[tTq]+ )*(?:[\w.-]+@)?({_NAME}) +[^\s-])?",
    re.M,
)
_DIGITS = re.compile(r"\d+")
_RANGES = re.compile(r"\[([0-9,-]{1,200})\]")
_BETWEEN_NAMES = re.compile(r",(?![0-9,-]{0,200}\])")


class Labels:
    """A word before a colon is a host only once a log line or a program's output has followed."""

    def __init__(self, marks: Iterable[str]) -> None:
        self._marks = tuple(marks)
        self._hosts: set[str] = set()
        self._shapes: set[str] = set()  # gpu017 vouches for gpu018, which may have only an error.
        self._heading: str | None = None
        self._before = ("", "")
        self._prompted: set[str] = set()  # One prompt names no host: it may be a login node's.
        self._prompt: str | None = None

    def split(self, block: Block) -> Iterator[Block]:
        text = block.text
        if block.close or _PREFIX.match(text):
            self._learn(text)
        headed = block.close and ("-" * 15 + "\n" in text or _HEADING.search(text))
        if block.close and ("@" in text or "ssh " in text):
            self._prompted.update(far or near for near, far in _PROMPT.findall(text) if far or near)
        if not (self._hosts or self._heading or headed or len(self._prompted) > 1):
            yield block
            return
        by_host: dict[tuple[str | None, bool], tuple[list[int], list[str]]] = {}
        for number, line in block.lines():
            if (prefix := _PREFIX.match(line)) and prefix[1] in self._hosts:
                name = f"task-{prefix[1]}" if prefix[1].isdigit() else prefix[1]
                key: tuple[str | None, bool] = name, False
                line = line[prefix.end() :]
            else:
                self._follow_headings(line.strip())
                key = self._heading or self._prompt, not self._heading
            numbers, lines = by_host.setdefault(key, ([], []))
            numbers.append(number)
            lines.append(line)
        for (host, by_prompt), (numbers, lines) in by_host.items():
            text = "\n".join(lines) + "\n"
            unfinished = block.unfinished and numbers[-1] == block.numbers[-1]
            yield Block(text, numbers, block.close, unfinished, host, by_prompt)

    def _learn(self, text: str) -> None:
        labelled = [pair for pair in _ANY_PREFIX.findall(text) if pair[0] not in self._hosts]
        counts = Counter(name for name, _ in labelled)
        names = {name for name in counts if not is_log_name(name)}
        # A lone "gpu0:" is a device, but with a whole log line after it, it is a host.
        doubted = {name for name in names if _NO_HOST.fullmatch(name)}
        logging = {
            n for n, rest in labelled if n not in doubted and n in names and is_log_line(rest)
        }
        for name, rest in labelled:
            if name not in names or name in self._hosts:
                continue
            numbered = bool(_DIGITS.search(name))
            if name.isdigit():  # srun --label. The numbers of lines do not repeat, nor begin at 0.
                is_host = "0" in counts and counts[name] > 1
            elif name in doubted:
                is_host = numbered and name[:3] == "gpu" and (counts[name] > 2 or is_log_line(rest))
            else:
                is_host = numbered or (name.islower() and (counts[name] > 2 or len(logging) > 1))
            if is_host and self._is_output(rest):
                self._hosts.add(name)
                self._shapes.add(_DIGITS.sub("#", name))
        self._hosts.update(name for name in names if _DIGITS.sub("#", name) in self._shapes)
        if len(self._hosts) > MAX_HOSTS:
            raise too_many_hosts()

    def _is_output(self, text: str) -> bool:
        return is_log_line(text) or any(mark in text for mark in self._marks)

    def _follow_headings(self, line: str) -> None:
        rule, name = self._before
        self._before = name, line
        if rule == line and _RULE.fullmatch(line) and (banner := _BANNER.fullmatch(name)):
            if name.islower() or _DIGITS.search(name):
                self._heading = banner[1]
        elif heading := _HEADING.match(line):
            self._heading = heading[1] or heading[2]
        elif prompt := _PROMPT.match(line):
            self._heading = None
            self._prompt = (prompt[2] or prompt[1]) if len(self._prompted) > 1 else None


def too_many_hosts() -> OverLimit:
    return OverLimit(f"it names more than {MAX_HOSTS:,} hosts")


def expand(nodeset: str) -> list[str]:
    """gpu[01-02],login is gpu01, gpu02 and login."""
    names: list[str] = []
    for pattern in _BETWEEN_NAMES.split(nodeset):
        parts = _RANGES.split(pattern)
        counts = (sum(max(high + 1 - low, 0) for low, high, _ in _spans(p)) for p in parts[1::2])
        if len(names) + (count := prod(counts)) > MAX_HOSTS:
            raise too_many_hosts()
        if count:
            choices = [_numbers(part) if n % 2 else [part] for n, part in enumerate(parts)]
            names += map("".join, product(*choices))
    return names or [nodeset]


def _numbers(ranges: str) -> list[str]:
    spans = _spans(ranges)
    return [str(n).zfill(width) for low, high, width in spans for n in range(low, high + 1)]


def _spans(ranges: str) -> Iterator[tuple[int, int, int]]:
    """The ends of each range, and the width to which its numbers are padded."""
    for ends in filter(None, map(_DIGITS.findall, ranges.split(","))):
        yield int(ends[0]), int(ends[-1]), len(ends[0])
