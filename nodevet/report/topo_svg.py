"""A node's wiring as a diagram: PCIe above the GPUs, NVLink below them, and then the findings."""

import textwrap
from functools import cached_property

from nodevet.model.findings import Finding, Report, Severity
from nodevet.model.pci import Role
from nodevet.report import topo_words as words
from nodevet.report.topo_canvas import (
    ALARM,
    FAINT,
    NVLINK,
    WIRE,
    Box,
    Canvas,
    Paint,
    letters_in,
    width_of,
)
from nodevet.report.topo_layout import Placed, halves, is_gpu, lay_out, upside_down
from nodevet.report.topo_mesh import draw_mesh
from nodevet.report.topo_outline import Branch, Kind, outline
from nodevet.topology.graph import Graph, Link, Part

_MARGIN = 24
_TOP = 76
_FABRIC_GAP = 44
_NARROWEST = 760
_MOST_LISTED = 12
_FAULTY = {Severity.FAIL: Paint("#fde8e6", ALARM), Severity.WARN: Paint("#fff3d6", "#a35f00")}
_WARNING = _FAULTY[Severity.WARN].edge
_PLAIN = Paint("#f3f5f7", "#aab4bf")
_PAINTS = {
    Kind.SOCKET: Paint("#d5dde6", "#8793a0"),
    Kind.NUMA: Paint("#e7ecf1", "#8793a0"),
    Kind.ROOT_PORT: Paint("#ffffff", "#aab4bf"),
    Role.GPU: Paint("#e8f4dc", "#5a9427"),
    Role.NVSWITCH: Paint("#ffffff", "#5a9427"),
    Role.NIC: Paint("#e1eefb", "#3f7fbf"),
    Role.NVME: Paint("#efe9f8", "#8468b5"),
}


def as_svg(graph: Graph, report: Report) -> str:
    return _Diagram(graph, report).draw()


