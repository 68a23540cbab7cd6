"""The node as it is wired, a column for each socket, and the path between two devices."""

from collections.abc import Iterator
from typing import NamedTuple

from nodevet.model.findings import Finding, Severity
from nodevet.model.pci import Role
from nodevet.model.reading import UNTOLD
from nodevet.report import topo_words as words
from nodevet.report.topo_outline import Branch, Kind, outline
from nodevet.topology.graph import Part, PathClass
from nodevet.tui.figures import traffic
from nodevet.tui.ink import Command, Line, fit, heading, joined, say, side_by_side, width_of
from nodevet.tui.shown import Shown, severity_mark
from nodevet.tui.views.base import Sheet, View
from nodevet.tui.views.gpu_table import nvlinks_up
from nodevet.tui.views.port_table import port_state

_NARROWEST, _WIDE = 40, 76
_PATHS = {
    PathClass.PIX: "one PCIe switch",
    PathClass.PXB: "several PCIe switches",
    PathClass.PHB: "through a host bridge",
    PathClass.NODE: "between host bridges",
    PathClass.SYS: "between NUMA nodes",
}


class _Row(NamedTuple):
    branch: Branch
    lead: str
    findings: list[Finding]  # Its own, and those of the root port that it stands for.


def _rows(branch: Branch, lead: str = "", under: str = "") -> Iterator[_Row]:
    findings = list(branch.findings)
    only = branch.children[0] if len(branch.children) == 1 else None
    if only and branch.kind is Kind.ROOT_PORT:
        branch, findings = only, findings + only.findings
    elif only and branch.kind is Kind.SOCKET:
        title, findings = f"{branch.title}, {only.title}", findings + only.findings
        branch = Branch(Kind.SOCKET, title, only.detail, children=only.children)
    serious = (each for each in findings if each.severity is not Severity.INFO)
    yield _Row(branch, lead, sorted(serious, key=lambda each: -each.severity.rank))
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _rows(child, under + ("└─" if last else "├─"), under + ("  " if last else "│ "))


