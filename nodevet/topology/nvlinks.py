"""Which GPUs are joined by NVLink, and where each GPU's links lead."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import combinations

from msgspec import Struct

from nodevet.model.gpu import FarEnd, Gpu, NvLink
from nodevet.model.pci import card_of
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.model.wiring import StatedWiring
from nodevet.topology.parts import Part

Pairs = dict[tuple[int, int], int]


class Reach(Struct, frozen=True, kw_only=True):
    """One GPU's NVLinks. All but `down` count links that are up."""

    gpus: dict[int, int]  # By the index of the GPU at the far end.
    switches: int
    cpu: int
    elsewhere: int  # To a device that the evidence does not describe.
    untold: int  # The far end is not known.
    down: int
    gbs: float | None  # One way, over all the links that are up.

    @property
    def up(self) -> int:
        return sum(self.gpus.values()) + self.switches + self.cpu + self.elsewhere + self.untold


def reach_of(part: Part, gpu: Gpu, cards: Mapping[str, Part], switched: bool) -> Reach | None:
    """`cards` holds the node's GPUs by `card_of`. None if the links could not be read."""
    if isinstance(gpu.nvlinks, Missing) and not is_missing(gpu.nvlinks, Why.UNSUPPORTED):
        return None
    links = value_or(gpu.nvlinks, ())
    up = [link for link in links if link.is_up]
    switched = switched or not isinstance(gpu.fabric, Missing)
    ends = Counter(_far_end(link, part, cards, switched) for link in up)
    speeds = [value_or(link.speed_mbps, 0) for link in up]
    return Reach(
        gpus={end: count for end, count in ends.items() if isinstance(end, int)},
        switches=ends[FarEnd.SWITCH],
        cpu=ends[FarEnd.CPU],
        elsewhere=ends[FarEnd.GPU],
        untold=ends[None],
        down=sum(not link.is_up and not isinstance(link.state, Missing) for link in links),
        gbs=sum(speeds) / 1000 if speeds and all(speeds) else None,
    )


def _far_end(
    link: NvLink, part: Part, cards: Mapping[str, Part], switched: bool
) -> int | FarEnd | None:
    if link.far_end in (FarEnd.SWITCH, FarEnd.CPU):
        return value_or(link.far_end, None)
    address = value_or(link.far_pci, None)
    if peer := cards.get(card_of(address or "")):
        if peer == part:  # A hypervisor that hides the far end can give the GPU's own address.
            return None
        return FarEnd.GPU if peer.index is None else peer.index
    if switched and link.far_end is not FarEnd.GPU:
        return FarEnd.SWITCH
    return FarEnd.GPU if address else None


def pairs_from_links(reaches: Mapping[int, Reach]) -> Pairs | None:
    if not reaches or any(reach.untold for reach in reaches.values()):
        return None
    pairs: Pairs = {}
    for index, reach in reaches.items():
        for peer, count in reach.gpus.items():
            # A link works only if both of its ends say so.
            back = reaches[peer].gpus.get(index, 0) if peer in reaches else count
            pairs[min(index, peer), max(index, peer)] = min(count, back)
    for low, high in combinations(sorted(i for i in reaches if reaches[i].switches), 2):
        through = min(reaches[low].switches, reaches[high].switches)
        pairs[low, high] = pairs.get((low, high), 0) + through
    return {pair: count for pair, count in sorted(pairs.items()) if count}


def pairs_as_stated(wiring: StatedWiring, indices: Mapping[str, int]) -> Pairs | None:
    """`indices` holds each GPU's index by its label."""
    cells = [(a, b, path) for a, b, path in wiring.paths if a in indices and b in indices]
    if not wiring.shows_nvlink or (not cells and len(indices) != 1):
        return None
    pairs: Pairs = {}
    for a, b, path in cells:
        bonded = re.fullmatch("NV([0-9]{1,4})", path)
        low, high = sorted((indices[a], indices[b]))
        count = int(bonded[1]) if bonded else 0
        pairs[low, high] = min(count, pairs.get((low, high), count))
    return {pair: count for pair, count in sorted(pairs.items()) if count and pair[0] != pair[1]}


def pairs_down(reaches: Mapping[int, Reach]) -> Pairs:
    """A dead link does not say where it led, but its other end can give that away."""
    if any(reach.switches or reach.untold for reach in reaches.values()):
        return {}
    pairs: Pairs = {}
    for index, reach in reaches.items():
        for peer, count in reach.gpus.items():
            if peer in reaches and (lost := count - reaches[peer].gpus.get(index, 0)) > 0:
                pairs[min(index, peer), max(index, peer)] = lost
    short = sorted(index for index, reach in reaches.items() if reach.down)
    if not pairs and len(short) == 2 < len(reaches):
        one, other = (reaches[index] for index in short)
        if one.down == other.down and one.up and other.up:
            pairs[short[0], short[1]] = one.down
    return pairs