class _Diagram:
    def __init__(self, graph: Graph, report: Report) -> None:
        self._graph, self._report, self._canvas = graph, report, Canvas()
        self._faults = [each for each in report.findings if each.severity in _FAULTY]
        self._root = outline(graph, self._faults)
        self._fabric_links = words.fabric_links(graph)
        self._nvswitches = [b for b in self._root.walk() if b.part in graph.nvswitches]
        self._placed, self._bar = self._arrange()
        self._gpus = {
            p.branch.part: p.box for p in self._placed if p.branch.part and is_gpu(p.branch)
        }
        self._right = max([_NARROWEST - _MARGIN, *(each.box.right for each in self._placed)])
        self._room = self._right - _MARGIN

    def _arrange(self) -> tuple[list[Placed], Box | None]:
        """A wide node has half its GPUs above the NVSwitch fabric's bar, and half below."""
        tops, switched = self._root.children, bool(self._fabric_links or self._nvswitches)
        if not switched or (self._graph.nvlinks and not self._fabric_links):
            return lay_out(tops, _MARGIN, _TOP), None
        upper, lower = (lay_out(half, _MARGIN, _TOP) for half in halves(tops))
        gpus = [each.box for each in (*upper, *lower) if is_gpu(each.branch)]
        left = min((box.x for box in gpus), default=_MARGIN)
        width = max([_NARROWEST / 2, *(box.right - left for box in gpus)])
        rows = -(-len(self._nvswitches) // _chips_across(width))
        top = max((each.box.bottom for each in upper), default=_TOP)
        bar = Box(left, top + _FABRIC_GAP, width, 28 + 56 * rows)
        return [*upper, *upside_down(lower, bar.bottom + _FABRIC_GAP)], bar

    def draw(self) -> str:
        title = f"{words.heading(self._report)}: {self._report.verdict.value.upper()}"
        self._canvas.text((_MARGIN, 36), title, 20, self._room, bold=True)
        census = words.census(self._graph, self._report)
        self._canvas.text((_MARGIN, 57), census, 13, self._room, FAINT)
        for each in self._placed:
            self._wire(each)
            self._body(each.branch, each.box)
        y = max((each.box.bottom for each in self._placed), default=_TOP)
        if self._bar:
            self._fabric(self._bar)
            y = max(y, self._bar.bottom)
        else:
            y = draw_mesh(self._canvas, self._graph, self._gpus, y)
        y = self._notes(self._list_faults(y + 16))
        return self._canvas.document(title, self._right + _MARGIN, y + _MARGIN)

    def _wire(self, placed: Placed) -> None:
        branch, box, bar = placed
        if bar is None:
            return
        if branch.part and not is_gpu(branch):
            y = box.y + 12
            self._canvas.wire((box.x - 8, bar), (box.x - 8, y), (box.x, y))
            return
        x, link, short = box.x + 10, branch.link, _is_short(branch.link)
        ends = (x, bar), (x, box.y + box.height / 2)
        self._canvas.wire(*ends, colour=_link_colour(link, WIRE), weight=2, dash=short)
        lines = [words.lanes(link), words.bandwidth(link)] if link else []
        if c2c := words.c2c_of(self._graph, branch.part) if branch.part else "":
            lines = f"C2C {c2c}".split(", ")
        elif not short and width_of(", ".join(lines), 9.5) < box.width - 16:
            lines = [", ".join(lines)]
        first = box.y - 3 - 11 * len(lines) if bar < box.y else box.bottom + 14
        for row, line in enumerate(lines):
            at = (x + 6, first + 11 * row)
            self._canvas.text(at, line, 9.5, box.width - 10, _link_colour(link, FAINT), short)

    def _body(self, branch: Branch, box: Box) -> None:
        worst = max((f.severity for f in branch.findings), key=lambda s: s.rank, default=None)
        paint = _PAINTS.get(branch.part.role if branch.part else branch.kind, _PLAIN)
        self._canvas.box(box, _FAULTY[worst] if worst else paint, 2.5 if worst else 1)
        state = words.state_of(self._graph, branch.part) if branch.part else ""
        if branch.part and is_gpu(branch):
            self._lines(
                box, branch.title, 14, [branch.address or "", state or self._gpu_note(branch.part)]
            )
        elif branch.part:
            self._chip(branch, box, state)
        else:
            details = [branch.address or branch.detail]
            if len(branch.title) > letters_in(box.width, 12.5) and not any(details):
                title, _, details[0] = branch.title.rpartition(" ")
                self._lines(box, title, 11, details)
            else:
                self._lines(box, branch.title, 11 if branch.kind is not Kind.NUMA else 12, details)
        if worst:
            numbers = [self._faults.index(finding) + 1 for finding in branch.findings]
            more = "+" if len(numbers) > 2 else ""
            label = f"{worst.value.upper()} {','.join(map(str, numbers[:2]))}{more}"
            self._badge(box.right + 4 - _badge_width(label), box.y - 9, label, worst)

    def _gpu_note(self, gpu: Part) -> str:
        reach = self._graph.reaches.get(gpu)
        if reach and reach.down and (reach.up or self._graph.nvlinks):
            return f"{words.counted(reach.down, 'NVLink')} down"
        if reach and reach.cpu:
            return f"{words.counted(reach.cpu, 'NVLink')} to CPU"
        return words.model_of(self._graph, gpu) if len(self._models) > 1 else ""

    @cached_property
    def _models(self) -> set[str]:
        return {words.model_of(self._graph, gpu) for gpu in self._graph.gpus}

    def _lines(self, box: Box, title: str, size: float, details: list[str]) -> None:
        details = [line for line in details if line]
        y = box.y + (box.height - 13 * len(details)) / 2 + size * 0.36
        self._canvas.text((box.middle, y), title, size, box.width - 4, bold=True, centred=True)
        for row, line in enumerate(details, 1):
            small = max(min(10, (box.width - 6) / width_of(line, 1)), 8)
            at = (box.middle, y + 13 * row)
            self._canvas.text(at, line, round(small - 0.05, 1), box.width, FAINT, centred=True)

    def _chip(self, branch: Branch, box: Box, state: str) -> None:
        x, y, room = box.x + 6, box.y + 15, box.width - 8
        self._canvas.text((x, y), branch.title, 10.5, room, bold=True)
        taken = width_of(branch.title, 11) + 4
        if width_of(state, 9) <= room - taken:
            self._canvas.text((x + taken, y), state, 9, room - taken + 1, FAINT)
        self._canvas.text((x, y + 12), branch.address or "", 9.5, room, FAINT)
        if link := branch.link:
            short = _is_short(link)
            text = f"{f'x{link.width}' if short else words.lanes(link)}, {words.bandwidth(link)}"
            self._canvas.text((x, y + 24), text, 9, room + 12, _link_colour(link, FAINT), short)

    def _badge(self, x: float, y: float, label: str, severity: Severity) -> None:
        box, colour = Box(x, y, _badge_width(label), 15), _FAULTY[severity].edge
        self._canvas.box(box, Paint(colour, "#ffffff"), radius=7)
        self._canvas.text((box.middle, y + 11), label, 9.5, box.width, "#ffffff", True, True)

    def _fabric(self, bar: Box) -> None:
        """One bar for all the NVSwitches, since every GPU is wired to each of its board's."""
        links, across = self._fabric_links, _chips_across(bar.width)
        self._canvas.box(bar, _PAINTS[Role.GPU])
        title = "NVSwitch fabric"
        self._canvas.text((bar.middle, bar.y + 18), title, 12, bar.width, bold=True, centred=True)
        for position, switch in enumerate(self._nvswitches):
            row, column = divmod(position, across)
            in_row = min(across, len(self._nvswitches) - row * across)
            x = bar.middle - in_row * 65 + column * 130 + 5
            self._body(switch, Box(x, bar.y + 30 + 56 * row, 120, 46))
        most = max(links.values(), default=0)
        for gpu, count in links.items():
            box, reach = self._gpus[gpu], self._graph.reaches.get(gpu)
            short, x, top = count < most, box.x + 10, min(box.bottom, bar.bottom)
            colour = ALARM if short else NVLINK
            if count:
                ends = (x, top), (x, top + _FABRIC_GAP)
                self._canvas.wire(*ends, colour=colour, weight=4, dash=short)
            label = f"{count} of {most} links" if short else words.counted(count, "NVLink")
            rate = f"{words.gbs(reach.gbs)} GB/s" if reach and reach.gbs else ""
            for row, line in enumerate((label, rate)):
                at = (x + 8, top + 17 + 12 * row)
                self._canvas.text(at, line, 10, box.width - 10, colour, short)

    def _list_faults(self, y: float) -> float:
        for number, finding in enumerate(self._faults[:_MOST_LISTED], 1):
            self._badge(_MARGIN, y, f"{finding.severity.value.upper()} {number}", finding.severity)
            room = self._room - 72
            for line in textwrap.wrap(_sentence(finding), letters_in(room, 12), max_lines=3):
                self._canvas.text((_MARGIN + 72, y + 12), line, 12, room)
                y += 16
            y += 5
        if (more := len(self._faults) - _MOST_LISTED) > 0:
            text = f"and {more} more, which nodevet check lists"
            self._canvas.text((_MARGIN + 72, y + 12), text, 12, self._room)
            y += 21
        return y

    def _notes(self, y: float) -> float:
        links = [each.branch.link for each in self._placed if each.branch.link]
        notes = {
            "Link bandwidths are one way.": bool(links),
            "A dashed link runs below what it could.": any(map(_is_short, links)),
            "* An idle link is shown at its waking speed.": any(link.idle for link in links),
            "NV# is # NVLinks between the two GPUs.": not self._bar and bool(self._graph.nvlinks),
            "The evidence does not tell which GPUs have NVLinks between them.": len(self._gpus) > 1
            and self._graph.nvlinks is None,
        }
        text = " ".join(note for note, applies in notes.items() if applies)
        for line in textwrap.wrap(text, letters_in(self._room, 10.5)):
            y += 14
            self._canvas.text((_MARGIN, y), line, 10.5, self._room, FAINT)
        return y


def _chips_across(width: float) -> int:
    return min(int((width - 10) // 130), 6)


def _is_short(link: Link | None) -> bool:
    return link is not None and link.gbs < link.possible_gbs


def _link_colour(link: Link | None, usual: str) -> str:
    return _WARNING if _is_short(link) else usual


def _badge_width(label: str) -> float:
    return round(width_of(label, 10.5) + 10)


def _sentence(finding: Finding) -> str:
    subject = finding.subject
    where = f" ({subject.pci})" if subject.pci and subject.pci not in subject.device else ""
    return f"{subject.device}{where}: {finding.summary} [{finding.rule}]"