class Topology(View):
    title = "Topology"
    hints = (("choose", "pick two"), ("back", "clear"))

    def __init__(self) -> None:
        super().__init__()
        self._picked: list[str] = []
        self._labels: list[str] = []
        self._column_starts: list[int] = []
        self._opened = False

    def choose(self, shown: Shown) -> Command | None:
        if self._labels:
            label = self._labels[self.cursor]
            again = len(self._picked) == 2 or label in self._picked
            self._picked = [label] if again else [*self._picked, label]
        return None

    def obey(self, command: Command, shown: Shown) -> Command | None:
        if command.name == "back":
            self._picked = []
        elif command.name == "point":
            self.cursor = min(command.value, len(self._labels) - 1)
            self.choose(shown)
        elif command.name == "side" and self._labels:
            starts = self._column_starts
            here = max(n for n, start in enumerate(starts) if start <= self.cursor)
            there = starts[(here + command.value) % len(starts)]
            return super().obey(Command("move", there - starts[here]), shown)
        else:
            return super().obey(command, shown)
        return None

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        root = outline(shown.graph, shown.report.findings)
        trees = [list(_rows(top)) for top in root.children]
        devices = [row for tree in trees for row in tree if row.branch.part]
        self._labels = [row.branch.part.label for row in devices if row.branch.part]
        if not self._opened and devices:
            self._opened = True
            ranks = [row.findings[0].severity.rank if row.findings else 0 for row in devices]
            self.cursor = ranks.index(max(ranks))
        self.offer(len(devices))
        if not devices:
            return Sheet([say(" Nothing here tells how the node is wired.", "dim")])
        ends = self._ends(shown)
        crossed = _crossed(root, ends)
        filled = sum(any(row.branch.part for row in tree) for tree in trees)
        abreast = max(min(width // _NARROWEST, filled), 1)
        size = width // abreast
        body: list[Line] = []
        cursor_line, number, self._column_starts = 0, 0, []
        for start in range(0, len(trees), abreast):
            blocks = []
            for tree in trees[start : start + abreast]:
                self._column_starts.append(number)
                block: list[Line] = []
                for row, line in zip(tree, self._tree(shown, tree, crossed, size), strict=True):
                    if row.branch.part:
                        cursor_line = (
                            len(body) + len(block) if number == self.cursor else cursor_line
                        )
                        block.append(self.choice(number, line, size - 1))
                        number += 1
                    else:
                        block.append(fit(say(" ") + line, size - 1))
                blocks.append(block)
            body += side_by_side(blocks, size)
        path = _path(shown, ends, devices[self.cursor])
        if len(body) + 16 > height:
            return Sheet(body + _notes(shown, width, gap=False), (), path, cursor_line)
        body += [[], heading("Path" if ends else "Selected", width), *path, *[[]] * (2 - len(path))]
        return Sheet(body + _notes(shown, width, gap=True), cursor_line=cursor_line)

    def _ends(self, shown: Shown) -> list[Part]:
        """Once one device is picked, the cursor stands in for the other."""
        labels = dict.fromkeys([*self._picked, self._labels[self.cursor]] if self._picked else [])
        return [part for label in list(labels)[:2] if (part := shown.graph.part(label))]

    def _tree(self, shown: Shown, tree: list[_Row], crossed: set[str], width: int) -> list[Line]:
        wide = width >= _WIDE
        names = [self._name(row, crossed, wide) for row in tree]
        linked = (n for n, row in zip(names, tree, strict=True) if row.branch.kind in _ON_THE_BUS)
        column = max(map(width_of, linked), default=0)
        return [
            fit(name, column + 1) + _links(shown, row, wide)
            if row.branch.kind in _ON_THE_BUS
            else name + say(row.branch.detail and f": {row.branch.detail}", "dim")
            for name, row in zip(names, tree, strict=True)
        ]

    def _name(self, row: _Row, crossed: set[str], wide: bool) -> Line:
        branch, lead = row.branch, row.lead
        label = branch.part.label if branch.part else ""
        on_path = (label or branch.address) in crossed
        if lead and _pcie_fault(row):
            line = say(lead[:-1], "dim") + say("╳", "fail")  # noqa: RUF001
        elif lead and on_path:
            line = say(lead[:-1], "dim") + say("●", "heading")
        else:
            line = say(lead, "dim")
        style = "dim" if branch.kind in (Kind.SWITCH, Kind.ROOT_PORT) else "bold"
        style = "heading" if on_path or not lead else style
        style = row.findings[0].severity.value if row.findings else style
        line += say(f"[{branch.title}]" if label in self._picked else branch.title, style)
        if row.findings:
            severity = row.findings[0].severity.value
            line += say(" ") + say(severity.upper(), f"{severity} badge")
        if wide and branch.address:
            line = fit(line, max(width_of(line), 18)) + say(f" {branch.address}", "dim")
        return line


_ON_THE_BUS = (Kind.SWITCH, Kind.ROOT_PORT, Kind.PART)


def _pcie_fault(row: _Row) -> bool:
    members = (each for lead in row.findings for each in (lead, *lead.related))
    return any(each.rule.startswith(("pcie.", "gpu.lost", "gpu.missing")) for each in members)


def _links(shown: Shown, row: _Row, wide: bool) -> Line:
    """The PCIe link above it, then the NVLinks or the cable that leave it."""
    link, part = row.branch.link, row.branch.part
    style = "fail" if _pcie_fault(row) else "dim"
    lanes = "" if link is None else words.lanes(link) if wide else f"x{link.width}"
    line = fit(say(lanes, style), 10 if wide else 4)
    unit = " GB/s" if wide else "G/s"
    for gpu in (each for each in shown.gpus if part and each.label == part.label):
        if gpu.gpu.trouble is not None:
            return line + say(words.state_of(shown.graph, part) if part else "", "unknown")
        if isinstance(gpu.gpu.nvlinks, tuple) and gpu.gpu.nvlinks:
            line += _wire("═", shown.has_finding(gpu, "nvlink."), "NVLink " * wide)
            line += fit(nvlinks_up(shown, gpu), 6 + 2 * wide)
            return line + _flow(shown.nvlink_rate(gpu), unit)
    for port in (each for each in shown.ports if part and each.nic.name == part.label):
        if port.port.state == UNTOLD and port.nic.trouble is None:
            continue
        state = port_state(shown, port)
        state = state if wide else [s._replace(text=s.text.replace(" Gb/s", "Gb")) for s in state]
        line += _wire("─", shown.has_finding(port, "ib."), "port " * wide)
        line += fit(state, 6 + 4 * wide) + _flow(shown.rate("ib.sent_bytes", port.key), unit)
    return line


def _wire(stroke: str, faulty: bool, name: str) -> Line:
    wire = say(f"{stroke}╳ ", "fail") if faulty else say(f"{stroke * 2} ", "accent")  # noqa: RUF001
    return wire + say(name, "dim")


def _flow(rate: float | None, unit: str) -> Line:
    return [] if rate is None else fit(traffic(rate, unit), 4 + len(unit), right=True)


def _crossed(root: Branch, ends: list[Part]) -> set[str]:
    """The two ends, and the switches and ports above only one of them or nearest above both."""
    if len(ends) < 2:
        return set()
    one, other = (
        [branch for branch in root.walk() if any(each.part == end for each in branch.walk())]
        for end in ends
    )
    shared = [branch for branch in one if branch in other]
    path = [*(branch for branch in one + other if branch not in shared), *shared[-1:]]
    return {end.label for end in ends} | {branch.address for branch in path if branch.address}


def _notes(shown: Shown, width: int, gap: bool) -> list[Line]:
    lines: list[Line] = []
    graph = shown.graph
    for title, said in (("NVLink", words.nvlink_lines(graph)), ("C2C", words.c2c_lines(graph))):
        if said and gap:
            lines += [[], heading(title, width), *(say(f" {each}") for each in said)]
        else:
            lines += [say(f" {title} ", "heading") + say(each) for each in said]
    if gap and shown.problems:
        lines += [[], heading("Findings", width), *map(_finding, shown.problems[:8])]
    return lines


def _finding(finding: Finding) -> Line:
    name = say(f" {finding.subject.device}: ", "bold")
    return say(" ") + severity_mark(finding.severity) + name + say(finding.summary)


def _path(shown: Shown, ends: list[Part], here: _Row) -> list[Line]:
    graph = shown.graph
    if len(ends) < 2:
        branch = here.branch
        link = branch.link and f"{words.lanes(branch.link)}, {words.bandwidth(branch.link)}"
        facts = joined([say(branch.title, "bold"), say(branch.address or ""), say(link or "")])
        about = _finding(here.findings[0]) if here.findings else say(" ") + facts
        return [about, say(" Now move to a second device.", "info")] if ends else [about]
    a, b = ends
    kind, hop = graph.path(a, b), graph.narrowest(a, b)
    route = f"{kind.value}, {_PATHS[kind]}" if kind else "the PCIe path is not known"
    if a.role is b.role is Role.GPU and a.index is not None and b.index is not None:
        pair = min(a.index, b.index), max(a.index, b.index)
        if count := (graph.nvlinks or {}).get(pair):
            route = f"{words.counted(count, 'NVLink')}; over PCIe {route}"
    narrowest = say("not known", "unknown")
    if hop:
        part = graph.part_at(hop.address)
        where = f"above {part.label}" if part else f"above switch {hop.address}"
        said = f"{words.lanes(hop)}, {words.bandwidth(hop)}, {where}"
        narrowest = say(said, "warn" if hop.gbs < hop.possible_gbs else "")
    return [
        say(f" {a.label} → {b.label}: ", "heading") + say(route),
        say(" narrowest PCIe hop: ", "dim") + narrowest,
    ]
