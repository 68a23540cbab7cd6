"""The matrix of `nvidia-smi topo -m` and `-mp`.

Pastes lose tabs and alignment, so cells are found by their order, never by their column.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, takewhile

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.wiring.smi_affinity import Affinity, locate
from nodevet.model.gpu import Gpu
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD
from nodevet.model.snapshot import Input, Snapshot
from nodevet.model.wiring import StatedWiring

MOST_COLUMNS = 512
_LONGEST_ROW = 16 * MOST_COLUMNS
_MOST_TITLES = 3
_CELL = re.compile(r"X|PIX|PXB|PHB|NODE|SYS|SOC|NV[0-9]{1,2}|C2C")
# Copying from a terminal drops the tab at which a long row wrapped: NODEPIX, SYS0-55.
_FUSED_CELLS = re.compile(rf"(?<!\S)(?:{_CELL.pattern}){{1,4}}(?:[0-9][0-9,-]*)?(?!\S)")
_GPU = re.compile(r"GPU([0-9]{1,3})")
_DEVICE = re.compile(r"[A-Za-z][\w.-]{0,40}[0-9][\w.-]{0,20}")
# What is left of the header's underline, and the bars of a Markdown table.
_DECORATION = re.compile(r"(?:\x1b|\^\[|\ufffd)?\[[04]?m|[|*`]")
_FUSED = re.compile(r"(?<=[0-9])(?=GPU[0-9]|NIC[0-9]|mlx[45]_|CPU\b)")
_AFFINITY_TITLE = re.compile(r"CPU\s+Affinity|NUMA\s+Affinity|GPU\s+NUMA\s+ID")
_LEGEND = re.compile(r"\s*(?:(?:NIC )?Legend:|(X|[A-Z][A-Z0-9]{2,3}|NV#)\s+=\s.*)\s*")
_NIC_NAME = re.compile(r"\s*(NIC[0-9]{1,3}):\s+(\S{1,64})\s*")
_FILLER = re.compile(r"[\s|:`-]*")
_WITHOUT_NVLINK = re.compile(r"\btopo\s+(?:-mp|--matrix_pci)\b")
_LEGEND_SLACK = 2  # Lines in a row that may be the wrapped ends of the legend's long ones.


@dataclass
class _Row:
    line: Line
    label: str
    cells: list[str]
    rest: list[str]


@dataclass
class _Matrix:
    first: Line
    last: Line
    command: str
    columns: list[str]
    titles: int  # How many affinity columns the header names.
    rows: list[_Row] = field(default_factory=list)
    legend: set[str] = field(default_factory=set)
    nic_names: dict[str, Line] = field(default_factory=dict)


def read(text: Text) -> Iterator[Piece]:
    lines = [line for line in text.lines if not _FILLER.fullmatch(line.text)]
    at = 0
    while at < len(lines):
        row = _row(lines[at]) if "GPU" in lines[at].text else None
        if row is None or not _GPU.fullmatch(row.label):
            at += 1
            continue
        matrix = _heading(lines, at)
        at = _read_legends(matrix, lines, _read_rows(matrix, lines, at))
        # The matrices of `topo -p2p` and `topo -nvme` have the same frame and other cells.
        has_paths = any(len(row.cells) > 1 and "X" in row.cells for row in matrix.rows)
        if has_paths or (matrix.titles and matrix.rows[0].cells[0] == "X"):
            yield _piece(matrix, text, ends_text=matrix.rows[-1].line == lines[-1])


def _words(text: str) -> list[str]:
    return _DECORATION.sub(" ", text).split()


def _parted(run: re.Match[str]) -> str:
    return _CELL.sub(r"\g<0> ", run[0])


def _row(line: Line) -> _Row | None:
    if len(line.text) > _LONGEST_ROW:
        return None
    label, *words = _words(_FUSED_CELLS.sub(_parted, line.text)) or [""]
    cells = list(takewhile(_CELL.fullmatch, words))
    if not 0 < len(cells) <= MOST_COLUMNS or _CELL.fullmatch(label):
        return None
    return _Row(line, label, cells, words[len(cells) :]) if _DEVICE.fullmatch(label) else None


def _heading(lines: Sequence[Line], at: int) -> _Matrix:
    """The header stands above the first row, on several lines if the terminal wrapped it."""
    for start in range(at - 1, max(at - 5, -1), -1):
        joined = " ".join(_words(" ".join(line.text for line in lines[start:at])))
        if not (first := re.search(r"GPU0", joined)):
            continue
        names = _AFFINITY_TITLE.split(_FUSED.sub(" ", joined[first.start() :]))
        columns = list(takewhile(_DEVICE.fullmatch, names[0].split()))[:MOST_COLUMNS]
        if any(map(_CELL.fullmatch, columns)) or len(set(columns)) < len(columns):
            break
        command = " ".join(line.text for line in lines[max(start - 1, 0) : start + 1])
        return _Matrix(lines[start], lines[at], command, columns, len(names) - 1)
    return _Matrix(lines[at], lines[at], lines[at - 1].text if at else "", [], 0)


def _read_rows(matrix: _Matrix, lines: Sequence[Line], at: int) -> int:
    seen = set()
    while at < len(lines) and (row := _row(lines[at])) and row.label not in seen:
        at += 1
        while at < len(lines) and (longer := _unwrapped(row, lines[at], matrix)):
            row, at = longer, at + 1
        seen.add(row.label)
        matrix.rows.append(row)
        matrix.last = lines[at - 1]
    return at


def _unwrapped(row: _Row, line: Line, matrix: _Matrix) -> _Row | None:
    """The row with the next line added, if that line is the rest of it."""
    words = _words(line.text)
    if len(row.cells) >= len(matrix.columns) and len(row.rest) >= matrix.titles:
        return None
    if _row(line) or len(row.rest) > _MOST_TITLES:
        return None
    for gap in (" ", ""):  # A terminal also breaks a line in the middle of a cell.
        longer = _row(Line(row.line.number, row.line.text.rstrip() + gap + line.text.strip()))
        if words and longer and all(re.fullmatch(r"[0-9,-]+|N/A", w) for w in longer.rest):
            return longer
    return None


def _read_legends(matrix: _Matrix, lines: Sequence[Line], at: int) -> int:
    end = at
    while at < len(lines) and at - end <= _LEGEND_SLACK and "GPU0" not in lines[at].text:
        line = lines[at]
        at += 1
        if entry := _LEGEND.fullmatch(line.text):
            matrix.legend.add(entry[1] or "")
        elif _NIC_NAME.fullmatch(line.text):
            matrix.nic_names.setdefault(line.text.split(":")[0].strip(), line)
        else:
            continue
        end, matrix.last = at, line
    return end


def _columns(matrix: _Matrix) -> list[str]:
    """A row's own X says which column is its. The header names those whose rows are lost."""
    own = {row.cells.index("X"): row.label for row in matrix.rows if row.cells.count("X") == 1}
    header = matrix.columns
    if all(header[place : place + 1] == [label] for place, label in own.items()):
        return header
    return [own.get(place, "") for place in range(max(len(row.cells) for row in matrix.rows))]


