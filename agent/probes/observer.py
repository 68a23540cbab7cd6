"""Samples the node while a load runs, in a process that is never waited for."""

import copy
import mmap
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from nodevet.agent.collectors import rdma
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.collectors.workers import keep_only
from nodevet.agent.probes.child import die_with_parent
from nodevet.agent.probes.load_tally import LoadTally
from nodevet.model.gpu import Gpu
from nodevet.model.metrics import Series, port_key
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot

_PERIOD_S = 0.5
_PUBLISH_S = 0.1
_FIRST_SAMPLE_S = 5  # A load that ends sooner is still seen once, if the driver answers.
_SLOT_BYTES = 16 << 20  # Only the pages that are written cost memory.
_SLOT, _READY = 0, 1  # The bytes at the start of the shared memory.


class Observer:
    """The child writes its tally to two slots in turn, so one is always whole."""

    def __init__(self, tree: DirectoryTree, before: Snapshot, busy_percent: float) -> None:
        self._tally = LoadTally(before, busy_percent)
        self._shared = mmap.mmap(-1, 3 * _SLOT_BYTES)
        self._changed = False
        self._lock = threading.Lock()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the pid can be reused.
        self._pid = os.fork()
        if not self._pid:
            self._observe(tree, before)

    def wait_until_sampling(self, deadline: float) -> None:
        end = min(deadline, time.monotonic() + _FIRST_SAMPLE_S)
        while not self._shared[_READY] and time.monotonic() < end:
            time.sleep(0.01)

    def so_far(self) -> LoadTally:
        """A copy. The child stands still meanwhile, so that it cannot reuse the slot."""
        os.kill(self._pid, signal.SIGSTOP)
        try:
            if not (slot := self._shared[_SLOT]):
                return copy.deepcopy(self._tally)
            self._shared.seek(slot * _SLOT_BYTES)
            tally: LoadTally = pickle.load(self._shared)
            return tally
        finally:
            os.kill(self._pid, signal.SIGCONT)

    def reap_others(self) -> None:
        """Nothing waits for the processes that read the node, and a burn-in starts thousands."""
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != self._pid:
            os.waitpid(ended.si_pid, 0)

    def stop(self) -> LoadTally:
        with self._shared:
            tally = self.so_far()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, os.WNOHANG)
        return tally

    def _observe(self, tree: DirectoryTree, before: Snapshot) -> NoReturn:
        try:
            os.setpgid(0, 0)  # Ctrl-C is for the load.
            die_with_parent(signal.SIGKILL)
            keep_only(os.open(os.devnull, os.O_RDONLY))
            readers = [partial(self._read_ports, tree, before), *self._gpu_readers(tree, before)]
            first_done = [threading.Event() for _ in readers]
            # A thread each, so that one hung GPU hides no other.
            for reader, done in zip(readers, first_done, strict=True):
                threading.Thread(target=_repeat, args=(reader, done), daemon=True).start()
            while True:
                ready = all(done.is_set() for done in first_done)
                self._publish()
                self._shared[_READY] = ready
                time.sleep(_PUBLISH_S)
        finally:
            os._exit(0)

    def _publish(self) -> None:
        with self._lock:
            if not self._changed:
                return
            self._changed, data = False, pickle.dumps(self._tally)
        slot = self._shared[_SLOT] % 2 + 1
        self._shared[slot * _SLOT_BYTES : slot * _SLOT_BYTES + len(data)] = data
        self._shared[_SLOT] = slot

    def _gpu_readers(self, tree: DirectoryTree, before: Snapshot) -> list[Callable[[float], None]]:
        from nodevet.agent.collectors.nvml.gate import call
        from nodevet.agent.service.watch_gpu import GpuWatch

        indexes = [g.index for g in value_or(before.gpus, ()) if g.trouble is None]
        if not indexes or isinstance(call("nvmlInit"), Missing):
            return []

        def read(watch: GpuWatch, seconds: float) -> None:
            if states := [each for each in watch.task.read() if isinstance(each, Gpu)]:
                with self._lock:
                    self._tally.add(states[-1], seconds)
                    self._changed = True

        watches = (GpuWatch(tree, n, lambda *_: None) for n in indexes if n is not None)
        return [partial(read, watch) for watch in watches]

    def _read_ports(self, tree: DirectoryTree, before: Snapshot, _: float) -> None:
        for nic in value_or(before.nics, ()):
            for port in nic.ports:
                state = rdma.read_state(tree, f"{rdma.ADAPTERS}/{nic.name}/ports/{port.number}")
                if not isinstance(state, Missing):
                    series = Series("ib.active", port_key(nic, port))
                    with self._lock:
                        self._tally.count([(series, state is PortState.ACTIVE)])
                        self._changed = True


def _repeat(read: Callable[[float], None], done: threading.Event) -> None:
    last = time.monotonic()
    while True:
        now = time.monotonic()
        read(now - last)
        last = now
        done.set()
        time.sleep(max(0.0, now + _PERIOD_S - time.monotonic()))
