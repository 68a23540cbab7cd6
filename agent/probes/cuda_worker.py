"""The process that uses CUDA. It announces each step, so that a hang or a crash has a name."""

import os
import resource
from collections.abc import Callable, Iterable, Iterator
from statistics import median_high

import msgspec

from nodevet.agent.probes import cuda_messages as errors
from nodevet.agent.probes.cuda_driver import Cuda, CudaError, Device
from nodevet.agent.probes.cuda_messages import (
    Began,
    Ended,
    Failed,
    Finished,
    Message,
    Plan,
    Step,
    Task,
)
from nodevet.agent.probes.cuda_pattern import HostBuffers

_BLOCK = 64 << 20  # One copy: larger than a GPU's cache, and enough to fill an NVLink.
_BLOCK_UNIT = 1 << 16
_FEWEST_BLOCKS = 256  # A small GPU gets smaller blocks.
_SHARE_OF_FREE = 0.9
_SECOND_LOOK = 0.9  # A figure below this share of the others' is measured again.


def _tell(message: Message) -> None:
    os.write(1, msgspec.json.encode(message) + b"\n")


class Worker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._step = Step(Task.START)
        self._devices: dict[int, Device] = {}
        self._host: HostBuffers | None = None
        self._dropped: set[int] = set()
        self._results: list[Ended] = []

    def run(self) -> None:
        try:
            self._begin(self._step)
            self._cuda = Cuda()
            sizes = [self._cuda.call("cuDeviceTotalMem", d) for d in self._cuda.devices.values()]
            units = min(sizes, default=0) // _FEWEST_BLOCKS // _BLOCK_UNIT
            self._size = min(_BLOCK, max(1, units) * _BLOCK_UNIT)
            self._take(self._plan.steps)
            self._take(dict.fromkeys(_slow_steps(self._results)))
        except CudaError as error:
            _tell(Failed(self._step, error.call, error.name, error.detail))
        else:
            _tell(Finished())

    def _begin(self, step: Step) -> None:
        self._step = step
        _tell(Began(step))

    def _take(self, steps: Iterable[Step]) -> None:
        work: dict[Task, Callable[..., Ended]] = {
            Task.HOST: self._host_copies,
            Task.MEMORY: self._memory,
            Task.PEER: self._peer,
        }
        for step in steps:
            if self._dropped.intersection(step.gpus):
                continue
            try:
                devices, host = self._open(step)
                self._begin(step)
                result = work[step.task](host, *devices)
            except CudaError as error:
                if error.name not in errors.REFUSALS:
                    raise
                _tell(Failed(self._step, error.call, error.name))
                if self._step.task is not Task.PEER:
                    self._dropped.update(self._step.gpus)
                continue
            _tell(result)
            self._results.append(result)
            if result.wrong and step.task is not Task.PEER:  # It would spoil its pairs' data too.
                self._dropped.update(step.gpus)

    def _open(self, step: Step) -> tuple[list[Device], HostBuffers]:
        for gpu in step.gpus:
            if gpu not in self._devices:
                self._begin(Step(Task.OPEN, (gpu,)))
                handle = self._cuda.devices.get(self._plan.targets[gpu].uuid.lower())
                if handle is None:
                    raise CudaError("cuDeviceGetUuid", errors.UNLISTED)
                self._devices[gpu] = Device(self._cuda, handle, self._size)
        devices = [self._devices[gpu] for gpu in step.gpus]
        target, host = self._plan.targets[step.gpus[0]], self._host
        if host is None or (step.task is Task.HOST and host.numa != target.numa):
            self._begin(Step(Task.OPEN, step.gpus[:1]))
            devices[0].use()
            self._host = None
            if host:
                host.free()
            host = self._host = HostBuffers(self._cuda, target, self._size)
        return devices, host

    def _host_copies(self, host: HostBuffers, gpu: Device) -> Ended:
        gpu.use()
        gpu.clear(gpu.inbox)
        host.clear()
        rates = {
            "host_to_device": gpu.rate(lambda: gpu.send(gpu.inbox, host.pattern(0))),
            "device_to_host": gpu.rate(lambda: gpu.fetch(host.back, gpu.inbox)),
        }
        wrong, clock = host.difference(0), self._cuda.by_host_clock
        return Ended(self._step, rates, wrong, local=host.local, by_host_clock=clock)

    def _memory(self, host: HostBuffers, gpu: Device) -> Ended:
        gpu.use()
        room = int(self._cuda.call("cuMemGetInfo") * _SHARE_OF_FREE)
        wanted = min(room, self._plan.memory_bytes or room)
        blocks = [gpu.outbox, gpu.inbox]
        for _ in self._moving(range(len(blocks), wanted // self._size)):
            try:
                blocks.append(gpu.allocate())
            except CudaError as error:
                if error.name != errors.OUT_OF_MEMORY:
                    raise
                break
        # The pattern and its inverse set every bit both ways, and leave the pattern for later.
        wrong = ""
        for inverse in (True, False):
            host.fill(inverse)
            wrong = wrong or self._write_and_read(host, gpu, blocks)
        for number in self._moving(range(2, len(blocks))):
            self._cuda.call("cuMemFree", blocks[number])
        return Ended(self._step, wrong=wrong, checked_bytes=len(blocks) * self._size)

    def _write_and_read(self, host: HostBuffers, gpu: Device, blocks: list[object]) -> str:
        """All is written before any is read, so that the data comes from memory and not a cache."""
        for number in self._moving(range(len(blocks))):
            gpu.send(blocks[number], host.pattern(number))
            gpu.wait()
        for number in self._moving(range(len(blocks))):
            gpu.fetch(host.back, blocks[number])
            gpu.wait()
            if wrong := host.difference(number, number * self._size):
                return wrong
        return ""

    def _moving(self, numbers: range) -> Iterator[int]:
        for number in numbers:
            if number % 4 == 3:
                _tell(Began(self._step))
            yield number

    def _peer(self, host: HostBuffers, sender: Device, receiver: Device) -> Ended:
        call, number = self._cuda.call, len(self._results)  # No pair's data is like the last's.
        ways = ((sender, receiver), (receiver, sender))
        direct = all(call("cuDeviceCanAccessPeer", one.handle, two.handle) for one, two in ways)
        # Access is for one pair at a time: without NVSwitches a GPU can have only eight peers.
        opened = []
        try:
            for one, two in ways if direct else ():
                one.use()
                call("cuCtxEnablePeerAccess", two.context, 0)
                opened.append((one, two))
            receiver.use()
            receiver.clear(receiver.inbox)
            receiver.wait()
            sender.use()
            sender.send(sender.outbox, host.pattern(number))
            rate = sender.rate(lambda: sender.send_to(receiver))
            receiver.use()
            receiver.fetch(host.back, receiver.inbox)
            receiver.wait()
        except CudaError as error:
            if error.name in errors.REFUSALS:
                self._close(opened)
            raise
        self._close(opened)
        return Ended(self._step, {"peer_to_peer": rate}, host.difference(number), direct=direct)

    def _close(self, ways: list[tuple[Device, Device]]) -> None:
        for one, two in ways:
            one.use()
            self._cuda.call("cuCtxDisablePeerAccess", two.context)


def _slow_steps(results: list[Ended]) -> Iterator[Step]:
    """One bad moment must not fail a node, so these get a second try when the rest is done."""
    rates: dict[str, dict[Step, float]] = {}
    for result in results:
        for name, rate in result.rates.items() if result.direct else ():
            rates.setdefault(name, {})[result.step] = rate
    for like in rates.values():
        floor = median_high(like.values()) * _SECOND_LOOK
        yield from (step for step, rate in like.items() if rate < floor)


def main(plan: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Worker(msgspec.json.decode(plan, type=Plan)).run()
    os._exit(0)  # The kernel frees everything, and CUDA's own clean-up can hang after an error.
