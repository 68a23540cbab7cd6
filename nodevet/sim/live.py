"""A simulated node at work: a scenario as a seeded function of time."""

import math
from bisect import bisect_right
from typing import Any, NamedTuple

from msgspec.structs import replace

from nodevet.model.errors import InputError
from nodevet.model.gpu import ClockReason, Gpu, GpuProcess, LinkState, NvLink
from nodevet.model.history import Workload
from nodevet.model.metrics import gpu_key
from nodevet.model.rdma import Nic, PortState
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.sim.healthy import UPTIME_S, healthy_node
from nodevet.sim.scenario import Job, Scenario
from nodevet.sim.training import Demand, Run, demand_on, noise
from nodevet.sim.world import LogLine, World, moment_of

_NVLINK_SHARE, _PORT_SHARE = 0.32, 0.27  # Of a link's speed, while the job trains.
_WARMING_C = 33
_HOST_BYTES_PER_RANK = 48 << 30
_USUAL_JOB = Job(id="48211", user="ada")
_KNOWN_WHEN_LOST = ("source", "cites", "index", "trouble", "pci", "uuid", "name", "serial")
_Link = tuple[str, int]  # The address of a GPU or an adapter, and the number of its link or port.


class _Era(NamedTuple):
    """The time from one change to the next, in which each link's pace is steady."""

    world: World
    # Bytes carried are the first number, plus the second for each second of traffic.
    meters: dict[_Link, tuple[float, float]]
    pace: float
    fed: float  # The share of the time in which the job is not waiting for its data.


