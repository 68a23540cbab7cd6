"""NUMA nodes, and whether work and interrupts stay on the right one."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.registry import rule
from nodevet.model.cpus import format_list
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.gpu import GpuProcess
from nodevet.model.reading import UNTOLD, Missing, Why, is_missing, value_or
from nodevet.topology.graph import Part

_GIB = 1 << 30


def _one_node_or_unknown(node: Node) -> Outcome | None:
    """None where there are several NUMA nodes and a GPU, so that locality matters."""
    if node.has_no_gpu:
        return NOT_APPLICABLE
    if isinstance(node.snapshot.numa_nodes, Missing):
        return node.snapshot.numa_nodes
    return None if len(node.graph.cpu_nodes) > 1 and node.graph.gpus else NOT_APPLICABLE


def _cpus(node: Node, *numbers: int | None) -> set[int]:
    return {
        cpu for n in node.graph.numa_nodes if n.number in numbers for cpu in value_or(n.cpus, ())
    }


@rule("affinity.numa-unknown")
def numa_unknown(node: Node) -> Iterator[Outcome]:
    if (outcome := _one_node_or_unknown(node)) is not None or node.host.virtual is True:
        yield NOT_APPLICABLE if outcome is None else outcome
        return
    for gpu in node.graph.gpus:
        device = node.pci.devices.get(gpu.pci or "")
        if gpu.numa is not None:
            yield PASS
        elif device and is_missing(device.numa_node, Why.UNSUPPORTED):
            evidence = [Evidence("numa_node", "-1", "a node's number", device.cite("numa_node"))]
            yield Fault(node.part_subject(gpu), "the firmware gives the GPU no NUMA node", evidence)
        else:
            yield Unread(UNTOLD, gpu.label)


@rule("affinity.numa-memory")
def numa_memory(node: Node) -> Iterator[Outcome]:
    if (outcome := _one_node_or_unknown(node)) is not None:
        yield outcome
        return
    nodes = [each for each in node.graph.cpu_nodes if not isinstance(each.cpus, Missing)]
    largest = max((value_or(each.memory_bytes, 0) for each in nodes), default=0)
    for each in nodes:
        size = each.memory_bytes
        if isinstance(size, Missing):
            yield Unread(size, f"NUMA node {each.number}")
        elif size * 100 >= largest * node.thresholds.numa_memory_percent:
            yield PASS
        else:
            seen, most = f"{size / _GIB:,.0f} GiB", f"{largest / _GIB:,.0f} GiB"
            evidence = [Evidence("memory", seen, f"{most}, as the largest has", each.source)]
            severity = Severity.INFO if node.host.virtual is True else None
            yield Fault(
                Subject(f"NUMA node {each.number}"), f"has {seen} of {most}", evidence, severity
            )


@rule("affinity.process")
def process_placement(node: Node) -> Iterator[Outcome]:
    if (outcome := _one_node_or_unknown(node)) is not None:
        yield outcome
        return
    jobs: dict[int, tuple[GpuProcess, list[Part]]] = {}
    for part in node.graph.gpus:
        gpu = node.graph.readings(part)
        processes = gpu.processes if gpu else UNTOLD
        if isinstance(processes, Missing):
            yield Unread(processes, part.label)
        for process in value_or(processes, ()) if part.numa is not None else ():
            jobs.setdefault(process.pid, (process, []))[1].append(part)
    for process, gpus in jobs.values():
        yield _placement(process, gpus, node)


def _placement(process: GpuProcess, gpus: list[Part], node: Node) -> Outcome:
    """A process that holds several GPUs may run beside any of them."""
    if isinstance(process.cpus, Missing):
        return Unread(process.cpus, gpus[0].label)
    homes = {gpu.numa for gpu in gpus}
    local, cpus = node.once(_cpus, *homes), set(process.cpus)
    memory = set(value_or(process.memory_nodes, ()))
    if not local:
        return Unread(UNTOLD, gpus[0].label)
    far_memory = bool(memory) and memory.isdisjoint(homes)
    if cpus <= local and not far_memory:
        return PASS
    who = f"process {process.pid} ({value_or(process.name, 'unnamed')})"
    evidence = [Evidence(f"CPUs of {who}", format_list(cpus), format_list(local))]
    if far_memory:
        wanted = format_list(home or 0 for home in homes)
        evidence.append(Evidence("its memory nodes", format_list(memory), wanted))
    subject = node.part_subject(gpus[0])
    if far_memory or cpus.isdisjoint(local):
        return Fault(subject, "its process is pinned to another NUMA node", evidence)
    return Fault(
        subject, "its process is not held to its NUMA node", evidence, Severity.INFO, Action.NONE
    )


@rule("affinity.interrupts")
def interrupts(node: Node) -> Iterator[Outcome]:
    if (outcome := _one_node_or_unknown(node)) is not None:
        yield outcome
        return
    for nic in node.graph.nics:
        device, local = node.pci.devices.get(nic.pci or ""), node.once(_cpus, nic.numa)
        targets = device.interrupt_cpus if device else UNTOLD
        if not local:
            yield NOT_APPLICABLE
        elif isinstance(targets, Missing):
            yield Unread(targets, nic.label)
        # Drivers give each CPU one interrupt, the local CPUs first, so many are remote by design.
        elif (near := sum(cpu in local for cpu in targets)) * 2 >= min(len(targets), len(local)):
            yield PASS
        else:
            evidence = [Evidence("on its own node", f"{near} of {len(targets)}", source="procfs")]
            yield Fault(node.part_subject(nic), "its interrupts go to another NUMA node", evidence)
