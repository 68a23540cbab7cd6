"""The sysfs worker's plan: port states at every interval, and the rest less often."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors import rdma
from nodevet.agent.collectors.live import tree_tasks
from nodevet.agent.collectors.tasks import Key, Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service import periods
from nodevet.agent.service.follow_log import follow_log
from nodevet.agent.service.messages import Order
from nodevet.agent.service.rounds import Timer
from nodevet.model.rdma import Nic

_BMC_PATIENCE_S = 200  # As a check's timeout, of which the BMC gets an eighth.


class SysfsWatch:
    def __init__(
        self, tree: DirectoryTree, values: Mapping[Key, object], send: Callable[[object], None]
    ) -> None:
        self._tree, self._values = tree, values
        self._tasks = [
            (task, Timer(periods.AREAS_S.get(task.key[0], periods.OTHER_AREAS_S)))
            for task in tree_tasks(tree, _BMC_PATIENCE_S)
        ]
        self._counters = Timer(periods.COUNTERS_S)
        threading.Thread(target=follow_log, args=(tree, send), daemon=True).start()

    def due(self, order: Order) -> list[Task]:
        now = time.monotonic()
        slow = [t for t, timer in self._tasks if timer.is_up(now) or t.key[0] in order.refresh]
        names = self._values.get(("nic", ""))
        if not (order.gauges and isinstance(names, list)) or any(t.key[0] == "nic" for t in slow):
            return slow
        counters = self._counters.is_up(now)
        nics = (self._values.get(("nic", name)) for name in names)
        ports = [
            Task(("nic", nic.name), partial(self._read_ports, nic, counters))
            for nic in nics
            if isinstance(nic, Nic) and nic.ports
        ]
        return [*ports, *slow]

    def _read_ports(self, nic: Nic, counters: bool) -> Iterator[Nic]:
        """Each file is a question to the firmware, so a steady state is all that is asked."""
        tree = self._tree
        ports = {f"{rdma.ADAPTERS}/{nic.name}/ports/{port.number}": port for port in nic.ports}
        if counters or any(
            rdma.read_state(tree, folder) != port.state for folder, port in ports.items()
        ):
            fresh = (
                rdma.with_counters(tree, folder, rdma.read_port(tree, folder, port.number))
                for folder, port in ports.items()
            )
            yield replace(nic, ports=tuple(fresh))