class LiveNode:
    """Times are in seconds from the scenario's start, and negative before it."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        if any("pci" in change.set for change in scenario.changes):
            raise InputError("a live node knows its parts by their addresses, so pci cannot be set")
        self.scenario, self._seed = scenario, seed
        self._healthy = healthy_node(scenario.node)
        self._idle = value_or(self._healthy.gpus, ())
        self.runs = [Run(job, seed) for job in scenario.jobs or [_USUAL_JOB]]
        self._runs_on = [
            [run for run in self.runs if index in (run.job.gpus or [index])]
            for index in range(scenario.node.gpus)
        ]
        self._numbers = {gpu.pci: number for number, gpu in enumerate(self._idle)}
        self._numa = {
            device.address: device.numa_node for device in value_or(self._healthy.pci, ())
        }
        self.change_times = sorted({moment_of(change) for change in scenario.changes})
        self._eras: list[_Era] = []
        for start_s in (-math.inf, *self.change_times):
            self._eras.append(self._next_era(start_s))

    def snapshot(self, at_s: float) -> Snapshot:
        """Without its log or its time."""
        era = self._era(at_s)
        node = era.world.parts
        demands = [demand_on(runs, at_s) for runs in self._runs_on]
        gpus = tuple(self._gpu(gpu, demands, era, at_s) for gpu in value_or(node.gpus, ()))
        ranks = sum(each.run.loaded_share(at_s) for each in demands if each.run)
        free = value_or(node.host.memory_available_bytes, 0)
        host = replace(node.host, uptime_s=UPTIME_S + at_s)
        if free == self._healthy.host.memory_available_bytes:
            taken = min(int(ranks * _HOST_BYTES_PER_RANK), free * 3 // 4)
            host = replace(host, memory_available_bytes=free - taken)
        nics = tuple(self._nic(nic, demands, era) for nic in value_or(node.nics, ()))
        return era.world.snapshot_at(at_s, replace(node, gpus=gpus, nics=nics, host=host))

    def log(self, at_s: float) -> list[LogLine]:
        return sorted(self._era(at_s).world.log, key=lambda line: line.uptime_s)

    def workloads(self, snapshot: Snapshot) -> tuple[Workload, ...]:
        jobs = {run.first_pid + n: run.job.id for run in self.runs for n in range(len(self._idle))}
        return tuple(
            Workload(
                pid=process.pid,
                gpu=gpu_key(gpu),
                name=value_or(process.name, ""),
                user=value_or(process.user, ""),
                slurm_job=jobs.get(process.pid, ""),
            )
            for gpu in value_or(snapshot.gpus, ())
            for process in value_or(gpu.processes, ())
        )

    def _era(self, at_s: float) -> _Era:
        return self._eras[bisect_right(self.change_times, at_s)]

    def _next_era(self, start_s: float) -> _Era:
        changes = (change for change in self.scenario.changes if moment_of(change) <= start_s)
        world = World(replace(self.scenario, changes=tuple(changes)), math.inf)
        gpus = value_or(world.parts.gpus, ())
        # Every rank waits for the one with the poorest links.
        pace = min(filter(None, map(self._bandwidth_share, gpus)), default=1)
        fed = min(max(1 - value_or(world.parts.host.io_stall_percent, 0) / 100, 0), 1)
        rates: dict[_Link, tuple[int, float]] = {}
        for gpu in gpus:
            number, up = self._numbers[gpu.pci], _carrying(gpu)
            whole = len(_carrying(self._idle[number])) * self.scenario.node.nvlink_mbps * 1e6
            for link in value_or(gpu.nvlinks, ()):
                rate = whole * _NVLINK_SHARE * pace * fed / len(up) if link in up else 0
                rates[str(gpu.pci), link.index] = (
                    number,
                    rate * (1 + noise(number, link.index) / 50),
                )
        for nic in value_or(world.parts.nics, ()) if self._idle else ():
            for port in nic.ports:
                speed = value_or(port.rate_gbps, 0) * 1e9 / 8 * (port.state is PortState.ACTIVE)
                rate = speed * _PORT_SHARE * pace * fed
                rates[str(nic.pci), port.number] = self._served_by(nic), rate
        traffic_s = [demand_on(runs, max(start_s, -UPTIME_S)).traffic_s for runs in self._runs_on]
        before = self._eras[-1].meters if self._eras else {}
        meters = {}
        for key, (number, rate) in rates.items():
            carried, old_rate = before.get(key, (0, rate))
            meters[key] = carried + (old_rate - rate) * traffic_s[number], rate
        return _Era(world, meters, pace, fed)

    def _bandwidth_share(self, gpu: Gpu) -> float:
        speeds = [value_or(link.speed_mbps, 0) for link in _carrying(gpu)]
        whole = len(_carrying(self._idle[self._numbers[gpu.pci]])) * self.scenario.node.nvlink_mbps
        return min(len(speeds) * min(speeds) / whole, 1) if speeds and whole else 0

    def _served_by(self, nic: Nic) -> int:
        """The GPU whose traffic it carries. Adapters are numbered in the order of their GPUs."""
        spec = self.scenario.node
        position = [each.pci for each in value_or(self._healthy.nics, ())].index(nic.pci)
        return min(position // spec.nic_functions * spec.gpus // max(spec.nics, 1), spec.gpus - 1)

    def _gpu(self, gpu: Gpu, demands: list[Demand], era: _Era, at_s: float) -> Gpu:
        if gpu.trouble is not None:
            unread = (name for name in gpu.__struct_fields__ if name not in _KNOWN_WHEN_LOST)
            gone: dict[str, Any] = dict.fromkeys(unread, gpu.trouble)
            return replace(gpu, **gone)
        number = self._numbers[gpu.pci]
        idle, demand = self._idle[number], demands[number]
        working = demand._replace(busy=demand.busy * era.fed, heat=demand.heat * era.fed)
        readings = {
            name: value
            for name, value in self._under_load(idle, working, era.pace, at_s).items()
            # What the scenario has set stays, and so does what the GPU does not report.
            if getattr(gpu, name) == getattr(idle, name)
            and not isinstance(getattr(idle, name), Missing)
        }
        if not isinstance(gpu.nvlinks, Missing):
            readings["nvlinks"] = tuple(
                _metered(link, era.meters[str(gpu.pci), link.index], demand.traffic_s)
                for link in gpu.nvlinks
            )
        return replace(gpu, **readings)

    def _under_load(self, idle: Gpu, demand: Demand, pace: float, at_s: float) -> dict[str, Any]:
        number, second, run = idle.index or 0, math.floor(at_s), demand.run
        step, own = noise(self._seed, second), noise(self._seed, second, number)
        drift = math.sin(at_s / 97 + 3 * noise(self._seed, number))
        warming = round(demand.heat * (_WARMING_C + 3 * noise(number, self._seed) + 1.5 * drift))
        readings: dict[str, Any] = {
            "temperature_c": value_or(idle.temperature_c, 0) + warming,
            "memory_temperature_c": value_or(idle.memory_temperature_c, 0) + warming,
            "thermal_margin_c": value_or(idle.thermal_margin_c, 0) - warming,
        }
        limit_w = value_or(idle.power_limit_w, 0)
        if run is None:
            return {**readings, "power_w": round(limit_w * (0.1 + own / 500), 1)}
        wanted = (run.power_share + 0.07 * step + 0.02 * own + 0.015 * drift) * (1 + pace) / 2
        capped = demand.busy == 1 and wanted > 0.97
        memory = int(value_or(idle.memory_total_bytes, 0) * run.memory_share) >> 20
        memory = int((memory + 300 * noise(number)) * run.loaded_share(at_s)) << 20
        return {
            **readings,
            "utilization_percent": round(demand.busy * (96 + 3 * step + own)),
            "power_w": round(limit_w * (0.17 + demand.busy * (min(wanted, 1) - 0.17)), 1),
            "sm_clock_mhz": value_or(idle.max_sm_clock_mhz, 0) - capped * 15 * round(5 + 3 * own),
            "clock_reasons": int(ClockReason.SW_POWER_CAP) * capped,
            "memory_used_bytes": memory + value_or(idle.memory_used_bytes, 0),
            "processes": (self._process(idle, run, memory),),
        }

    def _process(self, gpu: Gpu, run: Run, memory_bytes: int) -> GpuProcess:
        number, job, spec = gpu.index or 0, run.job, self.scenario.node
        nodes = value_or(self._healthy.numa_nodes, ())[: spec.sockets * spec.numa_per_socket]
        home = value_or(self._numa[str(gpu.pci)], 0)
        node = nodes[(home + len(nodes) // 2 * (number in job.misplaced)) % len(nodes)]
        return GpuProcess(
            pid=run.first_pid + number,
            memory_bytes=memory_bytes,
            name=job.program,
            user=job.user,
            cpus=node.cpus,
            memory_nodes=(node.number,),
        )

    def _nic(self, nic: Nic, demands: list[Demand], era: _Era) -> Nic:
        if not demands:
            return nic
        traffic_s = demands[self._served_by(nic)].traffic_s
        ports = (_metered(p, era.meters[str(nic.pci), p.number], traffic_s) for p in nic.ports)
        return replace(nic, ports=tuple(ports))


def _carrying(gpu: Gpu) -> list[NvLink]:
    return [link for link in value_or(gpu.nvlinks, ()) if link.state is LinkState.UP]


def _metered(link: Any, meter: tuple[float, float], traffic_s: float) -> Any:
    if isinstance(link.sent_bytes, Missing) or isinstance(link.received_bytes, Missing):
        return link
    carried = int(meter[0] + meter[1] * traffic_s) >> 10 << 10
    return replace(
        link, sent_bytes=link.sent_bytes + carried, received_bytes=link.received_bytes + carried
    )
