"""Finds the log lines in a stream of blocks, and keeps each host's apart."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodevet.evidence.decode import Block
from nodevet.evidence.kernel_lines import KEYWORDS, recognise
from nodevet.evidence.labels import too_many_hosts
from nodevet.evidence.limits import MAX_EVENTS, MAX_HOSTS, MAX_RUNS, OverLimit
from nodevet.evidence.logs import journal
from nodevet.evidence.logs.runs import BOOT_MARK, FIRST_LINE, Run, Track
from nodevet.evidence.logs.sieve import Sieve
from nodevet.evidence.logs.stamps import Calendar
from nodevet.evidence.logs.timeline import saved_log
from nodevet.evidence.logs.wrappers import Entry, Writer, hostname, unwrap
from nodevet.evidence.pieces import Piece
from nodevet.model.events import Kind
from nodevet.model.snapshot import Input, Snapshot

_SIEVE = Sieve((*KEYWORDS, FIRST_LINE, "-- Boot ", "-- Reboot --"))
_BOOT_LINE = re.compile(r"\s*-- (?:Boot [0-9a-f]{32}|Reboot) --")
_LAST_REPEATED = re.compile(r"(?:(\S+) )?(last message repeated \d+ times?)\s*$")
_JOURNAL_BOOT = re.compile(r"journalctl -b -(\d{1,3}):")
_WHOLE_XID = re.compile(r"Xid +\([^)]*\): +[0-9]")
# 7 may be what is left of 79, and 14 of 149.
_CUT_CODE = re.compile(r"(?:NVRM: Xid \(.*\): (?:1?[0-9])|SXid \(.*\): [0-9]{1,4})$")
_SLACK_S = 5


@dataclass
class _Host:
    first: int
    last: int
    writers: set[Writer] = field(default_factory=set)
    # By section or file, and by whether a program wrote the lines.
    tracks: dict[tuple[str, bool], Track] = field(default_factory=dict)
    garbled: int | None = None  # The first line with an Xid that could not be read.


class LogReader:
    def __init__(self, name: str, since: float | None) -> None:
        self._name = name
        self._since = since
        self._hosts: dict[str | None, _Host] = {}
        self._calendar = Calendar()
        self._records: dict[str | None, journal.Records] = {}
        self._latest: dict[str | None, tuple[Track, Entry, int]] = {}  # By the block's host.
        self._unchecked = 0

    def read(self, block: Block) -> None:
        if block.close and journal.FIELD_A_LINE.search(block.text):
            self._records.setdefault(block.host, journal.Records())
        if records := self._records.get(block.host):
            lines = self._outside_records(block, records)
        else:
            lines = block.lines() if block.close else _SIEVE.lines(block)
        for number, line in lines:
            if line[:1] in "{\x1e" and (entry := journal.from_json(line)):
                self._add(block, number, entry)
            elif line:
                self._add(block, number, self._whole(unwrap(line), block, number))
        self._unchecked += len(block.numbers)
        if self._unchecked > len(self._hosts) * 10:
            self._check_limits()

    def _outside_records(self, block: Block, records: journal.Records) -> Iterator[tuple[int, str]]:
        for number, line in block.lines():
            if not records.take(number, line):
                for found in records.finish(line):
                    self._add(block, *found)
                yield number, line

    def _whole(self, entry: Entry, block: Block, number: int) -> Entry:
        """Mends an Xid line that a terminal or a mailer has folded before its code was out."""
        text = entry.text
        if len(text) > 60 and text[:5] == "NVRM:":
            return entry
        if not ("Xid" in text and "Xid (" in text + " (") or entry.writer is Writer.USER:
            return entry
        if not ("NVRM: Xid" in text or "SXid (" in text):
            return entry
        if _WHOLE_XID.search(text) and not _CUT_CODE.search(text):
            return entry
        at = block.numbers.index(number) + 1
        following = "".join(block.text.split("\n", at + 1)[at : at + 1])
        if unwrap(following).writer is Writer.UNKNOWN:
            for joined in (text + following, f"{text} {following}"):
                if _WHOLE_XID.search(joined) and not _CUT_CODE.search(joined):
                    return entry._replace(text=joined)
        if _WHOLE_XID.search(text) and not (block.unfinished and at == len(block.numbers)):
            return entry
        if entry.writer is Writer.KERNEL:
            host = self._host(block.host or entry.host, number)
            host.garbled = host.garbled or number
        return entry._replace(text="")

    def _add(self, block: Block, number: int, entry: Entry) -> None:
        writer = entry.writer
        if writer is not Writer.KERNEL and writer is not Writer.FABRIC_MANAGER:
            if self._is_about_the_log(block, number, entry) or recognise(entry.text) is None:
                return
            writer = Writer.KERNEL if writer is Writer.UNKNOWN else writer
        name = block.host or entry.host
        host = self._hosts.get(name) or self._host(name, number)
        host.last = number
        host.writers.add(writer)
        key = (entry.file or block.section, writer is Writer.PROGRAM)
        if (track := host.tracks.get(key)) is None:
            track = host.tracks[key] = Track(self._name, self._since)
        track.add(entry, number, self._calendar.read(entry.stamp) if entry.stamp else None)
        self._latest[block.host] = track, entry, number

    def _is_about_the_log(self, block: Block, number: int, entry: Entry) -> bool:
        """Acts on the lines that the journal and the old syslogd write of their own."""
        if entry.writer is not Writer.UNKNOWN or not (latest := self._latest.get(block.host)):
            return False
        track, previous, previous_number = latest
        if _BOOT_LINE.match(entry.text):
            track.add(BOOT_MARK, number, None)
            return True
        if "last message" in entry.text and (repeated := _LAST_REPEATED.search(entry.text)):
            adjoins = block.host or number == previous_number + 1
            if adjoins and hostname(repeated[1]) == previous.host:
                again = previous._replace(text=repeated[2], stamp=entry.stamp, uptime_s=None)
                self._add(block, number, again)
            return True
        return False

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
            raise OverLimit(f"it jumps back in time more than {MAX_RUNS:,} times; sort it")

    def pieces(self) -> list[Piece]:
        for label, records in self._records.items():
            for found in records.finish():
                self._add(Block("", (), True, host=label), *found)
        pieces = [piece for name, host in self._hosts.items() for piece in self._pieces(name, host)]
        self._check_limits()
        return pieces

    def _pieces(self, name: str | None, host: _Host) -> Iterator[Piece]:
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
        _age_sections(by_section)
        log = saved_log([run for runs in by_section.values() for run in runs])
        kind = firsthand[0] if firsthand else "kernel lines quoted by a program"
        yield Piece(
            Input(name=self._name, format=kind, lines=lines), Snapshot(hostname=name, log=log)
        )


def _as_injected(run: Run) -> Run:
    """Where the kernel speaks for itself, what a program says of it is hearsay."""
    events = tuple(
        type(event)(
            kind=Kind.INJECTED,
            text=event.text,
            count=event.count,
            first=event.first,
            last=event.last,
        )
        for event in run.events
    )
    return replace(run, events=events)


def _age_sections(by_section: dict[str, list[Run]]) -> None:
    """A bug report says which boot each journal is of, and its dmesg is of the present one."""
    uptimes = [run.end.uptime_s for run in by_section.get("dmesg:", ())]
    now = max(filter(None, uptimes), default=None)
    for section, runs in by_section.items():
        boot = _JOURNAL_BOOT.fullmatch(section)
        for run in runs:
            if boot:
                run.boots_ago = int(boot[1])
            elif now is not None and (run.end.uptime_s or 0) > now + _SLACK_S:
                run.boots_ago = 1
