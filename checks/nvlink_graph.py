"""The shape of the NVLink graph, whatever the order of the GPUs' numbers."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import rule
from nodevet.model.findings import Evidence, Subject
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.topology.nvlinks import Pairs

_CUBE_GPUS, _CUBE_EDGES, _CUBE_DEGREES = 8, 16, (4, 6)
_THICKEST_UNEVEN_EDGE = 3  # Boards up to Volta mix thin edges by design. Later ones are uniform.


def edge_subject(node: Node, one: int, other: int) -> Subject:
    ends = [node.graph.part(f"GPU {index}") for index in (one, other)]
    details = (node.part_subject(end) for end in ends if end and end.pci)
    detail = "; ".join(f"{s.device} is {listed(filter(None, (s.pci, s.detail)))}" for s in details)
    return Subject(f"GPU {one} to GPU {other}", ends[0].pci if ends[0] else None, detail)


@rule("nvlink.graph")
def whole_and_symmetric(node: Node) -> Iterator[Outcome]:
    graph = node.graph
    pairs, stated = graph.nvlinks, not isinstance(node.snapshot.wiring, Missing)
    gpus = [g.index for g in graph.gpus if g.index is not None and not node.ignores(g.label, g.pci)]
    if node.has_no_gpu or len(graph.gpus) == 1 or any(g.mig_enabled is True for g in node.all_gpus):
        yield NOT_APPLICABLE
    elif not stated and (unread := [*_unread_links(node)]):
        yield from unread  # A GPU whose links we could not read is not one that has none.
    elif pairs is None:
        yield UNTOLD
    elif any(reach.down for reach in graph.reaches.values()):
        yield NOT_APPLICABLE  # nvlink.down has the links themselves to judge.
    elif not stated and not (node.is_complete("gpus") and len(graph.reaches) == len(graph.gpus)):
        yield PASS
        yield from _one_sided(node)
    else:
        heeded = set(gpus)
        pairs = {(a, b): n for (a, b), n in pairs.items() if a in heeded and b in heeded}
        faults = _one_sided(node) or [*_uneven(node, gpus, pairs)] or _misshapen(node, gpus, pairs)
        yield PASS if pairs else NOT_APPLICABLE
        yield from faults


def _unread_links(node: Node) -> Iterator[Outcome]:
    for gpu in node.all_gpus:
        readings = (gpu.trouble, gpu.nvlinks, *(link.state for link in value_or(gpu.nvlinks, ())))
        if (reason := next((r for r in readings if isinstance(r, Missing)), None)) is not None:
            yield NOT_APPLICABLE if reason.why is Why.UNSUPPORTED else Unread(reason, gpu.label)


def _source(node: Node) -> str:
    wiring = node.snapshot.wiring
    return "" if isinstance(wiring, Missing) else wiring.source


def _thin_edge(node: Node, pair: tuple[int, int], found: int, wanted: int) -> Fault:
    evidence = [Evidence("NVLinks between them", str(found), str(wanted), _source(node))]
    summary = f"{wanted - found} of {counted(wanted, 'NVLink')} missing between them"
    return Fault(edge_subject(node, *pair), summary, evidence)


def _thin_gpu(node: Node, index: int, found: int, wanted: int) -> Fault:
    part = node.graph.part(f"GPU {index}")
    evidence = [Evidence("NVLinks", str(found), f"{wanted}, as on its siblings", _source(node))]
    subject = node.part_subject(part) if part else Subject(f"GPU {index}")
    return Fault(subject, f"{wanted - found} of {wanted} NVLinks are missing", evidence)


def _one_sided(node: Node) -> list[Fault]:
    reaches = {part.index: reach for part, reach in node.graph.reaches.items()}
    return [
        _thin_edge(node, (min(index, peer), max(index, peer)), back, count)
        for index, reach in reaches.items()
        for peer, count in reach.gpus.items()
        if index is not None and peer in reaches and not reaches[peer].untold
        if (back := reaches[peer].gpus.get(index, 0)) < count
    ]


def _degrees(gpus: list[int], pairs: Pairs) -> dict[int, int]:
    return {gpu: sum(count for pair, count in pairs.items() if gpu in pair) for gpu in gpus}


def _islands(gpus: list[int], pairs: Pairs) -> list[list[int]]:
    island_of = {gpu: {gpu} for gpu in gpus}
    for one, other in pairs:
        if island_of[one] is not island_of[other]:
            joined = island_of[one] | island_of[other]
            island_of.update(dict.fromkeys(joined, joined))
    return [sorted(island) for gpu, island in island_of.items() if gpu == min(island)]


def _uneven(node: Node, gpus: list[int], pairs: Pairs) -> Iterator[Fault]:
    if not pairs:
        return
    full = max(pairs.values())
    if len(gpus) == _CUBE_GPUS and full <= 2 and _CUBE_EDGES - 4 <= len(pairs) <= _CUBE_EDGES:
        yield from _cube_mesh(node, gpus, pairs)
    if full <= _THICKEST_UNEVEN_EDGE:
        return
    islands = _islands(gpus, pairs)
    for island in islands:
        if len(island) > 2:
            yield from _all_to_all(node, island, pairs)
        elif len(island) == 2 and (count := pairs[island[0], island[1]]) < full:
            yield _thin_edge(node, (island[0], island[1]), count, full)
    # No bridge joins more than four cards, and three make no whole board.
    if (largest := max(map(len, islands))) > 4 or (largest, len(gpus)) == (3, 4):
        yield from (_thin_gpu(node, island[0], 0, full) for island in islands if len(island) == 1)


def _all_to_all(node: Node, gpus: list[int], pairs: Pairs) -> Iterator[Fault]:
    counts = {(a, b): pairs.get((a, b), 0) for a, b in combinations(gpus, 2)}
    full = max(counts.values())
    if min(counts.values()) == full:
        return
    best = dict.fromkeys(gpus, 0)
    for (a, b), count in counts.items():
        best[a], best[b] = max(best[a], count), max(best[b], count)
    yield from (_thin_gpu(node, gpu, best[gpu], full) for gpu in gpus if best[gpu] < full)
    for (a, b), count in counts.items():
        if count < min(best[a], best[b]):
            yield _thin_edge(node, (a, b), count, full)


def _cube_mesh(node: Node, gpus: list[int], pairs: Pairs) -> Iterator[Fault]:
    degrees = _degrees(gpus, pairs)
    full = max(degrees.values())
    if full not in _CUBE_DEGREES:
        return
    short = {gpu: full - degree for gpu, degree in degrees.items() if degree < full}
    if len(short) == 2 and len(set(short.values())) == 1:
        (one, lost), (other, _) = short.items()
        found = pairs.get((one, other), 0)
        yield _thin_edge(node, (one, other), found, found + lost)
        return
    worst = max(short, key=short.__getitem__, default=None)
    alone = worst is not None and short[worst] * 2 == sum(short.values())  # The rest are its peers.
    for gpu in [worst] if alone and worst is not None else short:
        yield _thin_gpu(node, gpu, degrees[gpu], full)


def _misshapen(node: Node, gpus: list[int], pairs: Pairs) -> list[Fault]:
    """Even links can still be wired in the wrong shape, or all be too few."""
    wiring, links = node.expect.nvlink_wiring, node.expect.nvlinks_per_gpu
    if wiring is None or len(gpus) != node.expect.gpus or len(gpus) != len(node.all_gpus):
        return []
    wanted = {"pairs": 1, "cube-mesh": 4}.get(wiring, len(gpus) - 1)
    peers = Counter(gpu for pair in pairs for gpu in pair)
    source, severity = node.expectations.basis("nvlink_wiring")
    if odd := [gpu for gpu in gpus if peers[gpu] != wanted]:
        seen = listed(f"GPU {gpu} has {peers[gpu]}" for gpu in odd)
        evidence = [Evidence("NVLink peers", seen, f"{wanted} each", source)]
        return [Fault(Subject("NVLink"), f"the GPUs are not wired as {wiring}", evidence, severity)]
    most = max(pairs.values()) if wiring == "switch" else max(_degrees(gpus, pairs).values())
    if links and most < links:
        source, severity = node.expectations.basis("nvlinks_per_gpu")
        evidence = [Evidence("NVLinks on each GPU", str(most), str(links), source)]
        summary = f"every GPU has only {most} of {links} NVLinks"
        return [Fault(Subject("NVLink"), summary, evidence, severity)]
    return []
