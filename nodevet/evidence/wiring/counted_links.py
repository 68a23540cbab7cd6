"""NVLinks for evidence that gives only how many lead to each far end."""

from collections.abc import Sequence
from typing import NamedTuple

from nodevet.model.gpu import FarEnd, LinkState, NvLink
from nodevet.model.reading import Missing, Reading, Why

MOST_LINKS = 64
LINKS_BY_ARCHITECTURE = {"Pascal": 4, "Volta": 6, "Ampere": 12, "Hopper": 18, "Blackwell": 18}
_CUBE_MESHES = ("Pascal", "Volta")
_NONE_LISTED = Missing(Why.UNSUPPORTED, "the file lists no NVLink for this GPU")
_OUT_OF_VIEW = Missing(Why.ABSENT, "the file may leave out links to GPUs that it does not list")


class Bundle(NamedTuple):
    links: int
    far_end: Reading[FarEnd]
    far_pci: Reading[str]
    source: str


def links_from(
    bundles: Sequence[Bundle], everyones: Sequence[Sequence[Bundle]], architecture: Reading[str]
) -> Reading[tuple[NvLink, ...]]:
    """One GPU's links, numbered in the order given. `everyones` has an entry for each GPU.

    A file written inside a job lists that job's GPUs. Unless they make a whole board, the links
    that such a GPU has left over are unread, and not down.
    """
    each = [bundle for bundle in bundles for _ in range(min(bundle.links, MOST_LINKS))]
    links = [
        NvLink(source=b.source, index=n, state=LinkState.UP, far_end=b.far_end, far_pci=b.far_pci)
        for n, b in enumerate(each[:MOST_LINKS])
    ]
    ends = {bundle.far_end for gpu in everyones for bundle in gpu}
    board = 8 if architecture in _CUBE_MESHES else 4
    if ends and FarEnd.SWITCH not in ends and len(everyones) not in (board, 8):
        possible = (
            LINKS_BY_ARCHITECTURE.get(architecture, 0) if isinstance(architecture, str) else 0
        )
        spare = range(len(links), possible)
        links += [NvLink(index=index, state=_OUT_OF_VIEW) for index in spare]
    return tuple(links) or _NONE_LISTED
