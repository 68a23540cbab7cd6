"""Sets each direct figure of gdsio's beside its like through the bounce buffer."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodevet.model.probes import Measurement
from nodevet.model.reading import Missing


class GdsPair(NamedTuple):
    operation: str  # Such as read, or random write.
    device: str
    pci: str | None
    direct: float
    bounce: float


def gds_pairs(measurements: Iterable[Measurement]) -> Iterator[GdsPair]:
    """A run that was repeated counts by its best, since other load only slows it."""
    groups: dict[tuple[str, str, str | None, object], dict[str, list[float]]] = {}
    for each in measurements:
        way, _, operation = each.name.partition("_")
        if not isinstance(each.value, Missing):
            key = (
                operation.replace("_", " "),
                each.device,
                each.pci,
                frozenset(each.setup.items()),
            )
            groups.setdefault(key, {}).setdefault(way, []).append(each.value)
    for (operation, device, pci, _setup), ways in groups.items():
        if "gds" in ways and "bounce" in ways:
            yield GdsPair(operation, device, pci, max(ways["gds"]), max(ways["bounce"]))
