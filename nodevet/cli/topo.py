"""nodevet topo"""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.exits import Format, exit_code
from nodevet.cli.live_options import (
    DEFAULT_TIMEOUT_S,
    ConfigOption,
    ProfileOption,
    RootOption,
    TimeoutOption,
)
from nodevet.cli.sources import DemoOption, EvidenceArgument, Source, settings_for
from nodevet.model.errors import InputError
from nodevet.model.findings import Report, Verdict

if TYPE_CHECKING:
    from nodevet.model.history import History
    from nodevet.rules.settings import Settings
    from nodevet.topology.graph import Graph

_WIDTH_IN_A_TICKET = 80
_WHAT_TO_GIVE = "give nvidia-smi topo -m, lspci -vvv or -tv, hwloc or NCCL XML, or a capture"


def topo(
    context: typer.Context,
    evidence: EvidenceArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the graph as JSON.")] = False,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Print the path from each GPU to each GPU and NIC.")
    ] = False,
    svg: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a diagram; - is standard output.")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    config: ConfigOption = None,
    profile: ProfileOption = None,
    root: RootOption = None,
    demo: DemoOption = False,
) -> None:
    """Draw how this node is wired, with its faults marked in place.

    With EVIDENCE, draw that instead: nvidia-smi topo -m, lspci -vvv or -tv, hwloc or NCCL XML,
    a capture, or a copy of /sys and /proc.

    Exits 0 if it drew the node, faulty or not, 2 on wrong usage, and 3 if it found no wiring.
    """
    from nodevet.topology.graph import Graph

    on_stdout = {"--json": as_json, "--matrix": matrix, "--svg -": svg == "-"}
    if len(given := [name for name, wanted in on_stdout.items() if wanted]) > 1:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if svg not in (None, "-"):
        _refuse_to_overwrite(str(svg))
    source = Source(evidence or (), root, demo, timeout, context.obj.started)
    settings = source.settings(config, profile)
    nodes = source.with_history(config=config)
    histories = {Graph(snapshot): history for snapshot, history in nodes}
    everything = list(histories)
    graphs = [graph for graph in everything if graph.parts or graph.numa_nodes]
    if not graphs:
        if as_json and everything:
            first = everything[0]
            _show_json(first, _judged(first, histories[first], settings, config))
        console.tell(_why_nothing(everything) if evidence else "could read no device or NUMA node")
        raise typer.Exit(exit_code(Verdict.UNKNOWN, Format.TEXT))
    if len(graphs) > 1 and (as_json or svg is not None):
        from nodevet.report.page import name_range

        hosts = name_range(graph.snapshot.hostname or "unnamed" for graph in graphs)
        raise InputError(
            f"{'--json' if as_json else '--svg'} shows one node, and the evidence has {hosts}",
            help="give one host's files at a time",
        )
    judged = [(graph, _judged(graph, histories[graph], settings, config)) for graph in graphs]
    if svg is not None:
        _write_svg(svg, *judged[0])
    if as_json:
        _show_json(*judged[0])
    elif matrix or svg is None:
        _show_text(judged, matrix)


def _judged(
    graph: "Graph", history: "History | None", settings: "Settings", config: str | None
) -> Report:
    from nodevet.checks.all_rules import heeded_rules
    from nodevet.checks.remembering import judge_with_history

    own = settings_for(graph.snapshot, settings, given=config is not None)
    return judge_with_history(graph.snapshot, own, heeded_rules(own), history)


def _why_nothing(graphs: "list[Graph]") -> str:
    from nodevet.report.page import name_range

    inputs = (each for graph in graphs for each in graph.snapshot.inputs)
    read = dict.fromkeys(f"{each.name} ({each.format or 'not recognised'})" for each in inputs)
    return f"no wiring in {name_range(read, 4) or 'the evidence'}; {_WHAT_TO_GIVE}"


def _show_json(graph: "Graph", report: Report) -> None:
    from nodevet.report.as_json import dump
    from nodevet.report.topo_json import topology_document

    console.show(dump(topology_document(graph, report)))


def _show_text(judged: "list[tuple[Graph, Report]]", matrix: bool) -> None:
    from nodevet.report import topo_matrix, topo_tree
    from nodevet.report.page import Page

    page = console.new_page() if sys.stdout and sys.stdout.isatty() else Page(_WIDTH_IN_A_TICKET)
    unicode = "utf" in (getattr(sys.stdout, "encoding", None) or "").lower()
    for graph, report in judged:
        page.gap()
        if matrix:
            topo_matrix.write_matrix(page, graph, report)
        else:
            strokes = topo_tree.UNICODE if unicode else topo_tree.ASCII
            topo_tree.write_tree(page, graph, report, strokes)
    console.show(page)


def _refuse_to_overwrite(path: str) -> None:
    """`topo --svg matrix.txt` is an easy slip, and would destroy the evidence."""
    if path.lower().endswith(".svg") or not os.path.isfile(path) or not os.path.getsize(path):
        return
    raise InputError(
        f"--svg: {path} exists, and is not named as an SVG file",
        help="name the diagram to write, as in: nodevet topo EVIDENCE --svg node.svg",
    )


def _write_svg(path: str, graph: "Graph", report: Report) -> None:
    from nodevet.report.topo_svg import as_svg

    diagram = as_svg(graph, report)
    if path == "-":
        console.show(diagram.rstrip())
        return
    try:
        with open(path, "w", encoding="ascii") as file:
            file.write(diagram)
    except OSError as error:
        raise InputError(f"--svg: cannot write {path}: {error.strerror}") from error
    console.tell(f"wrote {path}" + (" (simulated)" if report.simulated else ""))
