"""The output of perftest: ib_write_bw, ib_read_lat and their kin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low

from msgspec.structs import replace

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.gpu_matrix import failure
from nodevet.evidence.probes.message_sizes import size_in_words
from nodevet.model.probes import Measurement, ProbeError, ProbeRun, Unit
from nodevet.model.snapshot import Input, Snapshot

TOOL = "perftest"
_TITLE = re.compile(r"(?:RDMA_)?(Write|Read|Send|Atomic)[\w ]{0,60} (?:BW|Latency) Test")
_COMMAND = re.compile(r"\bib_(write|read|send|atomic)_(?:bw|lat)\b")
_SETTING = re.compile(r"\b(Device|Number of qps|Dual-port) *: (\S{1,64})")
_ON_GPU = re.compile(
    r"initializing CUDA|allocated GPU buffer|cuMemAlloc|--use_cuda|CUDA memory *: ON"
)
_HEADING = re.compile(r"#bytes|#iterations|(?:BW |t_|MsgRate|99)[^\[]{0,20}\[\S+\]|tps average")
_FIGURE = re.compile(r"\d{1,15}(?:\.\d{1,9})?")
_ERROR = re.compile(
    r"Couldn't |Unable to |Completion with error|Failed (?:status|to) |Port number "
)
_UNREGISTERED = "Couldn't allocate MR"
_AT_START = (
    "Unable to find the Infiniband/RoCE device",
    "Unable to init the socket connection",
    _UNREGISTERED,
)
_TO_REGISTER = (
    "for GPU memory, load nvidia_peermem, or use DMA-BUF with the open driver; "
    "for host memory, raise ulimit -l"
)
# In order of preference. What older versions call MB is MiB.
_COLUMNS = {
    "BW average[Gb/sec]": (Unit.BYTES_PER_S, 1e9 / 8),
    "BW average[MB/sec]": (Unit.BYTES_PER_S, 1 << 20),
    "BW average[MiB/sec]": (Unit.BYTES_PER_S, 1 << 20),
    "t_typical[usec]": (Unit.SECONDS, 1e-6),
    "t_avg[usec]": (Unit.SECONDS, 1e-6),
}


@dataclass
class Run:
    first: Line
    last: Line
    verb: str = ""
    both_ways: bool = False
    on_gpu: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    headings: list[str] = field(default_factory=list)
    values: dict[int, list[float]] = field(default_factory=dict)  # By the message's size.
    error: ProbeError | None = None

    @property
    def column(self) -> str | None:
        return next((heading for heading in _COLUMNS if heading in self.headings), None)

    def take_row(self, line: Line) -> None:
        cells = line.text.split()[: len(self.headings)]
        if self.column and len(cells) == len(self.headings) and all(map(_FIGURE.fullmatch, cells)):
            value = cells[self.headings.index(self.column)]
            if cells[0].isdigit() and len(value.partition(".")[2]) >= 2:  # Or it was cut.
                self.values.setdefault(int(cells[0]), []).append(float(value))
                self.last = line

    def _measurement(self, column: str) -> tuple[Measurement, int]:
        unit, scale = _COLUMNS[column]
        is_time = unit is Unit.SECONDS
        size = min(self.values) if is_time else max(self.values)
        setup = {"size": size_in_words(size)}
        if not is_time and "Number of qps" in self.settings:
            setup["queue_pairs"] = self.settings["Number of qps"]
        words = {
            "rdma": True,
            self.verb: bool(self.verb),
            "both_ways": self.both_ways,
            "two_ports": self.settings.get("Dual-port") == "ON",
            "latency": is_time,
            "gpu": self.on_gpu,
        }
        return Measurement(
            name="_".join(word for word, applies in words.items() if applies),
            value=median_low(self.values[size]) * scale,
            unit=unit,
            device=self.settings.get("Device", ""),
            setup=setup,
        ), size

    def piece(self, text: Text) -> Piece:
        span = self.first.number, self.last.number
        figures, facts = [], {}
        if self.column and self.values:
            measurement, size = self._measurement(self.column)
            figures, facts = [measurement], {"bytes": str(size)}
        elif self.error is None:
            why = "perftest ends before its first result"
            return Piece(Input(name=text.name, format=None, lines=span, incomplete=why), Snapshot())
        run = ProbeRun(
            probe="ib",
            tool=TOOL,
            source=text.cite(self.first),
            measurements=tuple(figures),
            errors=() if self.error is None else (self.error,),
            facts=facts,
        )
        return Piece(Input(name=text.name, format=TOOL, lines=span), Snapshot(probes=(run,)))


def _failure(words: str, source: str) -> ProbeError:
    error = failure(TOOL, words, source)
    if words.startswith(_UNREGISTERED):
        return replace(error, summary="perftest could not register its memory", advice=_TO_REGISTER)
    return error


def read(text: Text) -> Iterator[Piece]:
    runs: list[Run] = []
    verb, on_gpu, is_open = "", False, False
    for line in text.lines:
        words = line.text.strip()
        title, is_heading = _TITLE.fullmatch(words), words.startswith("#bytes")
        if title or (is_heading and (not runs or runs[-1].headings)):
            verb = title[1].lower() if title else verb
            runs.append(Run(line, line, verb, "Bidirectional" in words, on_gpu))
            verb, on_gpu, is_open = "", False, True
        if command := _COMMAND.search(words):
            verb, on_gpu, is_open = command[1], "--use_cuda" in words, False
        elif _ON_GPU.search(words):
            if is_open and not runs[-1].headings:
                runs[-1].on_gpu = True
            elif "dealloc" not in words:
                on_gpu = True
        elif is_heading:
            runs[-1].headings, is_open = _HEADING.findall(words), True
        elif words.startswith(_AT_START) or (is_open and _ERROR.match(words)):
            if not is_open:
                runs.append(Run(line, line))
            runs[-1].error = runs[-1].error or _failure(words, text.cite(line))
            is_open = True
        elif is_open and runs[-1].values and words.startswith("-----"):
            is_open = False
        elif is_open:
            runs[-1].settings.update(_SETTING.findall(words))
            runs[-1].take_row(line)
    return (run.piece(text) for run in runs)
