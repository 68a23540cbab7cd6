"""What the path of a copy should carry, in bytes a second."""

from nodevet.checks.bandwidth_copies import Copy, End, host_links, nvlink_count, peer_links
from nodevet.checks.node import Node
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or
from nodevet.topology.graph import Link, PathClass

_UNKNOWN_PATH = Missing(
    Why.ABSENT,
    "the evidence does not tell the links that the copies crossed",
    "check it together with a capture of the node",
)
_BOARD_OF_FOUR = 4  # Its GPUs share their links out among three peers. Larger ones are switched.
_SWITCHED_FROM_LINKS = 8  # GPUs with fewer NVLinks are built into cube meshes too.


def capacity(node: Node, copy: Copy, gpus: int) -> Reading[float] | None:
    """None where a sound path's speed is not known. `gpus` is how many took part in the run."""
    gbs = _to_host(node, copy.ends[0]) if len(copy.ends) == 1 else _to_peer(node, copy, gpus)
    if isinstance(gbs, Missing):
        return _UNKNOWN_PATH
    return gbs * 1e9 if gbs else None


def _to_host(node: Node, end: End) -> Reading[float]:
    if end.part and node.graph.is_superchip(end.part):
        # The CPU's memory is the limit, and its speed varies with how much of it is fitted.
        return sum(value_or(link.speed_mbps, 0) for link in node.graph.c2c_links(end.part)) / 2000
    return _over_pcie(node, host_links(node, end))


def _over_pcie(node: Node, links: list[Link]) -> Reading[float]:
    if not links:
        return UNTOLD
    gbs = min(link.possible_gbs for link in links)
    # A guest cannot see the links above its GPU, which may be a generation behind.
    expected = node.expect.pcie_generation
    in_doubt = expected is None or any(link.generation > expected for link in links)
    return gbs / 2 if node.host.virtual is True and in_doubt else gbs


def _to_peer(node: Node, copy: Copy, gpus: int) -> Reading[float] | None:
    one, other = copy.ends
    count, model = nvlink_count(node, copy), one.model
    if count is None:
        if model is None or not one.is_on_a_board or model.nvlinks < _SWITCHED_FROM_LINKS:
            return UNTOLD
        return model.nvlinks * model.nvlink_gbs / (1 if gpus > _BOARD_OF_FOUR else 3)
    if count:
        reach = node.graph.reaches.get(one.part) if one.part else None
        if model and model.nvlink_gbs:
            return count * model.nvlink_gbs
        return count * reach.gbs / reach.up if reach and reach.gbs else UNTOLD
    if copy.staged or not (one.part and other.part):
        return None
    # Through a CPU, peer copies are as fast as that CPU happens to make them.
    if node.graph.path(one.part, other.part) not in (PathClass.PIX, PathClass.PXB):
        return None
    return _over_pcie(node, peer_links(node, one.part, other.part))
