"""Who is on each GPU, and whether they run beside it."""

from collections.abc import Callable
from typing import NamedTuple

from nodevet.model.cpus import format_list
from nodevet.model.gpu import GpuProcess
from nodevet.model.history import Workload
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.report.page import name_range
from nodevet.report.topo_outline import cpu_list
from nodevet.tui.figures import GIB, figure
from nodevet.tui.ink import Command, Line, say
from nodevet.tui.shown import GpuRow, Shown
from nodevet.tui.table import Column, Table
from nodevet.tui.views.base import Sheet, View

_NOT_RECORDED = Missing(Why.ABSENT, "not recorded")


class _Row(NamedTuple):
    on: GpuRow
    process: GpuProcess
    workload: Workload | None


def _rows(shown: Shown) -> list[_Row]:
    rows = []
    for on in shown.gpus:
        jobs = {each.pid: each for each in shown.frame.workloads if each.gpu == on.key}
        rows += [_Row(on, p, jobs.pop(p.pid, None)) for p in value_or(on.gpu.processes, ())]
        for job in jobs.values():
            name, user = job.name or UNTOLD, job.user or UNTOLD
            process = GpuProcess(pid=job.pid, name=name, user=user, cpus=_NOT_RECORDED)
            rows.append(_Row(on, process, job))
    return rows


def _placement(shown: Shown, process: GpuProcess, homes: set[int | None]) -> Line:
    """A process that holds several GPUs may run beside any of them."""
    graph = shown.graph
    if len(graph.cpu_nodes) == 1 and not isinstance(shown.snapshot.numa_nodes, Missing):
        return say("✔ one NUMA node", "pass")
    if isinstance(process.cpus, Missing):
        return say(f"? {process.cpus.detail}", "unknown")
    cpus_of = {node.number: set(value_or(node.cpus, ())) for node in graph.numa_nodes}
    local = {cpu for number, cpus in cpus_of.items() if number in homes for cpu in cpus}
    if not local:
        return say("? the GPU's node is unknown", "unknown")
    wanted = format_list(home for home in homes if home is not None)
    memory = set(value_or(process.memory_nodes, ()))
    if local.isdisjoint(process.cpus):
        used = format_list(n for n, cpus in cpus_of.items() if not cpus.isdisjoint(process.cpus))
        return say(f"▲ WRONG: on {used}, not {wanted}", "warn")
    if memory and memory.isdisjoint(homes):
        return say(f"▲ WRONG: memory on {format_list(memory)}, not {wanted}", "warn")
    if local.issuperset(process.cpus):
        return say(f"✔ on node {wanted}", "pass")
    return say(f"· not held to node {wanted}", "info")


def _job(row: _Row) -> Line:
    job = row.workload and (row.workload.slurm_job or row.workload.pod)
    return say(job) if job else say("-", "dim")


class Processes(View):
    title = "Processes"
    hints = (("choose", "its GPU"),)

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        rows = _rows(shown)
        self.offer(len(rows))
        unread: dict[str, list[str]] = {}
        for on in shown.gpus:
            reading = on.gpu.processes if on.gpu.trouble is None else on.gpu.trouble
            if isinstance(reading, Missing):
                unread.setdefault(reading.detail, []).append(on.label)
        notes = [say(f" ? {name_range(on)}: {why}", "unknown") for why, on in unread.items()]
        if not rows:
            nothing = "No process is using a GPU." if shown.gpus else "No GPU to show."
            return Sheet(notes or [say(f" {nothing}", "dim")])
        numa = {part.label: part.numa for part in shown.graph.gpus}
        homes: dict[int, set[int | None]] = {}
        for row in rows:
            homes.setdefault(row.process.pid, set()).add(numa[row.on.label])
        longest = 12 if width < 120 else 36
        columns: list[tuple[Column, Callable[[_Row], Line]]] = [
            (Column("GPU"), lambda row: say(row.on.label, "bold")),
            (Column("PID", right=True), lambda row: say(str(row.process.pid))),
            (Column("user", most=longest), lambda row: figure(row.process.user)),
            (Column("job", most=longest), _job),
            (Column("process", most=longest), lambda row: figure(row.process.name)),
            (
                Column("memory", right=True),
                lambda row: figure(row.process.memory_bytes, lambda size: f"{size / GIB:.1f}G"),
            ),
            (Column("CPUs", spare=1, most=24), lambda row: figure(row.process.cpus, cpu_list)),
            (
                Column("NUMA placement", 24),
                lambda row: _placement(shown, row.process, homes[row.process.pid]),
            ),
        ]
        titles, *lines = Table(columns).lines(rows, width - 1)
        body = [self.choice(number, line, width) for number, line in enumerate(lines)]
        return Sheet(body, [say(" ") + titles], notes[:3], self.cursor)

    def choose(self, shown: Shown) -> Command | None:
        rows = _rows(shown)
        return Command("device", rows[self.cursor].on.key) if self.cursor < len(rows) else None
