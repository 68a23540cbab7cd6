"""nvbandwidth's text output."""

import re
from collections.abc import Iterator, Sequence

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.gpu_matrix import matrix_after
from nodevet.evidence.probes.nvbandwidth_cases import BAD_PATTERN, Cases

_RUNNING = re.compile(r"Running (?:benchmark )?([a-z]+_[a-z0-9_]{1,80})\.")
_TITLE = re.compile(r"(?:memcpy|memory latency|Device to Device Latency) .*\((?:GB/s|ns)\)", re.I)
_SUM = re.compile(r"SUM ([a-z0-9_]{1,80}) \d")
_PART = re.compile(r" (Read[12]|Write[12]|Total) bandwidth")
_ERROR = re.compile(
    rf"ERROR: |Error: |ASSERT in expression|\[(?:CUDA|NVML|cuda)\w+\] |{BAD_PATTERN}"
)
# For a table that was pasted without the name of its case.
_BY_TITLE = {
    "memcpy CE CPU(row) -> GPU(column)": "host_to_device_memcpy_ce",
    "memcpy CE CPU(row) <- GPU(column)": "device_to_host_memcpy_ce",
    "memcpy CE GPU(row) -> GPU(column)": "device_to_device_memcpy_read_ce",
    "memcpy CE GPU(row) <- GPU(column)": "device_to_device_memcpy_write_ce",
}


def _case(title: str, running: str, after: Sequence[Line], rows: int) -> str | None:
    sums = (_SUM.match(line.text.strip()) for line in after if line.text.strip())
    if total := next(sums, None):
        return total[1]
    if running:
        return f"{running}_{part[1].lower()}" if (part := _PART.search(title)) else running
    case = _BY_TITLE.get(title.partition(" bandwidth")[0])
    return case if case and ("device_to_device" in case) == (rows > 1) else None


def read(text: Text) -> Iterator[Piece]:
    runs: list[Cases] = []
    running, awaited, is_open = "", False, False
    for position, line in enumerate(text.lines):
        words = line.text.strip()
        begun = _RUNNING.fullmatch(words)
        if words.startswith("nvbandwidth Version"):
            runs.append(Cases(line, line))
            running, awaited, is_open = "", False, True
        elif begun:
            if not runs or begun[1] in runs[-1].tables:
                runs.append(Cases(line, line))
            running, awaited, is_open = begun[1], True, True
        elif _TITLE.fullmatch(words):
            matrix = matrix_after(text.lines, position)
            after = text.lines[matrix.end : matrix.end + 3]
            if (case := _case(words, running, after, matrix.rows)) is None:
                continue
            if not runs or case in runs[-1].tables:
                runs.append(Cases(line, line))
            runs[-1].add_table(case, words, matrix.cells)
            runs[-1].last = text.lines[matrix.end - 1]
            if matrix.rows < (len(matrix.columns) if "device_to_device" in case else 1):
                runs[-1].incomplete = f"the table of {case} lacks rows"
            running, awaited, is_open = running if _PART.search(words) else "", False, False
        elif not is_open:  # Errors further on are another program's.
            continue
        elif words.startswith("Device ") and not running:
            runs[-1].add_device(words)
        elif words.startswith(("Waived", "Waiving", "NOTE: The reported")):
            awaited, is_open = False, not runs[-1].tables
        elif _ERROR.match(words):
            runs[-1].add_error(words, text.cite(line))
            runs[-1].last, awaited = line, False
    if awaited:
        runs[-1].incomplete = f"it ends during {running}"
    return (run.piece(text) for run in runs)
