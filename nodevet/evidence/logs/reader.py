"""Finds the log lines in a stream of blocks, and keeps each host's apart."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.decode import Block
from nodevet.evidence.kernel_lines import KEYWORDS, recognise
from nodevet.evidence.labels import too_many_hosts
from nodevet.evidence.limits import MAX_EVENTS, MAX_HOSTS, MAX_RUNS, OverLimit
from nodevet.evidence.logs import journal
from nodevet.evidence.logs.mangled import XID, each_xid, unfolded
from nodevet.evidence.logs.runs import BOOT_MARK, FIRST_LINE, Run, Track
from nodevet.evidence.logs.sieve import Sieve
from nodevet.evidence.logs.stamps import Calendar
from nodevet.evidence.logs.timeline import saved_log
from nodevet.evidence.logs.wrappers import Entry, Writer, hostname, is_worded_as_a_log, unwrap
from nodevet.evidence.pieces import Piece
from nodevet.model.events import Event, Kind
from nodevet.model.snapshot import Input, Snapshot

_SIEVE = Sieve((*KEYWORDS, FIRST_LINE, "Boot ", "Reboot --", "last message r", '"MESSAGE":['))
_BOOT_LINE = re.compile(r"\s*-- (?:Boot [0-9a-f]{32}|Reboot) --")
_LAST_REPEATED = re.compile(r"(?<!\S)(?:(\S+) )?(last message repeated \d+ times?)\s*$")
_JOURNAL_BOOT = re.compile(r"journalctl -b -(\d{1,3}):")
_KERNEL = Writer.KERNEL
_SLACK_S = 5


@dataclass
class _Host:
    first: int
    last: int
    writers: set[Writer] = field(default_factory=set)
    # By section or file, and by whether a program wrote the lines.
    tracks: dict[tuple[str, bool], Track] = field(default_factory=dict)
    garbled: int | None = None  # The first line with an Xid that could not be read.


@dataclass(slots=True)
class _Latest:
    """The last line that was taken, and where it went."""

    host: _Host
    track: Track
    section: str
    place: str  # The file that grep names, or else the section.
    entry: Entry
    number: int


class LogReader:
    def __init__(self, name: str, since: float | None) -> None:
        self._name = name
        self._since = since
        self._hosts: dict[str | None, _Host] = {}
        self._calendar = Calendar()
        self._records: dict[str | None, journal.Records] = {}
        self._latest: dict[str | None, _Latest] = {}  # By the block's host.
        self._named: dict[str | None, set[str]] = {}  # The first two hosts that its lines name.
        self._unchecked = 0

    def read(self, block: Block) -> None:
        if block.close and journal.FIELD_A_LINE.search(block.text):
            self._records.setdefault(block.host, journal.Records())
        if records := self._records.get(block.host):
            lines: Iterable[tuple[int, str]] = self._outside_records(block, records)
        else:
            lines = block.lines() if block.close else _SIEVE.lines(block)
        for number, line in lines:
            if not line:
                continue
            entry = (line[0] in "{\x1e" and journal.from_json(line)) or unwrap(line)
            if "," not in entry.text and "Xid" in entry.text:
                if (whole := unfolded(entry, block, number)) is None:
                    host = self._host(block.host or entry.host or None, number)
                    host.garbled = host.garbled or number
                    continue
                entry = whole
            if entry.text.find(XID, 1) > 0:
                for part in each_xid(entry):
                    self._add(block, number, part)
            else:
                self._add(block, number, entry)
        self._unchecked += len(block.numbers)
        if self._unchecked > len(self._hosts) * 10:
            self._check_limits()

    def _outside_records(self, block: Block, records: journal.Records) -> Iterator[tuple[int, str]]:
        for number, line in block.lines():
            if not records.take(number, line):
                for found in records.finish(line):
                    self._add(block, *found)
                yield number, line

    def _add(self, block: Block, number: int, entry: Entry) -> None:
        latest = self._latest.get(block.host)
        writer = entry.writer
        # In a storm, each line goes where the one before it went.
        if not (
            latest is not None
            and writer is _KERNEL is latest.entry.writer
            and entry.host == latest.entry.host
            and (entry.host or entry.stamp or entry.uptime_s)
            and entry.file == latest.entry.file
            and block.section == latest.section
        ):
            latest = self._route(block, number, entry, latest)
            if latest is None:
                return
        latest.entry, latest.number = entry, number
        latest.host.last = number
        latest.track.add(entry, number, self._calendar.read(entry.stamp) if entry.stamp else None)

    def _route(
        self, block: Block, number: int, entry: Entry, latest: _Latest | None
    ) -> _Latest | None:
        """Finds the track of a line, unless it is of no interest."""
        writer = entry.writer
        named = self._named.setdefault(block.host, set())
        if entry.host and len(named) < 2:
            named.add(entry.host)
        if latest and latest.entry is BOOT_MARK and writer is not Writer.UNKNOWN:
            self._pass_on_mark(latest, named)
        if writer is Writer.UNKNOWN:
            if latest and self._is_about_the_log(block, number, entry, latest):
                return None
            if not (is_worded_as_a_log(entry.text) and recognise(entry.text)):
                return None
            writer = Writer.FABRIC_MANAGER if "detected NVSwitch" in entry.text else _KERNEL
        elif writer in (Writer.PROGRAM, Writer.USER) and recognise(entry.text) is None:
            return None
        bare = entry.host is None and entry.uptime_s is None and not (entry.stamp or entry.file)
        if bare and latest and number == latest.number + 1 and block.section == latest.section:
            return latest  # The rest of a message of several lines.
        name = entry.host or block.host if block.by_prompt else block.host or entry.host
        if (name == "" or (not name and writer is Writer.USER)) and len(named) == 1:
            [name] = named
        host = self._host(name or None, number)
        host.writers.add(writer)
        key = (entry.file or block.section, writer is Writer.PROGRAM)
        if key not in host.tracks:
            host.tracks[key] = Track(self._name, self._since)
        latest = _Latest(host, host.tracks[key], block.section, key[0], entry, number)
        self._latest[block.host] = latest
        return latest

    def _is_about_the_log(self, block: Block, number: int, entry: Entry, latest: _Latest) -> bool:
        """Acts on the lines that the journal and the old syslogd write of their own."""
        if _BOOT_LINE.match(entry.text):
            latest.entry, latest.number = BOOT_MARK, number
            return True
        if "last message" in entry.text and (repeated := _LAST_REPEATED.search(entry.text)):
            if number == latest.number + 1 and hostname(repeated[1]) == latest.entry.host:
                again = replace(latest.entry, text=repeated[2], stamp=entry.stamp, uptime_s=None)
                self._add(block, number, again)
            return True
        return False

    def _pass_on_mark(self, latest: _Latest, named: set[str]) -> None:
        """Only the next line shows a merged journal, where the mark is a change of host."""
        latest.entry = Entry("", Writer.UNKNOWN)
        if len(named) < 2:
            for (section, _), track in latest.host.tracks.items():
                if section == latest.place:
                    track.add(BOOT_MARK, latest.number, None)

    def _host(self, name: str | None, number: int) -> _Host:
        if name not in self._hosts and len(self._hosts) >= MAX_HOSTS:
            raise too_many_hosts()
        return self._hosts.setdefault(name, _Host(number, number))

    def _check_limits(self) -> None:
        self._unchecked = 0
        tracks = [track for host in self._hosts.values() for track in host.tracks.values()]
        if sum(track.kinds for track in tracks) > MAX_EVENTS:
            self._hosts.clear()
            raise OverLimit(f"it has more than {MAX_EVENTS:,} different events")
        if sum(len(track.runs) or 1 for track in tracks) > MAX_RUNS:
            self._hosts.clear()
            raise OverLimit(f"it has more than {MAX_RUNS:,} stretches that are out of order")

    def pieces(self, cut_in_dmesg: bool) -> list[Piece]:
        for label, records in self._records.items():
            for found in records.finish():
                self._add(Block("", (), True, host=label), *found)
        for label, latest in self._latest.items():
            if latest.entry is BOOT_MARK:
                self._pass_on_mark(latest, self._named[label])
        pieces = [
            piece
            for name, host in self._hosts.items()
            for piece in self._pieces(name, host, cut_in_dmesg)
        ]
        self._check_limits()
        return pieces

    def _pieces(self, name: str | None, host: _Host, cut_in_dmesg: bool) -> Iterator[Piece]:
        lines = (host.first, host.last)
        if host.garbled:
            reason = f"line {host.garbled} has an Xid, but is cut before the end of its code"
            source = Input(name=self._name, format=None, incomplete=reason)
            yield Piece(source, Snapshot(hostname=name))
        firsthand = [w.value for w in (Writer.KERNEL, Writer.FABRIC_MANAGER) if w in host.writers]
        if not firsthand and Writer.PROGRAM not in host.writers:
            return
        by_section: dict[str, list[Run]] = {}
        for (section, quoted), track in host.tracks.items():
            runs = track.finish()
            if quoted and Writer.KERNEL in host.writers:
                runs = [_as_injected(run) for run in runs]
            by_section.setdefault(section, []).extend(runs)
        _age_sections(by_section, () if cut_in_dmesg else by_section.get("dmesg:", ()))
        log = saved_log([run for runs in by_section.values() for run in runs])
        kind = firsthand[0] if firsthand else "kernel lines quoted by a program"
        yield Piece(
            Input(name=self._name, format=kind, lines=lines), Snapshot(hostname=name, log=log)
        )


def _as_injected(run: Run) -> Run:
    """Where the kernel speaks for itself, what a program says of it is hearsay."""
    events = tuple(
        Event(
            kind=Kind.INJECTED,
            text=event.text,
            count=event.count,
            first=event.first,
            last=event.last,
        )
        for event in run.events
    )
    return replace(run, events=events)


def _age_sections(by_section: dict[str, list[Run]], dmesg: Iterable[Run]) -> None:
    """A bug report says which boot each journal is of, and its dmesg is of the present one."""
    now = max(filter(None, (run.end.uptime_s for run in dmesg)), default=None)
    for section, runs in by_section.items():
        boot = _JOURNAL_BOOT.fullmatch(section)
        for run in runs:
            if boot:
                run.boots_ago = int(boot[1])
            elif now is not None and (run.end.uptime_s or 0) > now + _SLACK_S:
                run.boots_ago = 1
