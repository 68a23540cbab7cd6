"""Divides the log of nvidia-bug-report.sh into its sections."""

import re
from collections.abc import Iterator

from nodevet.evidence.decode import Block
from nodevet.evidence.logs.wrappers import hostname
from nodevet.evidence.pieces import Piece
from nodevet.model.snapshot import Input, Snapshot

_START = "Start of NVIDIA bug report log file"
_END = "End of NVIDIA bug report log file"
_SCAN = "Scanning kernel log files"
_RULE = "_" * 44
_UNAME = re.compile(r"^ *uname: Linux (\S+)", re.M)
# Other sections quote the kernel too: the installer's log, for one, from the day that it ran.
_LOG_SECTION = re.compile(
    r"(?:\S*/)?dmesg\b|(?:\S*/)?journalctl (?!.*_COMM=(?:X|gdm))"
    r"|(?:\*\*\* )?/var/log/(?:kern|messages|syslog|\S*fabricmanager)"
)
# These are large, or tell of another day.
_NO_EVIDENCE = re.compile(r"base64 |debugdump|acpidump|Xorg\.\d+\.log|nvidia-(?:un)?install")
_SCANNED = re.compile(r"(?:journalctl -b -?\d+|/var/log/\S+):")


class BugReport:
    def __init__(self) -> None:
        self._found: list[tuple[str | None, int, int, bool]] = []
        self._first: int | None = None  # The line that the report being read began on.
        self._last = 0
        self._host: str | None = None
        self._section = ""
        self._awaits_title = False
        self._scanning = False

    def split(self, block: Block) -> Iterator[tuple[Block, bool]]:
        """Each part of the block, and whether to read it as a log."""
        if self._first is None and not (block.close and _START in block.text):
            yield block, True
            return
        lines = block.text.split("\n")[:-1]
        start = 0
        for at, line in enumerate(lines):
            if (section := self._new_section(line.strip(), block.numbers[at])) is not None:
                yield from self._part(block, lines, start, at)
                start, self._section = at, section
        yield from self._part(block, lines, start, len(lines))

    def _new_section(self, line: str, number: int) -> str | None:
        if line.startswith(_START):
            self._close(whole=False)
            self._first, self._last, self._host = number, number, None
            return _START
        if self._first is None or not line:
            return None
        self._last = number
        if line.startswith(_END):
            self._close(whole=True)
            return ""
        if line == _RULE:
            self._awaits_title = True
        elif self._awaits_title:
            self._awaits_title, self._scanning = False, line.startswith(_SCAN)
            return line
        elif self._scanning and _SCANNED.fullmatch(line):
            return line
        elif self._section == _START and (uname := _UNAME.match(line)):
            self._host = hostname(uname[1]) or None
        return None

    def _part(
        self, block: Block, lines: list[str], start: int, end: int
    ) -> Iterator[tuple[Block, bool]]:
        if start < end and not _NO_EVIDENCE.search(self._section):
            section = self._section
            part = block._replace(
                text="\n".join(lines[start:end]) + "\n",
                numbers=block.numbers[start:end],
                unfinished=block.unfinished and end == len(lines),
                host=self._host if section else None,
                section=section,
                close=block.close or section == "dmesg:",  # Its last line tells the uptime.
            )
            yield (
                part,
                not section or section.startswith(_SCAN) or bool(_LOG_SECTION.match(section)),
            )

    @property
    def is_cut_in_dmesg(self) -> bool:
        return self._section.startswith("dmesg")

    def _close(self, whole: bool) -> None:
        if self._first is not None:
            self._found.append((self._host, self._first, self._last, whole))
        self._first, self._awaits_title = None, False

    def pieces(self, name: str, told: set[str | None]) -> Iterator[Piece]:
        """`told` has the hosts of which something was read: a report's heading alone is no pass."""
        self._close(whole=False)
        for host, first, last, whole in self._found:
            source = Input(
                name=name,
                format="nvidia-bug-report" if host in told else None,
                lines=(first, last),
                incomplete="" if whole else "the bug report stops before its last line",
            )
            yield Piece(source, Snapshot(hostname=host))
