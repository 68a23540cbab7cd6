"""Plans where a program runs: its GPUs, and the nearest CPUs, memory and network ports. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from nodevet.model.errors import InputError
from nodevet.model.findings import Report
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.topology.graph import Graph, Part, PathClass
from nodevet.topology.parts import bus_order
from nodevet.topology.placement_choice import Candidate, Choice, Pair
from nodevet.topology.placement_cpus import Binding, Cpuset, Numa
from nodevet.topology.placement_gpus import (
    VISIBLE,
    Rank,
    given_gpus,
    gpu_list,
    is_task_share,
    named_gpus,
)
from nodevet.topology.placement_health import Health, is_busy
from nodevet.topology.placement_nics import (
    NCCL_PORTS,
    UCX_PORTS,
    Network,
    Rail,
    distance,
    nccl_allows,
    sound_rails,
    ucx_allows,
)


class UnfitError(Exception):
    """The request is sound, but the node cannot meet it."""

    def __init__(self, message: str, reasons: Sequence[str] = (), unread: bool = False) -> None:
        super().__init__(message)
        self.reasons = reasons
        self.unread = unread  # For want of readings, rather than for a fault.


class PlacedGpu(NamedTuple):
    part: Part
    uuid: str
    healthy: bool
    busy: bool
    nic_path: PathClass | None


class Plan(NamedTuple):
    gpus: tuple[PlacedGpu, ...]
    binding: Binding
    ports: tuple[str, ...]
    variables: dict[str, str]
    notes: tuple[str, ...]
    rank: int | None


def listed_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    if isinstance(snapshot.gpus, Missing):
        advice = filter(None, (snapshot.driver.error, snapshot.gpus.remedy))
        raise UnfitError(f"cannot list the GPUs: {snapshot.gpus.detail}", list(advice), unread=True)
    if not snapshot.gpus:
        raise UnfitError("this process sees no GPU", unread=True)
    return snapshot.gpus


class Planner:
    def __init__(
        self, snapshot: Snapshot, report: Report, cpuset: Cpuset, environment: Mapping[str, str]
    ) -> None:
        self._listed = listed_gpus(snapshot)
        self._given = given_gpus(self._listed, environment)
        self._environment = environment
        self._graph = Graph(snapshot)
        self._parts = {part.index: part for part in self._graph.gpus}
        self._health = Health(self._graph, report)
        self._numa = Numa(value_or(snapshot.numa_nodes, ()), cpuset)
        self._rails = sound_rails(self._graph, self._health)
        self._nccl = self._network(NCCL_PORTS, nccl_allows)
        has_own_list = environment.get(UCX_PORTS, "") not in ("", "all")
        self._ucx = self._network(UCX_PORTS, ucx_allows) if has_own_list else self._nccl

    def _network(self, variable: str, allows: Callable[[str, Rail], bool]) -> Network:
        """A site's own list, which often keeps jobs off the storage ports, is only narrowed."""
        setting = self._environment.get(variable, "")
        return Network(self._graph, (rail for rail in self._rails if allows(setting, rail)))

    def _part(self, gpu: Gpu) -> Part:
        return self._parts[gpu.index]

    def _objection(self, gpu: Gpu) -> str | None:
        objection = self._health.objection(self._part(gpu), gpu)
        return objection and f"{gpu.label} {objection}"

    def for_named(self, text: str) -> Plan:
        gpus = named_gpus(text, self._listed, self._given)
        return self._plan(gpus, gpus)

    def for_count(self, count: int) -> Plan:
        if count > len(self._given):
            raise InputError(f"--count is {count}, but this process has only {self._how_many()}")
        objections = [self._objection(gpu) for gpu in self._given]
        fit = [gpu for gpu, why in zip(self._given, objections, strict=True) if why is None]
        if len(fit) < count:
            message = f"--count is {count}, but only {len(fit)} of {self._how_many()} can be used"
            failed = any(self._health.failure(self._part(gpu)) for gpu in self._given)
            raise UnfitError(message, list(filter(None, objections)), unread=not failed)
        parts = [self._part(gpu) for gpu in fit]
        pairs = [[self._pair(one, other) for other in parts] for one in parts]
        chosen = [fit[n] for n in Choice([self._candidate(g) for g in fit], pairs).best(count)]
        busy = [f"{gpu.label} is busy, and too few are idle" for gpu in chosen if is_busy(gpu)]
        plan = self._plan(chosen, chosen)
        return plan._replace(notes=(*busy, *plan.notes))

    def for_rank(self, rank: Rank, isolate: bool) -> Plan:
        if is_task_share(rank, self._given, self._environment):
            # The other tasks' GPUs are hidden, so ports are divided among all on the bus.
            on_bus = sorted(self._graph.gpus, key=lambda part: bus_order(part.pci or ""))
            return self._plan(self._given, self._given, on_bus, rank.number)
        if rank.number >= len(self._given):
            raise InputError(
                f"local rank {rank.number} has no GPU: this process has {self._how_many()}",
                help="start at most one process for each GPU",
            )
        own = [self._given[rank.number]]
        visible = own
        if rank.variable and not isolate:
            # A program that can read its rank calls set_device(rank), so it needs the whole list.
            # A lost GPU has no UUID, and ends the list for the ranks before it.
            later = takewhile(lambda gpu: isinstance(gpu.uuid, str), self._given[rank.number + 1 :])
            visible = [*self._given[: rank.number + 1], *later]
        return self._plan(own, visible, [self._part(gpu) for gpu in self._given], rank.number)

    def _how_many(self) -> str:
        return f"{len(self._given)} GPU{'s' * (len(self._given) != 1)}"

    def _pair(self, one: Part, other: Part) -> Pair:
        low, high = sorted((one.index or 0, other.index or 0))
        links = (self._graph.nvlinks or {}).get((low, high), 0)
        return Pair(links, distance(self._graph, one, other))

    def _candidate(self, gpu: Gpu) -> Candidate:
        part = self._part(gpu)
        home, rails = self._numa.home(part.numa), self._nccl.nearest(part)
        return Candidate(
            model=value_or(gpu.name, None),
            busy=is_busy(gpu),
            warned=self._health.is_warned(part),
            socket=self._numa.socket(home),
            numa=home,
            has_cpus=home is None or bool(self._numa.allowed_cpus(home)),
            nics=frozenset(rail.name for rail in rails),
            nic_distance=distance(self._graph, part, rails[0].nic) if rails else 0,
        )

    def _plan(
        self,
        own: Sequence[Gpu],
        visible: Sequence[Gpu],
        job: Sequence[Part] = (),
        rank: int | None = None,
    ) -> Plan:
        """`job` has the GPUs of all of this node's ranks."""
        placed = tuple(self._placed(gpu) for gpu in own)
        parts = [gpu.part for gpu in placed]

        def ports(network: Network) -> tuple[str, ...]:
            if not job:
                return tuple(rail.name for rail in network.serving(parts))
            return tuple(dict.fromkeys(r.name for part in parts for r in network.share(part, job)))

        variables = {VISIBLE: ",".join(self._placed(gpu).uuid for gpu in visible)}
        # NCCL needs the same list on all of a node's ranks, and gives each the nearest itself.
        if shared := self._nccl.serving(job or parts):
            variables[NCCL_PORTS] = "=" + ",".join(rail.name for rail in shared)
        if for_ucx := ports(self._ucx):
            variables[UCX_PORTS] = ",".join(for_ucx)
        binding = self._numa.bind({part.label: self._numa.home(part.numa) for part in parts})
        notes = (
            *filter(None, map(self._objection, own)),
            *self._health.node_notes(),
            *binding.notes,
            *self._network_notes(placed),
        )
        return Plan(placed, binding, ports(self._nccl), variables, notes, rank)

    def _placed(self, gpu: Gpu) -> PlacedGpu:
        part, objection = self._part(gpu), self._objection(gpu)
        if isinstance(gpu.uuid, Missing):
            raise UnfitError(str(objection), unread=not self._health.failure(part))
        rails = self._nccl.nearest(part)
        path = self._graph.path(part, rails[0].nic) if rails else None
        return PlacedGpu(part, gpu.uuid, objection is None, is_busy(gpu), path)

    def _network_notes(self, placed: Sequence[PlacedGpu]) -> Iterator[str]:
        if not self._rails:
            if value_or(self._graph.snapshot.nics, ()):
                yield f"no InfiniBand or RoCE port is fit for use, so {NCCL_PORTS} is not set"
            return
        if not self._nccl.rails:
            yield f"{NCCL_PORTS} allows no port that is fit for use, and is left as it is"
            return
        if unknown := [gpu.part.label for gpu in placed if gpu.nic_path is None]:
            yield f"the paths from {gpu_list(unknown)} to the NICs are not known"
        for gpu in placed:
            usual = self._graph.nic_path(gpu.part)
            if gpu.nic_path and usual and gpu.nic_path.rank > max(usual.rank, PathClass.PXB.rank):
                nearest = ", ".join(nic.label for nic in self._graph.nearest_nics(gpu.part))
                yield (
                    f"{gpu.part.label} gets farther ports ({gpu.nic_path.value}), as "
                    f"{nearest} ({usual.value}) is down, failing, slow or excluded"
                )
