"""A worker process: `python -m nodevet.agent.service.worker nvml|sysfs ROOT`.

It takes orders on stdin and answers on stdout, and ends when the supervisor has gone.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn, Protocol

from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service.messages import Order, frame, unframe
from nodevet.agent.service.rounds import Rounds


class Watch(Protocol):
    def due(self, order: Order) -> Iterable[Task]: ...


def _watch(kind: str, tree: DirectoryTree, rounds: Rounds, send: Callable[[object], None]) -> Watch:
    if kind == "nvml":
        from nodevet.agent.service.watch_driver import DriverWatch

        return DriverWatch(tree, send)
    from nodevet.agent.service.watch_sysfs import SysfsWatch

    return SysfsWatch(tree, rounds.values, send)


def serve(kind: str, root: str) -> NoReturn:
    output = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # A library that prints must not garble the answers.
    lock = threading.Lock()

    def send(message: object) -> None:
        data = frame(message)
        try:
            with lock:
                output.write(data)
                output.flush()
        except OSError:
            os._exit(0)

    try:
        rounds = Rounds(send)
        watch = _watch(kind, DirectoryTree(root), rounds, send)
        gc.freeze()
        buffer = bytearray()
        while data := os.read(0, 1 << 16):
            buffer += data
            for order in unframe(buffer):
                rounds.run(watch.due(order), order)
    finally:
        os._exit(0)  # A thread that is stuck in the driver would hold up an ordinary exit.


if __name__ == "__main__":
    serve(*sys.argv[1:])
