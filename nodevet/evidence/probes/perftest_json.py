"""The file that perftest writes with --out_json. Old versions leave out the quotes."""

import re
from collections.abc import Iterator

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.probes.perftest import Run

_MEMBER = re.compile(r'(?<!\w)(\w{1,40})"? ?: ?"?([\w.{-]{1,64})')
_FIGURE = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,9})?")
_VERB = re.compile("Write|Read|Send|Atomic")
_SETTINGS = {"Device": "Device", "Number_of_qps": "Number of qps", "Dual_port": "Dual-port"}
_RATES = {"BW average[Gb/sec]": 1e9 / 8, "BW average[MiB/sec]": 1 << 20}


def _result(members: dict[str, str]) -> tuple[str, int, float] | None:
    """The table's heading, the size and the figure. A later member shows that it is whole."""
    figures = {key: float(value) for key, value in members.items() if _FIGURE.fullmatch(value)}
    size = int(figures.get("MsgSize", 0))
    for key, later in (("t_typical", "t_avg"), ("t_avg", "tps_average")):
        if size and key in figures and later in figures:
            return f"{key}[usec]", size, figures[key]
    # It does not tell its unit, but the size times the millions of messages a second does.
    average, rate = figures.get("BW_average", 0), size * figures.get("MsgRate", 0) * 1e6
    units = (heading for heading, scale in _RATES.items() if rate / 3 < average * scale < rate * 3)
    return next(((heading, size, average) for heading in units), None)


def _piece(text: Text, first: Line, last: Line, members: dict[str, str]) -> Piece:
    title = members.get("test", "")
    verb = _VERB.search(title)
    run = Run(first, last, verb[0].lower() if verb else "", "Bidirectional" in title)
    run.settings = {name: members[key] for key, name in _SETTINGS.items() if key in members}
    if result := _result(members):
        heading, size, value = result
        run.headings, run.values = [heading], {size: [value]}
    return run.piece(text)


def read(text: Text) -> Iterator[Piece]:
    runs: list[tuple[list[Line], dict[str, str]]] = []
    is_open = False
    for line in text.lines:
        for key, value in _MEMBER.findall(line.text):
            if key == "test_info":
                runs.append(([line, line], {}))
                is_open = True
            elif is_open:
                runs[-1][0][1] = line
                runs[-1][1].setdefault(key, value)
        if is_open and "results" in runs[-1][1] and line.text.rstrip().endswith("}"):
            is_open = False
    for (first, last), members in runs:
        if "Number_of_qps" in members:
            yield _piece(text, first, last, members)