def _labels(matrix: _Matrix, columns: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name in filter(None, columns):
        gpu, entry = _GPU.fullmatch(name), matrix.nic_names.get(name)
        label = f"GPU {int(gpu[1])}" if gpu else entry.text.split()[-1] if entry else name
        labels[name] = name if label in labels.values() else label
    return labels


def _paths(
    matrix: _Matrix, columns: list[str], labels: dict[str, str]
) -> tuple[tuple[str, str, str], ...]:
    """Each pair once, or both ways where its two cells disagree."""
    paths: dict[tuple[str, str], str] = {}
    for row in matrix.rows:
        if not _is_sound(row, columns, is_last=row is matrix.rows[-1]):
            continue
        for column, cell in zip(columns, row.cells, strict=False):
            path = "SYS" if cell == "SOC" else cell
            if column and cell != "X" and paths.get((labels[column], labels[row.label])) != path:
                paths[labels[row.label], labels[column]] = path
    return tuple((*pair, path) for pair, path in paths.items())


def _is_sound(row: _Row, columns: list[str], *, is_last: bool) -> bool:
    """A row that has lost a cell in the middle would put the others under the wrong device."""
    if row.label not in columns or len(row.cells) > len(columns):
        return False
    own = columns.index(row.label)
    diagonal = [place for place, cell in enumerate(row.cells) if cell == "X"]
    cut = is_last and len(row.rest) <= 1
    whole = len(row.cells) == len(columns)
    return (whole or cut or not row.rest) and diagonal == ([own] if own < len(row.cells) else [])


def _vouched_for(wiring: StatedWiring, gpus: list[str]) -> StatedWiring:
    """A pair whose cell was cut off would pass for unlinked, so then no NVLink is told."""
    told = {frozenset(path[:2]) for path in wiring.paths}
    if all(frozenset(pair) in told for pair in combinations(gpus, 2)):
        return wiring
    paths = tuple(path for path in wiring.paths if not path[2].startswith("NV"))
    return StatedWiring(source=wiring.source, paths=paths, shows_nvlink=False)


def _piece(matrix: _Matrix, text: Text, *, ends_text: bool) -> Piece:
    columns = _columns(matrix)
    labels = _labels(matrix, columns)
    rows = {row.label: row for row in matrix.rows}
    if matrix.rows[-1].cells[-1] == "NV1" and not matrix.rows[-1].rest:
        matrix.rows[-1].cells.pop()  # It may be what a cut left of NV12 or NV18.
    whole = [
        name
        for name, row in rows.items()
        if len(row.cells) == len(columns) and _is_sound(row, columns, is_last=False)
    ]
    affinities = {
        name: Affinity(
            text.cite(row.line), row.rest, may_be_cut=ends_text and row is matrix.rows[-1]
        )
        for name, row in rows.items()
        if name in whole and _GPU.fullmatch(name)
    }
    nearest, nodes = locate(affinities, matrix.titles)
    gpus, nics = [], []
    for name, label in labels.items():
        source = text.cite(rows[name].line if name in rows else matrix.first)
        if gpu := _GPU.fullmatch(name):
            gpus.append(Gpu(source=source, index=int(gpu[1]), numa_node=nearest.get(name, UNTOLD)))
        else:
            entry = matrix.nic_names.get(name)
            cites = {"name": text.cite(entry)} if entry else {}
            nics.append(Nic(source=source, cites=cites, name=label))
    paths = _paths(matrix, columns, labels)
    hidden = bool(_WITHOUT_NVLINK.search(matrix.command)) or (
        "PIX" in matrix.legend and "NV#" not in matrix.legend
    )
    shows_nvlink = not hidden or any(path.startswith("NV") for _, _, path in paths)
    wiring = StatedWiring(source=text.cite(matrix.first), paths=paths, shows_nvlink=shows_nvlink)
    snapshot = Snapshot(
        gpus=tuple(gpus),
        nics=tuple(nics) or UNTOLD,
        numa_nodes=nodes or UNTOLD,
        wiring=_vouched_for(wiring, [gpu.label for gpu in gpus]),
    )
    incomplete = ""
    if len(whole) < len(columns):
        incomplete = f"only {len(whole)} of the matrix's {len(columns)} rows are whole"
    elif any(re.fullmatch("NIC[0-9]+", nic.name) for nic in nics):
        incomplete = "the NIC legend, which gives the adapters' names, is cut off"
    described = Input(
        name=text.name,
        format="nvidia-smi topo -m" if shows_nvlink else "nvidia-smi topo -mp",
        lines=(matrix.first.number, matrix.last.number),
        incomplete=incomplete,
    )
    return Piece(described, snapshot)
