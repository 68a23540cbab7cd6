"""The path between each GPU and every other GPU and NIC, as a table."""

from nodevet.model.findings import Report, Severity
from nodevet.model.pci import Role
from nodevet.report import topo_words as words
from nodevet.report.page import Page, name_range
from nodevet.report.topo_outline import cpu_list
from nodevet.report.topo_tree import write_heading
from nodevet.topology.graph import Graph, Part

_GPUS_ACROSS = 8
_LEGEND = {
    "NV#": "# NVLinks",
    "PIX": "at most one PCIe switch",
    "PXB": "several PCIe switches, and no host bridge",
    "PHB": "one host bridge",
    "NODE": "between the host bridges of one NUMA node",
    "SYS": "between NUMA nodes",
    "?": "the evidence does not tell",
}


def path_name(graph: Graph, a: Part, b: Part) -> str | None:
    """As nvidia-smi would print it: NVLinks where there are any, else the PCIe path."""
    if a.index is not None and b.index is not None:
        pair = min(a.index, b.index), max(a.index, b.index)
        if count := (graph.nvlinks or {}).get(pair):
            return f"NV{count}"
    path = graph.path(a, b)
    return path.value if path else None


def write_matrix(page: Page, graph: Graph, report: Report) -> None:
    write_heading(page, graph, report)
    used = set()
    for start in range(0, len(graph.gpus), _GPUS_ACROSS):
        across = graph.gpus[start : start + _GPUS_ACROSS]
        rows = [["", *map(_short, across)]]
        for part in (*graph.gpus, *graph.nics):
            cells = ["X" if gpu == part else path_name(graph, gpu, part) or "?" for gpu in across]
            used |= {"NV#" if cell.startswith("NV") else cell for cell in cells}
            rows.append([_short(part), *cells])
        _write_table(page, rows)
    if graph.gpus:
        _write_table(page, _affinity(graph))
    else:
        page.line("There is no GPU to give paths from.")
    for name, meaning in _LEGEND.items():
        if name in used:
            page.line(meaning, f"  {name:<5} ")
    if graph.nvlinks is None and len(graph.gpus) > 1:
        page.line("The evidence does not tell of NVLinks, so these are the paths over PCIe.", "  ")
    page.gap()
    for finding in (each for each in report.findings if each.severity is not Severity.INFO):
        severity = finding.severity.value
        lead = f"{severity.upper()}[{finding.rule}]: "
        page.line(f"{finding.subject.device}: {finding.summary}", lead, "  ", severity)


def _short(part: Part) -> str:
    return part.label.replace(" ", "") if part.index is not None else part.label


def _affinity(graph: Graph) -> list[list[str]]:
    cpus = {n.number: cpu_list(n.cpus) for n in graph.numa_nodes if isinstance(n.cpus, tuple)}
    rows = [["", "NUMA", "CPUs", "Nearest NIC", "Path", "Narrowest hop"]]
    for gpu in graph.gpus:
        nics, path = graph.nearest_nics(gpu), graph.nic_path(gpu)
        rows.append(
            [
                _short(gpu),
                "" if gpu.numa is None else str(gpu.numa),
                "" if gpu.numa is None else cpus.get(gpu.numa, ""),
                name_range((nic.label.removeprefix("NIC ") for nic in nics), _names_that_fit(nics)),
                path.value if path else "",
                _narrowest(graph, gpu, nics),
            ]
        )
    told = [n for n in range(len(rows[0])) if any(row[n] for row in rows[1:])]
    return [[row[n] or ("?" if n else "") for n in told] for row in rows] if len(told) > 1 else []


def _names_that_fit(nics: list[Part]) -> int:
    return 2 if all(len(nic.label) < 9 for nic in nics) else 1


def _narrowest(graph: Graph, gpu: Part, nics: list[Part]) -> str:
    """On the way to the best of the nearest NICs."""
    links = (link for nic in nics if (link := graph.narrowest(gpu, nic)))
    if (link := max(links, key=lambda link: link.gbs, default=None)) is None:
        return ""
    if link.gbs == link.possible_gbs:
        return words.bandwidth(link)
    part = graph.part_at(link.address)
    named = part and (part.role is Role.GPU or not part.label.endswith(link.address))
    return f"{words.bandwidth(link)} at {part.label if part and named else link.address}"


def _write_table(page: Page, rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        page.unwrapped("  ".join(cells).rstrip())
    page.gap()
