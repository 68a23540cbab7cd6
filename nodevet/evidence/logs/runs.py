"""Follows one log of one host: where it reboots, and where it only jumps back in time.

A reboot clears faults, so it takes proof. A jump without proof starts a new run instead.
"""

import re
from itertools import pairwise

from msgspec import Struct

from nodevet.evidence.limits import MAX_REVERSED, OverLimit
from nodevet.evidence.log_tally import LogTally
from nodevet.evidence.logs.stamps import Clock
from nodevet.evidence.logs.wrappers import Entry, Writer
from nodevet.model.events import Event, Moment

BOOT_MARK = Entry("-- Reboot --", Writer.UNKNOWN)
FIRST_LINE = "Linux version "
_DRIVER_LOAD = "NVRM: loading NVIDIA"
_USER = Writer.USER  # Looking up a member costs as much as the rest of the comparison.
_SLACK_S = 5  # Lines from several CPUs, or by way of syslog, arrive slightly out of order.
_CLOCK_SETTLES_S = 300  # After a boot.
_WIDEST_ZONE_S = 14 * 3600
_FRESH_BOOT_S = 900
_SAMPLE = 200  # Lines from which to tell the direction of a log.
_REPEATED = re.compile(r"(?:last )?message repeated ([0-9]{1,9}) times?(?:: \[ ?(.*?)\]?)?$")
_INNER_UPTIME = re.compile(r"\[ *\d+\.\d+\] ")

Dated = tuple[Entry, int, tuple[float, Clock] | None]  # With its line number and its time.


class Run(Struct, kw_only=True):
    """Lines that are in time order. Its boots count from 0."""

    start: Moment
    end: Moment
    events: tuple[Event, ...] = ()
    clock: Clock | None = None
    reboots: list[float] = []  # When each boot began, of those whose beginning it shows.
    first_boot_id: str | None = None
    last_boot_id: str | None = None
    boots_ago: int = 0  # Of its last boot, at the least.


def rebooted_between(earlier: Moment, later: Moment) -> bool:
    """Whether the two clocks together prove it."""
    if earlier.time is None or later.time is None or later.uptime_s is None:
        return False
    if later.time <= earlier.time or later.time - later.uptime_s < earlier.time - _SLACK_S:
        return False
    if earlier.uptime_s is not None and later.uptime_s < earlier.uptime_s - _SLACK_S:
        return True
    # The uptime also falls behind the wall clock in suspend, and by drift.
    return later.uptime_s < _FRESH_BOOT_S and later.time - later.uptime_s > earlier.time + 60


def earliest_reboot(earlier: Moment, later: Moment) -> float:
    """Dated too late, a reboot would clear what another log has of the boot that it began."""
    booted = 0.0 if later.time is None or later.uptime_s is None else later.time - later.uptime_s
    return max(booted, (earlier.time or 0) + 1)


