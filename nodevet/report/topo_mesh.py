"""Draws direct NVLinks below a row of GPUs."""

from typing import NamedTuple

from nodevet.report.topo_canvas import ALARM, NVLINK, Box, Canvas, Paint, width_of
from nodevet.topology.graph import Graph, Part

_LANE = 19
_SHORT_RUN = 260


class _Run(NamedTuple):
    left: Box
    right: Box
    label: str
    links: int
    broken: bool


def draw_mesh(canvas: Canvas, graph: Graph, gpus: dict[Part, Box], top: float) -> float:
    """Each pair's links run in a lane, the shortest runs uppermost. Returns the lower edge."""
    runs = _runs(graph, {gpu.index: box for gpu, box in gpus.items()})
    most = max((run.links for run in runs), default=1)
    lanes: list[list[tuple[float, float]]] = []
    for run in sorted(runs, key=lambda run: run.right.x - run.left.x):
        x1, x2 = _meeting_x(run.left, run.right, runs), _meeting_x(run.right, run.left, runs)
        free = (n for n, lane in enumerate(lanes) if all(b < x1 or x2 < a for a, b in lane))
        if (depth := next(free, len(lanes))) == len(lanes):
            lanes.append([])
        lanes[depth].append((x1 - 2, x2 + 2))
        y, colour = top + 22 + _LANE * depth, ALARM if run.broken else NVLINK
        course = ((x1, run.left.bottom), (x1, y), (x2, y), (x2, run.right.bottom))
        weight = 3.5 if run.links == most > 1 else 2 if run.broken else 1.5
        canvas.wire(*course, colour=colour, weight=weight, dash=run.broken)
        width = width_of(run.label, 9) + 6
        middle = (x1 + x2) / 2 if x2 - x1 < _SHORT_RUN else run.left.right + 5
        tag = Box(middle - width / 2, y - 7, width, 14)
        canvas.box(tag, Paint("#ffffff", colour), 0.7, 7)
        canvas.text((middle, y + 3.2), run.label, 9, width, colour, centred=True)
    return top + (12 + _LANE * len(lanes) if lanes else 0)


def _runs(graph: Graph, boxes: dict[int | None, Box]) -> list[_Run]:
    up, down = graph.nvlinks or {}, graph.nvlinks_down
    runs = []
    for a, b in up | down:
        links, lost = up.get((a, b), 0), down.get((a, b), 0)
        state = f"NV{links}" if not lost else f"{links} of {links + lost}" if links else "down"
        left, right = sorted((boxes[a], boxes[b]))
        runs.append(_Run(left, right, f"{a}-{b}: {state}", links, bool(lost)))
    return runs


def _meeting_x(box: Box, peer: Box, runs: list[_Run]) -> float:
    """Where a run meets a GPU. Runs to nearer peers lie further out, so that they nest."""
    peers = [run.right if run.left == box else run.left for run in runs if box in run[:2]]
    peers.sort(key=lambda other: (other.x > box.x, -other.x))
    step = min(14, (box.width - 40) / len(peers))
    return box.middle + step * (peers.index(peer) - (len(peers) - 1) / 2)
