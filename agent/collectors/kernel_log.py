"""Reads this boot's kernel log from /dev/kmsg, and from the journal where that falls short."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodevet.agent.collectors.host import boot_time
from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, why_unreadable
from nodevet.evidence.kernel_lines import KEYWORDS
from nodevet.evidence.kmsg import PackedRecords, Record, parse_record
from nodevet.evidence.log_tally import LogTally
from nodevet.model.events import KernelLog, Moment
from nodevet.model.reading import Missing, Reading, Why

KMSG = "dev/kmsg"
_RECORD_BYTES = 8192
_STRETCH = 1 << 16
_WRAPPED = "the start of this boot's kernel log has been overwritten"


class Ring(NamedTuple):
    """The records that may matter, and where the buffer begins."""

    records: Iterable[Record]
    starts_at_s: float
    gap: str


class BootLog(NamedTuple):
    parts: list[tuple[str, Iterable[Record]]]  # Each source's records, the oldest first.
    booted: float | None
    gap: str


def read_log(tree: DirectoryTree, since: float | None, journal_s: float) -> Iterator[object]:
    for log in read_records(tree, journal_s):
        yield (
            log
            if isinstance(log, Missing)
            else tally_records(log.parts, log.booted, since, log.gap)
        )


def read_records(tree: DirectoryTree, journal_s: float) -> Iterator[Reading[BootLog]]:
    booted = boot_time(tree)
    ring = read_ring(tree)
    yield ring if isinstance(ring, Missing) else BootLog([("kmsg", ring.records)], booted, ring.gap)
    if not tree.is_this_machine or (isinstance(ring, Ring) and not ring.gap):
        return
    from nodevet.agent.collectors.journal import read_journal

    journal = read_journal(journal_s)
    if journal is None:
        return
    in_order = reversed(journal.newest_first)
    if isinstance(ring, Missing):
        yield BootLog([("journal", PackedRecords(in_order))], booted, journal.gap)
        return
    earlier = PackedRecords(record for record in in_order if record.uptime_s < ring.starts_at_s)
    yield BootLog([("journal", earlier), ("kmsg", ring.records)], booted, journal.gap)


def tally_records(
    parts: Iterable[tuple[str, Iterable[Record]]],
    booted: float | None,
    since: float | None,
    gap: str,
) -> KernelLog:
    tally = LogTally(since)
    order = 0
    for source, records in parts:
        for record in records:
            order += 1
            time = None if booted is None else booted + record.uptime_s
            at = Moment(order, source, uptime_s=record.uptime_s, time=time)
            tally.add(record.text, at, from_kernel=record.from_kernel)
    return KernelLog(events=tally.events(), gap=gap)


def read_ring(tree: DirectoryTree) -> Reading[Ring]:
    entering(f"reading /{KMSG}")
    try:
        descriptor = os.open(tree.path(KMSG), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
            text, overrun = _drain(descriptor)
            if not text and not is_file:  # Such as /dev/null mounted over it.
                return Missing(Why.ABSENT, f"/{KMSG} gives no records")
            return parse_ring(text, overrun)
        finally:
            os.close(descriptor)
    except OSError as error:
        missing = why_unreadable(KMSG, error)
    if missing.why is Why.DENIED:
        return Missing(
            missing.why, missing.detail, "run as root, or join the systemd-journal group"
        )
    return Missing(missing.why, missing.detail, "in a container, pass /dev/kmsg in")


def _drain(descriptor: int) -> tuple[str, bool]:
    """All that is there now, and whether records were overwritten while we read."""
    is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
    data, overrun = bytearray(), False
    while True:
        try:
            chunk = os.read(descriptor, 1 << 20 if is_file else _RECORD_BYTES)
        except BlockingIOError:
            break
        except BrokenPipeError:
            overrun = True
            continue
        if not chunk:
            break
        data += chunk
        entering(f"reading /{KMSG}")
    entering("")
    return data.decode(errors="replace"), overrun


def parse_ring(text: str, overrun: bool = False) -> Reading[Ring]:
    lines = (line for stretch in _stretches(text) for line in stretch.split("\n"))
    first = next(filter(None, map(parse_record, lines)), None)
    if first is None:
        return Missing(Why.FAILED, f"/{KMSG} holds no records") if text.strip() else Ring([], 0, "")
    records = PackedRecords(each for stretch in _stretches(text) for each in notable(stretch))
    return Ring(records, first.uptime_s, _WRAPPED if overrun or first.sequence > 1 else "")


def notable(text: str) -> list[Record]:
    """The records among these lines that may matter."""
    lines = text.split("\n")
    present = [keyword for keyword in KEYWORDS if keyword in text]
    wanted = sorted({n for keyword in present for n, line in enumerate(lines) if keyword in line})
    return [record for n in wanted if (record := parse_record(lines[n]))]


def _stretches(text: str) -> Iterator[str]:
    """Whole lines, few enough at a time that their objects take little memory."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _STRETCH) + 1 or len(text)
        yield text[start:end]
        start = end