class Track:
    def __init__(self, name: str, since: float | None) -> None:
        self._name = name
        self._since = since
        self._held: list[Dated] | None = []  # Until we know that the log runs forwards.
        self._backwards = False
        self.runs: list[Run] = []
        self._tally = LogTally(since)
        self._kinds_closed = 0
        self._at: Moment | None = None
        self._timed: Moment | None = None  # The latest line with a time, in this run.
        self._uptime: float | None = None  # The latest in this boot.
        self._marked = False
        self._previous: Entry | None = None

    @property
    def kinds(self) -> int:
        return self._kinds_closed + len(self._tally)

    def _hold(self, held: list[Dated], line: Dated) -> None:
        held.append(line)
        if len(held) == _SAMPLE:
            self._backwards = _is_newest_first(held)
            if not self._backwards:
                self._release()
        elif len(held) > MAX_REVERSED:
            held.pop()
            raise OverLimit(
                f"it is newest first and has more than {MAX_REVERSED:,} lines of interest;"
                " pipe it through tac"
            )

    def finish(self) -> list[Run]:
        if self._held is not None and (self._backwards or _is_newest_first(self._held)):
            self._backwards = True
            self._held.reverse()
        self._release()
        self._close_run()
        if self._marked and self.runs:  # The kernel has logged nothing of interest since.
            self.runs[-1].boots_ago = 1
        return self.runs

    def _release(self) -> None:
        held, self._held = self._held or (), None
        for dated in held:
            self.add(*dated)

    def add(self, entry: Entry, number: int, when: tuple[float, Clock] | None) -> None:
        if self._held is not None:
            self._hold(self._held, (entry, number, when))
            return
        if entry is BOOT_MARK:
            self._marked = True
            return
        text, writer, uptime = entry.text, entry.writer, entry.uptime_s
        time = when[0] if when else None
        last, timed = self._at, self._timed
        order = -number if self._backwards else number
        at = Moment(order, self._name, number, last.boot if last else 0, uptime, time, entry.stamp)
        steady = (
            last is not None
            and not self._marked
            and entry.boot_id == self.runs[-1].last_boot_id
            and (time is None or (timed is not None and 0 <= time - (timed.time or 0) <= 60))
            and (uptime is None or (self._uptime is not None and uptime >= self._uptime))
            and not text.startswith(FIRST_LINE)
        )
        if not steady:
            at = self._place(entry, at, when[1] if when else None)
        self._at = at
        if time is not None:
            self._timed = at
        if uptime is not None:
            self._uptime = uptime
        repeats = 1
        if "message repeated" in text and (repeated := _REPEATED.match(text.rstrip())):
            repeats, text = int(repeated[1]), _INNER_UPTIME.sub("", repeated[2] or "", count=1)
            if not text and self._previous:
                text, writer = self._previous.text, self._previous.writer
        else:
            self._previous = entry
        if repeats:
            self._tally.add(text, at, repeats, from_kernel=writer is not _USER)

    def _place(self, entry: Entry, at: Moment, clock: Clock | None) -> Moment:
        """Puts a line that does not plainly follow the last in a new boot or run, if need be."""
        opens_boot = self._marked or entry.text.startswith(FIRST_LINE)
        rebooted = self._at is not None and self._has_rebooted(entry, at, self._at)
        if self._at is None or (not rebooted and self._has_jumped(at, clock)):
            self._close_run()
            at = _in_boot(at, 0)
            self.runs.append(Run(start=at, end=at, first_boot_id=entry.boot_id))
            if entry.text.startswith(FIRST_LINE) and at.time is not None:
                self.runs[-1].reboots.append(at.time)
        elif rebooted:
            at, self._uptime = _in_boot(at, at.boot + 1), None
            if at.time is not None and entry.text.startswith(FIRST_LINE):
                self.runs[-1].reboots.append(at.time)
            elif self._timed is not None:
                self.runs[-1].reboots.append(earliest_reboot(self._timed, at))
        run = self.runs[-1]
        run.clock = run.clock or clock
        run.last_boot_id = entry.boot_id or (None if opens_boot else run.last_boot_id)
        self._marked = False
        return at

    def _has_rebooted(self, entry: Entry, at: Moment, last: Moment) -> bool:
        known = self.runs[-1].last_boot_id
        if entry.boot_id and known:
            return entry.boot_id != known and not self._time_fell(at, _WIDEST_ZONE_S)
        if self._marked:
            return True
        first_line = entry.text.startswith(FIRST_LINE)
        if self._timed is not None and at.time is not None:
            return (first_line and not self._time_fell(at, 0)) or rebooted_between(self._timed, at)
        # With no wall clock, a second dmesg in one paste looks the same but for what is between.
        adjoins = at.order - last.order == 1
        if at.uptime_s is None or self._uptime is None:
            return first_line and adjoins and at.time is None and self._uptime is None
        starts = first_line or (entry.text.startswith(_DRIVER_LOAD) and at.uptime_s < _FRESH_BOOT_S)
        opening = at.uptime_s == 0  # On Arm, and with some firmware, the version is not line one.
        return (starts or opening) and adjoins and at.uptime_s < self._uptime - _SLACK_S

    def _time_fell(self, at: Moment, by: float) -> bool:
        before = self._timed.time if self._timed else None
        return before is not None and at.time is not None and at.time < before - by

    def _has_jumped(self, at: Moment, clock: Clock | None) -> bool:
        if clock and self.runs[-1].clock not in (None, clock):
            return True
        both_uptimes = at.uptime_s is not None and self._uptime is not None
        if both_uptimes and (at.uptime_s or 0) < (self._uptime or 0) - _SLACK_S:
            return True
        if self._time_fell(at, _SLACK_S):
            return not self._clock_was_set_back(at)
        if both_uptimes or (at.time is not None and self._timed is not None):
            return False
        # Lines that have no clock in common come from different commands.
        if at.uptime_s is not None and at.time is None:
            return self._timed is not None
        return at.time is not None and at.uptime_s is None and self._uptime is not None

    def _clock_was_set_back(self, at: Moment) -> bool:
        """As when summer time ends, or NTP corrects the clock that the node booted with."""
        before, reboots = self._timed, self.runs[-1].reboots
        if before is None or before.time is None or at.time is None:
            return False
        fall = before.time - at.time
        if reboots and 0 <= before.time - reboots[-1] < _CLOCK_SETTLES_S and fall < _WIDEST_ZONE_S:
            reboots[-1] -= fall
            return True
        if at.uptime_s is None or before.uptime_s is None:
            return False
        return abs(fall + at.uptime_s - before.uptime_s - 3600) < _SLACK_S

    def _close_run(self) -> None:
        if self._at is not None:
            run = self.runs[-1]
            run.events = self._tally.events()
            timed = self._timed if self._timed and self._timed.boot == self._at.boot else None
            run.end = timed or self._at
            self._kinds_closed += len(self._tally)
        self._tally = LogTally(self._since)
        self._at = self._timed = self._uptime = None


def _in_boot(at: Moment, boot: int) -> Moment:
    return Moment(at.order, at.source, at.line, boot, at.uptime_s, at.time, at.stamp)


def _is_newest_first(lines: list[Dated]) -> bool:
    times = [when[0] for _, _, when in lines if when]
    uptimes = [entry.uptime_s for entry, _, _ in lines if entry.uptime_s is not None]
    for clock in (times, uptimes):
        back = sum(later < earlier for earlier, later in pairwise(clock))
        forward = sum(later > earlier for earlier, later in pairwise(clock))
        if back or forward:
            # One step back, to the first line of a boot, is what a reboot looks like.
            return back > 2 * forward + lines[-1][0].text.startswith(FIRST_LINE)
    return False
