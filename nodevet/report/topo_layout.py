"""Places the diagram's boxes. Each bar spans all that hangs below it, so no wires cross."""

from dataclasses import replace
from typing import NamedTuple

from nodevet.model.pci import Role
from nodevet.report.topo_canvas import Box
from nodevet.report.topo_outline import Branch, Kind

GPU_HEIGHT = 62
CHIP_INDENT = 30
_GAP = 10
_NARROW, _WIDE = 122, 150
_WIDEST = 1750
_CHIP_GAP = 12
_TALLEST_STACK = 5
_BAR_HEIGHTS = {Kind.SOCKET: 24, Kind.NUMA: 38, Kind.ROOT_PORT: 32, Kind.SWITCH: 32}
_ABOVE_BARS = {Kind.SOCKET: 0, Kind.NUMA: 4, Kind.ROOT_PORT: 12, Kind.SWITCH: 38}


class Placed(NamedTuple):
    branch: Branch
    box: Box
    hangs_from: float | None  # The lower edge of the bar above, if a wire joins them.


def is_gpu(branch: Branch) -> bool:
    return branch.part is not None and branch.part.role is Role.GPU


def lay_out(tops: list[Branch], left: float, top: float) -> list[Placed]:
    """GPUs share the bottom row, in the order in which they hang from the tree."""
    placed: list[Placed] = []
    for branch in (kept for each in tops for kept in _simplified(each)):
        left += _place_bar(branch, left, top, None, placed) + 2 * _GAP
    above = [each.box.bottom for each in placed if not is_gpu(each.branch)]
    row = max(above, default=top) + 42
    return [
        each._replace(box=each.box._replace(y=row)) if is_gpu(each.branch) else each
        for each in placed
    ]


def halves(tops: list[Branch]) -> tuple[list[Branch], list[Branch]]:
    """Splits a node too wide for a slide where half its GPUs lie on each side, if anywhere."""
    gpus = [sum(map(is_gpu, top.walk())) for top in tops]
    cuts = (n for n in range(1, len(tops)) if 0 < sum(gpus) <= 2 * sum(gpus[:n]) < 2 * sum(gpus))
    wide = max((each.box.right for each in lay_out(tops, 0, 0)), default=0) > _WIDEST
    cut = next(cuts, len(tops)) if wide else len(tops)
    return tops[:cut], tops[cut:]


def upside_down(placed: list[Placed], top: float) -> list[Placed]:
    """With its GPUs first, at `top`."""
    edge = top + max((each.box.bottom for each in placed), default=0)
    return [
        each._replace(
            box=each.box._replace(y=edge - each.box.bottom),
            hangs_from=None if each.hangs_from is None else edge - each.hangs_from,
        )
        for each in placed
    ]


def _simplified(branch: Branch) -> list[Branch]:
    """NVSwitches are drawn with the NVLinks, and a root port with no GPU or switch is left out."""
    if branch.part:
        return [] if branch.part.role is Role.NVSWITCH else [branch]
    children = [kept for child in branch.children for kept in _simplified(child)]
    plain = not branch.findings and branch.kind in (Kind.ROOT_PORT, Kind.SWITCH)
    only_chips = all(child.part and not is_gpu(child) for child in children)
    if plain and (not children or (only_chips and branch.kind is Kind.ROOT_PORT)):
        return children
    return [replace(branch, children=children)]


def _place_bar(bar: Branch, x: float, top: float, above: float | None, out: list[Placed]) -> float:
    """Returns its width."""
    y = top + _ABOVE_BARS[bar.kind]
    bottom = y + _BAR_HEIGHTS[bar.kind]
    gpus = [child for child in bar.children if is_gpu(child)]
    chips = [child for child in bar.children if child.part and not is_gpu(child)]
    paired = bar.kind is not Kind.NUMA  # There, a NIC drawn beside a GPU is no nearer to it.
    columns = max(min(len(gpus), len(chips)) * paired, -(-len(chips) // _TALLEST_STACK))
    stacks = [
        chips[-(-n * len(chips) // columns) : -(-(n + 1) * len(chips) // columns)]
        for n in range(columns)
    ]
    at = x
    for child in bar.children:
        if child.part is None:
            at += _place_bar(child, at, bottom, None if bar.kind is Kind.SOCKET else bottom, out)
            at += _GAP
        elif is_gpu(child):
            stack = stacks.pop(0) if stacks and paired else []
            width = _WIDE if stack else _NARROW
            out.append(Placed(child, Box(at, 0, width, GPU_HEIGHT), bottom))
            _place_stack(stack, at + CHIP_INDENT, bottom, out)
            at += width + _GAP
    for stack in stacks:
        _place_stack(stack, at + CHIP_INDENT / 2, bottom, out)
        at += _WIDE - CHIP_INDENT / 2 + _GAP
    span = at - x - _GAP if bar.children else _WIDE
    out.append(Placed(bar, Box(x, y, span, bottom - y), above))
    return span


def _place_stack(chips: list[Branch], x: float, above: float, out: list[Placed]) -> None:
    y = above + _CHIP_GAP + 4
    for chip in chips:
        height = 22 + 12 * bool(chip.address) + 12 * bool(chip.link)
        out.append(Placed(chip, Box(x, y, _WIDE - CHIP_INDENT, height), above))
        y += height + _CHIP_GAP
