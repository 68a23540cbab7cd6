"""Starts either end of one perftest run, for a GPU and its nearest port."""

import contextlib
import errno
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import Child
from nodevet.agent.probes.placed import Placer, on_cpus
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Reading, Why, value_or
from nodevet.topology.graph import Part
from nodevet.topology.placement import Plan

MOST_QUEUE_PAIRS = 64
NO_CUDA = Missing(
    Why.ABSENT,
    "perftest was built without CUDA, so GPU memory was not tried",
    "build github.com/linux-rdma/perftest with CUDA_H_PATH set, and name its folder with --tools",
)
_REMEDY = "install the perftest package; for GPU memory, build it with CUDA"
_NO_PORT = Missing(Why.UNSUPPORTED, "no InfiniBand or RoCE port is fit for use")
_BANDWIDTH = "ib_write_bw"
_LATENCY = "ib_read_lat"  # ib_write_lat refuses GPU memory.
_MESSAGE_BYTES, _MESSAGES = 1 << 20, 8192
_SMALL_BYTES, _SMALL_MESSAGES = 8, 5000
_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem")
_HELP_S, _POLL_S = 10.0, 0.01


class Trial(Struct, frozen=True, forbid_unknown_fields=True):
    """What both ends must agree on."""

    queue_pairs: Annotated[int, Meta(ge=1, le=MOST_QUEUE_PAIRS)] = 1
    on_gpu: bool = False
    latency: bool = False
    far: bool = False  # From another socket's CPUs and memory.


class Lane(NamedTuple):
    gpu: Part
    nic: Part
    port: int
    label: str  # The port's.
    plan: Plan
    near_cpus: tuple[int, ...]  # Beside the adapter. Both are empty where none are known.
    far_cpus: tuple[int, ...]

    def cpus(self, trial: Trial) -> tuple[int, ...]:
        if trial.far:
            return self.far_cpus
        return self.plan.binding.cpus if trial.on_gpu else self.near_cpus


def lanes_of(bench: Bench, gpus: tuple[Gpu, ...], placer: Placer) -> Reading[list[Lane]]:
    """GPUs that have several nearest ports take turns at them."""
    if isinstance(bench.snapshot.nics, Missing):
        return bench.snapshot.nics
    ports = {f"{n.name}:{p.number}": (n, p) for n in bench.snapshot.nics for p in n.ports}
    lanes = []
    turns: Counter[str] = Counter()
    for gpu in gpus:
        if isinstance(plan := placer.plan([gpu]), Missing):
            return plan
        if not plan.ports:
            return _NO_PORT
        turns[name := min(plan.ports, key=turns.__getitem__)] += 1
        nic, port = ports[name]
        if part := bench.graph.part(nic.name):
            label, cpus = nic.port_label(port), _near_and_far(bench, part)
            lanes.append(Lane(plan.gpus[0].part, part, port.number, label, plan, *cpus))
    return lanes


def _near_and_far(bench: Bench, nic: Part) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the CPUs that we may use. The far ones are on another socket, if there is one."""
    allowed = os.sched_getaffinity(0)
    nodes = sorted(bench.graph.cpu_nodes, key=lambda node: node.socket == nic.socket)
    cpus = {n.number: tuple(sorted(allowed.intersection(value_or(n.cpus, ())))) for n in nodes}
    near = () if nic.numa is None else cpus.pop(nic.numa, ())
    return near, next(filter(None, cpus.values()), ()) if near else ()


class Perftest:
    """The installed build. Its flags depend on its version, and on what it was built with."""

    def __init__(self, bench: Bench, gid_index: int | None) -> None:
        self._bench, self._gid_index = bench, gid_index
        self._programs = {name: bench.find_tool(name, _REMEDY) for name in (_BANDWIDTH, _LATENCY)}
        program = self._programs[_BANDWIDTH]
        self._help = ""
        if isinstance(program, str):
            self._help = bench.run([program, "--help"], limit_s=_HELP_S).stdout

    def lacks(self, trial: Trial) -> Missing | None:
        program = self._programs[_LATENCY if trial.latency else _BANDWIDTH]
        if isinstance(program, Missing):
            return program
        return NO_CUDA if trial.on_gpu and "--use_cuda=" not in self._help else None

    @property
    def binds_one_address(self) -> bool:
        return "--bind_source_ip" in self._help

    def _command(self, lane: Lane, trial: Trial, tcp_port: int) -> list[str]:
        program = self._programs[_LATENCY if trial.latency else _BANDWIDTH]
        command = [str(program), "-d", lane.nic.label, "-i", str(lane.port), "-p", str(tcp_port)]
        if trial.latency:
            command += ["-F", "-s", str(_SMALL_BYTES), "-n", str(_SMALL_MESSAGES)]
        else:
            each = _MESSAGES // trial.queue_pairs
            command += ["-F", "-s", str(_MESSAGE_BYTES), "-n", str(each)]
            command += ["-q", str(trial.queue_pairs), "-N", "--report_gbits"]
        if self._gid_index is not None:
            command += ["-x", str(self._gid_index)]
        if trial.on_gpu:
            command.append("--use_cuda=0")  # It is shown the lane's GPU alone.
            modules = value_or(self._bench.snapshot.host.modules, _PEER_MEMORY_MODULES)
            if set(_PEER_MEMORY_MODULES).isdisjoint(modules) and "--use_cuda_dmabuf" in self._help:
                command.append("--use_cuda_dmabuf")
        return command

    def _start(self, lane: Lane, trial: Trial, command: list[str]) -> Child:
        with on_cpus(lane.cpus(trial)):
            return self._bench.start(command, lane.plan.variables)

    def client(self, lane: Lane, trial: Trial, address: str, tcp_port: int) -> Child:
        return self._start(lane, trial, [*self._command(lane, trial, tcp_port), address])

    @contextlib.contextmanager
    def server(
        self, lane: Lane, trial: Trial, address: str, tcp_port: int, limit_s: float
    ) -> Iterator[Reading[Child]]:
        """Once it listens, or why it does not."""
        command = self._command(lane, trial, tcp_port)
        flags = [flag for flag in ("--bind_source_ip", "--source_ip") if flag in self._help]
        command += [f"{flag}={address}" for flag in flags[:1]]
        if _is_taken(address, tcp_port):
            yield Missing(Why.FAILED, f"TCP port {tcp_port} is in use", "choose another --port")
            return
        end = time.monotonic() + limit_s
        with self._start(lane, trial, command) as child:
            while child.is_running and time.monotonic() < end:
                if _is_taken(address, tcp_port):
                    yield child
                    return
                time.sleep(_POLL_S)
            output = child.finish(0)
            reason = Missing(Why.FAILED, f"perftest's server did not start: {output.last_words}")
            yield reason if output.trouble is None else output.trouble


def free_port(address: str) -> int:
    with socket.socket() as trial:
        trial.bind((address, 0))
        return int(trial.getsockname()[1])


def _is_taken(address: str, port: int) -> bool:
    """Connecting would use up the one client that it accepts. A reusable bind disturbs nothing."""
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((address, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False
