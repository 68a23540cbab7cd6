"""The network ports for some GPUs, in the spelling of NCCL and UCX."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodevet.model.rdma import ETHERNET, INFINIBAND, PortState
from nodevet.model.reading import value_or
from nodevet.topology.graph import Graph, Part, PathClass
from nodevet.topology.placement_health import Health

NCCL_PORTS = "NCCL_IB_HCA"
UCX_PORTS = "UCX_NET_DEVICES"
UNKNOWN_DISTANCE = PathClass.SYS.rank  # It may be anything, so nothing known is worse.
_SPELLABLE = re.compile(r"[A-Za-z0-9_.-]+")


class Rail(NamedTuple):
    """An active port."""

    nic: Part
    number: int
    link_layer: str
    rate_gbps: float

    @property
    def name(self) -> str:
        return f"{self.nic.label}:{self.number}"


def distance(graph: Graph, one: Part, other: Part) -> int:
    return _distance_of(graph.path(one, other))


def _distance_of(path: PathClass | None) -> int:
    return UNKNOWN_DISTANCE if path is None else path.rank


def sound_rails(graph: Graph, health: Health) -> list[Rail]:
    """EFA has neither link layer, and its own NCCL plugin places it."""
    return [
        Rail(part, port.number, port.link_layer, value_or(port.rate_gbps, 0.0))
        for nic in value_or(graph.snapshot.nics, ())
        if (part := graph.part(nic.name)) and _SPELLABLE.fullmatch(nic.name)
        for port in nic.ports
        if port.state is PortState.ACTIVE
        and isinstance(port.link_layer, str)
        and port.link_layer in (INFINIBAND, ETHERNET)
        and not health.failure(part, nic.port_label(port))
        and not health.is_ignored(nic.name, nic.port_label(port))
    ]


def nccl_allows(setting: str, rail: Rail) -> bool:
    """NCCL takes [^][=]name[:port],... where ^ excludes, and a name is a prefix without =."""
    excluding, listed = setting.startswith("^"), setting.removeprefix("^")
    exact = listed.startswith("=")
    entries = [entry.split(":") for entry in listed.removeprefix("=").split(",") if entry]
    matched = any(
        (rail.nic.label == name if exact else rail.nic.label.startswith(name))
        and port[:1] in ([], [""], [str(rail.number)])
        for name, *port in entries
    )
    return (matched or not entries) != excluding


def ucx_allows(setting: str, rail: Rail) -> bool:
    names = setting.removeprefix("^").split(",")
    listed = rail.name in names or rail.nic.label in names
    return setting in ("", "all") or listed != setting.startswith("^")


class Network:
    """The ports of the compute fabric: one link layer, without its slow management ports."""

    def __init__(self, graph: Graph, rails: Iterable[Rail]) -> None:
        self._graph = graph
        self._use(list(rails))
        if self.rails:
            layer = max(sorted({rail.link_layer for rail in self.rails}), key=self._merit)
            least = self._merit(layer)[0] / 2
            self._use([r for r in self.rails if r.link_layer == layer and r.rate_gbps >= least])

    def _use(self, rails: list[Rail]) -> None:
        self.rails = rails
        self._around = self._graph.surroundings([rail.nic for rail in rails])
        self._nearest: dict[Part, list[Rail]] = {}

    def _merit(self, layer: str) -> tuple[float, int, bool]:
        fastest = max(rail.rate_gbps for rail in self.rails if rail.link_layer == layer)
        served = sum(
            any(rail.link_layer == layer for rail in self.nearest(gpu)) for gpu in self._graph.gpus
        )
        return fastest, served, layer == INFINIBAND

    def nearest(self, gpu: Part) -> list[Rail]:
        """All ties."""
        if gpu not in self._nearest:
            paths = self._around.of(gpu)
            least = min(map(_distance_of, paths), default=0)
            ties = (n for path in paths if _distance_of(path) == least for n in paths[path])
            self._nearest[gpu] = [self.rails[n] for n in sorted(ties)]
        return self._nearest[gpu]

    def serving(self, gpus: Iterable[Part]) -> list[Rail]:
        near = {rail for gpu in gpus for rail in self.nearest(gpu)}
        return [rail for rail in self.rails if rail in near]

    def share(self, gpu: Part, among: Sequence[Part]) -> list[Rail]:
        """GPUs with the same nearest ports divide them, or take turns where there are too few."""
        ties = self.nearest(gpu)
        rivals = [other for other in among if self.nearest(other) == ties]
        turn = rivals.index(gpu)
        if len(ties) < len(rivals):
            return ties and [ties[turn % len(ties)]]
        return ties[turn * len(ties) // len(rivals) : (turn + 1) * len(ties) // len(rivals)]
