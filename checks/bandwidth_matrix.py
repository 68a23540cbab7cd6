"""Finds the slow pairs of a matrix whose wiring is not known.

Bridged pairs and cube meshes are uneven by design, but in a sound one every GPU has the same
mix of fast and slow peers. So each GPU's figures are ranked, and compared rank by rank.
"""

from collections.abc import Iterable

from nodevet.checks.bandwidth_copies import Copy, End, Slow, middle
from nodevet.rules.settings import Thresholds

ABOVE_PCIE = 64e9  # More than PCIe 5 carries, so it went over NVLink.
_MOST = 0.75  # Of a matrix's figures agree where it is meant to be even.
_BRIDGED_MOST = 4  # No bridge joins more cards, so a larger even matrix is a switched board.
_BOARD = 8  # With fewer GPUs, a third of them may be plain cards beside bridged ones.

Rows = dict[End, list[Copy]]


def slow_in(copies: list[Copy], limits: Thresholds) -> list[Slow]:
    count = len({end for copy in copies for end in copy.ends})
    rows = [_rows(copies, side) for side in (0, 1)]
    whole = [each for side in rows for each in _slow_gpus(side, limits)]
    known = {each.copy for each in whole}
    rest = [copy for copy in copies if copy not in known]
    usual = middle(rest or copies)
    near = limits.probe_sibling_percent / 100
    if sum(near * usual <= c.rate <= usual / near for c in rest) < _MOST * len(rest):
        # Without that GPU, the others no longer have the same mix.
        found = whole or _odd_pair(rows, limits)
    else:
        found = [
            Slow(copy, usual, _is_proof(copy, usual, count, limits))
            for copy in copies
            if copy.rate < floor(usual, limits)
        ]
    known = {each.copy for each in found}
    return found + [each for each in _one_way(copies, limits) if each.copy not in known]


def floor(usual: float, limits: Thresholds) -> float:
    over_nvlink = usual > ABOVE_PCIE
    return (
        usual
        * (limits.probe_sibling_percent if over_nvlink else limits.probe_failing_percent)
        / 100
    )


def _is_proof(copy: Copy, usual: float, count: int, limits: Thresholds) -> bool:
    """A card that has fallen to the speed of PCIe may simply have no bridge."""
    wired = count > _BRIDGED_MOST + 1 or copy.ends[0].is_on_a_board or copy.rate > ABOVE_PCIE
    far_below = copy.rate < usual * limits.probe_failing_percent / 100
    return usual > ABOVE_PCIE and count > 2 and wired and far_below


def _rows(copies: list[Copy], side: int) -> Rows:
    """Each GPU's copies as the sender (0) or the receiver (1), the fastest first."""
    rows: Rows = {}
    for copy in sorted(copies, key=lambda copy: -copy.rate):
        rows.setdefault(copy.ends[side], []).append(copy)
    return rows


def _slow_gpus(rows: Rows, limits: Thresholds) -> list[Slow]:
    """A few GPUs that are not fast with any peer, though the others are."""
    usual = middle(row[0] for row in rows.values())
    slow = [row for row in rows.values() if len(row) > 1 and row[0].rate < floor(usual, limits)]
    most = (len(rows) - 1) // 2 if len(rows) >= _BOARD else len(rows) // 4
    is_a_pair = len(slow) == 2 and slow[0][0].ends == slow[1][0].ends[::-1]
    if len(slow) > most or (is_a_pair and slow[0][1].rate < floor(slow[0][0].rate, limits)):
        return []
    return [Slow(copy, usual) for row in slow for copy in row]


def _odd_pair(rows: list[Rows], limits: Thresholds) -> list[Slow]:
    """Two GPUs that each lack one fast peer: the link that they lack is the one between them."""
    if len({len(row) for side in rows for row in side.values()}) > 1:
        return []
    senders, receivers = (_short_of(side, limits) for side in rows)
    if max(len(senders), len(receivers)) > 2:
        return []
    # Where they are half of the GPUs, this may be a design: four GPUs cut from a cube mesh.
    # It is none if they are on NVLink still, or can reach only each other.
    few = 2 * len(senders) < len(rows[0])
    return [
        Slow(copy, due)
        for sender, due in senders.items()
        for copy in rows[0][sender]
        if copy.ends[1] in receivers
        and copy.rate < floor(due, limits)
        and (few or copy.rate > ABOVE_PCIE or len(rows[0][sender]) == 1)
    ]


def _short_of(rows: Rows, limits: Thresholds) -> dict[End, float]:
    """GPUs that fall short at some rank, each with what the others have there."""
    usual = [middle(rank) for rank in zip(*rows.values(), strict=True)]
    short: dict[End, float] = {}
    for end, row in rows.items():
        for copy, due in zip(row, usual, strict=True):
            if copy.rate < floor(due, limits):
                short.setdefault(end, due)
    return short


def _one_way(copies: list[Copy], limits: Thresholds) -> Iterable[Slow]:
    """An NVLink carries the same in both directions."""
    rates = {copy.ends: copy.rate for copy in copies}
    for copy in copies:
        back = rates.get(copy.ends[::-1], 0)
        if back > ABOVE_PCIE and copy.rate < floor(back, limits):
            yield Slow(copy, back)
