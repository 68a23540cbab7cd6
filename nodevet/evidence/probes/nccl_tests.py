"""The output of nccl-tests: all_reduce_perf and its kin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.gpu_matrix import failure
from nodevet.evidence.probes.message_sizes import size_in_words
from nodevet.evidence.probes.nccl_rows import Row, begins_row, collective_of, is_cells, parse_row
from nodevet.model.pci import pci_address
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun, Unit
from nodevet.model.snapshot import Input, Snapshot

TOOL = "nccl-tests"
PROGRAM = re.compile(
    r"\b(all_reduce|all_gather|reduce_scatter|alltoallv?|broadcast|reduce|sendrecv|scatter|gather"
    r"|hypercube)_perf"
)
_SETTINGS = re.compile(r"nThread \d+ nGpus \d+ minBytes \d+ maxBytes (\d{1,15})")
_RANK = re.compile(
    r"Rank +(\d{1,7}) (?:Group +(\d{1,7}) )?(?:Pid +\d+ )?on +(\S+) device +\d+ \[(\S+)\] (.*)"
)
_LOGGED = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (INFO|WARN) (.*)")
_LOGGER = re.compile(r"(?:\[[\d :-]{19}\] )?[A-Za-z][\w.-]{0,100}$")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure .*|Test timeout .*|Test failure \w+\.cu.*")
_BOUNDS = re.compile(r"Out of bounds values *: *\d+ (OK|FAILED)")
_SMALL_BYTES = 1024  # Up to here the time is all latency.


class Rank(NamedTuple):
    group: str
    host: str
    pci: str | None
    gpu: str


@dataclass
class Run:
    first: Line
    last: Line
    program: str = ""
    most_bytes: int | None = None
    ranks: dict[int, Rank] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    time_unit: float = 1e-6
    bounds: str = ""
    warning: str = ""
    error: ProbeError | None = None

    def _wrong_data(self, source: str) -> ProbeError | None:
        # A difference of rounding, which old versions print, is far below 1.
        sizes = [row.size for row in self.rows if row.wrong is not None and not row.wrong < 1]
        if self.bounds == "OK" or not (sizes or self.bounds):
            return None
        seen = "Out of bounds values: FAILED"
        if sizes:
            ends = dict.fromkeys(size_in_words(size) for size in (min(sizes), max(sizes)))
            seen = f"wrong values at {' to '.join(ends)}"
        hosts = len({rank.host for rank in self.ranks.values()})
        return ProbeError(
            kind=Mishap.WRONG_DATA,
            summary="a collective gave wrong results" + f" across {hosts} nodes" * (hosts > 1),
            seen=seen,
            source=source,
            advice="hold these nodes; run each alone, then in pairs, to find the node or the link"
            * (hosts > 1),
        )

    def _lists_every_rank(self, collective: str, row: Row) -> bool:
        """People shorten the list. An all-reduce's two bandwidths betray how long it was."""
        count = len(self.ranks)
        if not count or max(self.ranks) != count - 1:
            return False
        if collective != "all_reduce" or len({rank.group for rank in self.ranks.values()}) > 1:
            return True
        return abs(row.algbw * 2 * (count - 1) / count - row.busbw) <= 0.02 + row.busbw / 500

    def _measured(self, run: ProbeRun) -> ProbeRun:
        rows = [row for row in self.rows if row[1:4] == self.rows[0][1:4]]
        by_size: dict[int, list[Row]] = {}
        for row in sorted(rows):
            by_size.setdefault(row.size, []).append(row)
        typical = [
            sorted(like, key=lambda row: row.busbw)[len(like) // 2] for like in by_size.values()
        ]
        largest = typical[-1]
        ranks = [self.ranks[number] for number in sorted(self.ranks)]
        hosts = list(dict.fromkeys(rank.host for rank in ranks))
        facts = {"sweep": " ".join(f"{row.size}:{row.busbw}" for row in typical)}
        name = self.program or collective_of(largest, len(ranks) or None)
        setup = {}
        if self._lists_every_rank(name, largest):
            setup = {"nodes": str(len(hosts)), "ranks": str(len(ranks))}
            facts["hosts"] = ",".join(hosts)
            if len(hosts) == 1 and all(rank.pci for rank in ranks):
                facts["gpus"] = ",".join(rank.pci or "" for rank in ranks)
        if len({rank.gpu for rank in ranks}) == 1:
            facts["gpu_name"] = ranks[0].gpu
        if (groups := len({rank.group for rank in ranks})) > 1:
            setup["groups"] = str(groups)
        alone = largest.busbw == 0 < largest.algbw  # With one rank nothing crosses a link.
        figures = [
            Measurement(
                name=f"{name}_{'algbw' if alone else 'busbw'}",
                value=round((largest.algbw if alone else largest.busbw) * 1e9, 0),
                setup={**setup, "size": size_in_words(largest.size)},
            )
        ]
        if small := next((size for size in by_size if 0 < size <= _SMALL_BYTES), None):
            seconds = median_low(row.time for row in by_size[small]) * self.time_unit
            setup = {**setup, "size": size_in_words(small)}
            figures.append(
                Measurement(name=f"{name}_latency", value=seconds, unit=Unit.SECONDS, setup=setup)
            )
        note = "busbw is out of place at the largest size; the printed average includes small ones"
        return replace(
            run,
            measurements=tuple(figures[not largest.algbw :]),
            facts=facts,
            notes=(note,) * (len(typical) > 1),
            verified=any(row.wrong is not None for row in rows),
        )

    def piece(self, text: Text) -> Piece:
        source, span = text.cite(self.first), (self.first.number, self.last.number)
        wrong = self._wrong_data(source)
        errors = tuple(filter(None, [wrong or self.error]))
        if not self.rows and not errors:
            why = "nccl-tests ends before its first result"
            return Piece(Input(name=text.name, format=None, lines=span, incomplete=why), Snapshot())
        run = ProbeRun(probe="nccl", tool=TOOL, source=source, errors=errors)
        cut = ""
        if self.rows and wrong is None:  # The speed of a wrong answer means nothing.
            run = self._measured(run)
            reached = max(row.size for row in self.rows)
            if not (self.bounds or errors) and 2 * reached <= (self.most_bytes or 0):
                cut = f"nccl-tests ends at {size_in_words(reached)}, before its largest size"
        return Piece(
            Input(name=text.name, format=TOOL, lines=span, incomplete=cut), Snapshot(probes=(run,))
        )


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self.runs: list[Run] = []
        self._program = ""
        self._begun_row = ""  # NCCL's log can land in the middle of a row.

    def _run(self, line: Line, is_new: bool = False) -> Run:
        if is_new or not self.runs:
            self.runs.append(Run(line, line, self._program))
            self._program = self._begun_row = ""
        self.runs[-1].last = line
        return self.runs[-1]

    def _without_log(self, words: str) -> str:
        if not (logged := _LOGGED.search(words)):
            return words
        before = words[: logged.start()]
        if not self.runs:
            return ""
        run = self.runs[-1]
        if logged[1] == "WARN" and not run.warning:
            run.warning = logged[2]
        host = run.ranks[0].host if 0 in run.ranks else ""
        return before.removesuffix(host) if host and host in before else _LOGGER.sub("", before)

    def take(self, line: Line) -> None:
        words = self._without_log(line.text)
        last = self.runs[-1] if self.runs else Run(line, line)
        ended = bool(last.rows or last.error or last.bounds)
        if failed := _FAILURE.search(words):
            run = self._run(line)
            seen = f"{words[: failed.end()]} {run.warning and f'(NCCL warned: {run.warning})'}"
            error = failure(TOOL, seen, self._text.cite(line))
            if run.error is None or error.kind is Mishap.DEVICE:
                run.error = error
        elif settings := _SETTINGS.search(words):
            self._run(line, is_new=True).most_bytes = int(settings[1])
        elif rank := _RANK.search(words):
            found = Rank(rank[2] or "", rank[3], pci_address(rank[4]), rank[5].strip())
            self._run(line, ended).ranks[int(rank[1])] = found
        elif "algbw" in words and "busbw" in words and "type" in words:
            run = self._run(line, ended)
            if " res " in words:  # The first version gave milliseconds.
                run.time_unit = 1e-3
        elif bounds := _BOUNDS.search(words):
            self._run(line).bounds = bounds[1]
        elif (program := PROGRAM.search(words)) and "concluded" not in words:
            self._program = program[1]
        elif begins_row(words) or (self._begun_row and is_cells(words)):
            self._begun_row = words if begins_row(words) else f"{self._begun_row} {words}"
            if row := parse_row(self._begun_row):
                self._run(line, bool(last.bounds)).rows.append(row)
                self._begun_row = ""


def read(text: Text) -> Iterator[Piece]:
    reader = _Reader(text)
    for line in text.lines:
        reader.take(line)
    return (run.piece(text) for run in reader.runs)
