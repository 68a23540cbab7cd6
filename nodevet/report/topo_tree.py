"""A node's wiring as a tree in a terminal, with its findings marked in place."""

from collections.abc import Iterator
from typing import NamedTuple

from nodevet.model.findings import Report
from nodevet.report import topo_words as words
from nodevet.report.page import Page
from nodevet.report.topo_outline import Branch, outline
from nodevet.topology.graph import Graph

IDLE_NOTE = "* idle: the link has slowed to save power, and is shown at its waking speed"
_LINK_COLUMN = 54  # At most, so that a line fits 80 columns.


class Strokes(NamedTuple):
    fork: str
    last: str
    through: str


UNICODE = Strokes("├─ ", "└─ ", "│  ")
ASCII = Strokes("|- ", "`- ", "|  ")


class _Row(NamedTuple):
    branch: Branch
    text: str
    under: str  # What starts the lines below it.


def write_heading(page: Page, graph: Graph, report: Report) -> None:
    verdict = report.verdict.value
    page.line(
        f"{words.heading(report)}: {words.census(graph, report)}",
        f"{verdict.upper()} ",
        "  ",
        verdict,
    )
    page.gap()


def write_tree(page: Page, graph: Graph, report: Report, strokes: Strokes) -> None:
    root = outline(graph, report.findings)
    write_heading(page, graph, report)
    rows = [row for top in root.children for row in _rows(graph, top, "", "", strokes)]
    column = min(max((len(row.text) for row in rows if row.branch.link), default=0), _LINK_COLUMN)
    for branch, text, under in rows:
        if link := branch.link:
            text = f"{text:<{column}}  {words.lanes(link):<9} {words.bandwidth(link)}"
        page.unwrapped(text)
        _write_findings(page, branch, under + (strokes.through if branch.children else "  "))
    if any(row.branch.link and row.branch.link.idle for row in rows):
        page.line(IDLE_NOTE)
    untold = "not in the evidence" if graph.nvlinks is None else "no link is up"
    _write_section(page, "NVLink", words.nvlink_lines(graph) or [untold] * bool(graph.gpus))
    _write_section(page, "C2C to the CPU", words.c2c_lines(graph))
    if root.findings:
        page.gap()
        page.line("", "Elsewhere on the node", style="heading")
        _write_findings(page, root, "  ")
    if report.findings:
        page.gap()
        page.line("nodevet check gives the evidence for each finding, and what to do.")


def _rows(graph: Graph, branch: Branch, lead: str, under: str, strokes: Strokes) -> Iterator[_Row]:
    state = words.state_of(graph, branch.part) if branch.part else ""
    text = " ".join(filter(None, (branch.title, branch.address, state and f"({state})")))
    yield _Row(branch, lead + text + (branch.detail and f": {branch.detail}"), under)
    for child in branch.children:
        last = child is branch.children[-1]
        fork, through = (strokes.last, "   ") if last else (strokes.fork, strokes.through)
        yield from _rows(graph, child, under + fork, under + through, strokes)


def _write_findings(page: Page, branch: Branch, indent: str) -> None:
    for finding in branch.findings:
        severity = finding.severity.value
        lead = f"{indent}{severity.upper()}[{finding.rule}]: "
        page.line(words.mark(finding, branch), lead, f"{indent}  ", severity)


def _write_section(page: Page, title: str, lines: list[str]) -> None:
    if lines:
        page.gap()
        page.line("", title, style="heading")
    for line in lines:
        page.line(line, "  ", "    ")
