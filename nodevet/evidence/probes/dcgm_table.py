"""The table that `dcgmi diag` prints, in DCGM 2, 3 and 4."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.dcgm_results import Remark, Result, run_of
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Input, Snapshot

_ROW = re.compile(r"\|([^|]{0,40})\| ?([^|]{0,100})\|?")
_RULE = re.compile(r"[+|]-{5}(?:\s+(\w+)\s+)?-+\+-+[+|]")
_STATUS = re.compile(
    r"(?:([A-Za-z]+)([0-9]{1,3}): )?(Pass|Fail|Warn|Skip|Not Run)(?: - (All|GPUs?:[0-9, ]*))?"
)
_MESSAGE = re.compile(r"(Warning|Error|Info)(?:: ([A-Za-z]+)([0-9]{1,3}))?")
_SECTIONS = ("Metadata", "Deployment", "Integration", "Hardware", "Stress")
_WRAP = 45  # Messages are cut into rows of this many characters, even within a word.
_CUT = "its table is cut short"


@dataclass
class _Test:
    name: str
    statuses: dict[int | None, str] = field(default_factory=dict)
    messages: list[tuple[int | None, list[str]]] = field(default_factory=list)

    def results(self) -> Iterator[Result]:
        statuses = dict(self.statuses)
        failing = [gpu for gpu, status in statuses.items() if status in ("fail", "warn")]
        remarks: dict[int | None, list[Remark]] = {}
        for gpu, rows in self.messages:
            remark = Remark("".join(row.ljust(_WRAP) for row in rows))
            gpu = remark.gpu if gpu is None else gpu
            if gpu is None and len(failing) == 1:
                gpu = failing[0]
            statuses.setdefault(gpu, statuses.get(None, "fail" if failing else "skip"))
            remarks.setdefault(gpu, []).append(remark)
        for gpu, status in statuses.items():
            yield Result(self.name, status, gpu, tuple(remarks.get(gpu, ())))


class _Table:
    def __init__(self, first: Line) -> None:
        self.first = self.last = first
        self.tests: list[_Test] = []
        self._message: list[str] = []

    def add(self, name: str, cell: str) -> None:
        status, message = _STATUS.fullmatch(cell.strip()), _MESSAGE.fullmatch(name)
        if message:
            self._message = [cell]
            if not self.tests:  # An excerpt.
                self.tests.append(_Test("unnamed", {None: "fail"} if name == "Error" else {}))
            if message[1] != "Info":
                gpu = int(message[3]) if message[2] == "GPU" else None
                self.tests[-1].messages.append((gpu, self._message))
        elif status and (name or self.tests):
            if name:
                self.tests.append(_Test(name))
            gpus = [int(n) for n in re.findall("[0-9]{1,3}", status[4] or "")]
            gpus += [int(status[2])] if status[1] == "GPU" else []
            if status[1] in (None, "GPU"):  # The test's own row speaks for CPUs and switches.
                for each in gpus or (None,):
                    self.tests[-1].statuses[each] = status[3].lower()
            self._message = []
        elif not name:
            self._message.append(cell)

    def piece(self, text: Text, cut: str) -> Piece:
        results = [result for test in self.tests for result in test.results()]
        run = run_of(results, text.cite(self.first), Missing(Why.FAILED, cut) if cut else None)
        span = (self.first.number, self.last.number)
        source = Input(name=text.name, format="dcgmi diag", lines=span, incomplete=cut)
        return Piece(source, Snapshot(probes=(run,)))


def read(text: Text) -> Iterator[Piece]:
    table: _Table | None = None
    for line in text.lines:
        stripped = line.text.strip()
        if rule := _RULE.fullmatch(stripped[:200]):
            if table is None and rule[1] in _SECTIONS:
                table = _Table(line)
            elif table and table.tests and not rule[1]:
                table.last = line
                yield table.piece(text, "")
                table = None
        elif row := _ROW.match(stripped):
            name, cell = row[1].strip(), row[2].rstrip()
            status = _STATUS.fullmatch(cell.strip())
            if (name, cell.strip()) == ("Diagnostic", "Result") and table:
                yield table.piece(text, _CUT)
                table = None
            if table is None and name and status and status[4]:  # No other table has such a cell.
                table = _Table(line)
            if table:
                table.last = line
                table.add(name, cell)
    if table:
        yield table.piece(text, _CUT)
