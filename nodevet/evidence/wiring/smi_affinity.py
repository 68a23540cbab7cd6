"""The CPU Affinity, NUMA Affinity and GPU NUMA ID columns of `nvidia-smi topo -m`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nodevet.model.cpus import parse_list
from nodevet.model.host import NumaNode

_MOST_NODES = 1024
_GRACE_NODES = re.compile(r"[0-9]+(?:,[0-9]+-[0-9]+)+")  # The CPU's, then those kept for MIG.
_MIG_NODES = 7


class Affinity(NamedTuple):
    source: str
    words: list[str]
    may_be_cut: bool


def locate(
    rows: Mapping[str, Affinity], titles: int
) -> tuple[dict[str, int], tuple[NumaNode, ...]]:
    """Each row's nearest NUMA node where it has just one, and all the nodes that are named."""
    titles = titles or max((len(row.words) for row in rows.values()), default=0)
    # A blank cell shows a cpuset, outside which the tool sees none of a node's CPUs.
    confined = any(len(row.words) < titles and not row.may_be_cut for row in rows.values())
    nearest: dict[str, int] = {}
    nodes: dict[int, NumaNode] = {}
    for name, row in rows.items():
        cpus, near, own = _cells(row, titles)
        numbers = parse_list(near) or ()
        if numbers and (own.isdecimal() or _lists_mig_nodes(near, numbers)):
            numbers = numbers[:1]
        if len(numbers) > _MOST_NODES:
            continue
        for number in numbers:
            nodes.setdefault(number, NumaNode(source=row.source, number=number))
        if len(numbers) == 1:
            nearest[name] = numbers[0]
            # The tool cuts a long list short without a sign, and a list with no range is long.
            if "-" in cpus and not confined and (listed := parse_list(cpus)):
                nodes[numbers[0]] = NumaNode(source=row.source, number=numbers[0], cpus=listed)
        for number in (parse_list(own) or ())[:1] if not row.may_be_cut else ():
            nodes.setdefault(number, NumaNode(source=row.source, number=number, cpus=()))
    return nearest, tuple(node for _, node in sorted(nodes.items()))


def _cells(row: Affinity, titles: int) -> tuple[str, str, str]:
    words = row.words
    if titles > 1 and len(words) == titles - 1:
        blank_cpus = words[0].isdecimal() and (not row.may_be_cut or words[-1] == "N/A")
        if blank_cpus:
            words = ["", *words]
        elif row.may_be_cut or titles < 3:
            words = []
    cpus, near, own = [*words[:titles], "", "", ""][:3]
    return cpus, near, own


def _lists_mig_nodes(cell: str, numbers: tuple[int, ...]) -> bool:
    return bool(_GRACE_NODES.fullmatch(cell)) and len(numbers) > _MIG_NODES
