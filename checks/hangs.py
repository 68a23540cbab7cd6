"""Reads that never returned. One that was merely slow is our failure, and no finding."""

from collections.abc import Iterator

from nodevet.checks.driver import DRIVER
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.registry import each_gpu, rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Why, is_missing
from nodevet.model.snapshot import Stall

_SHORTEST_HANG_S = 0.4  # Below this, a busy machine can look the same.
_AREAS_WITH_OWN_RULE = ("driver", "gpu", "pci", "nic", "users")


def _hangs(node: Node, area: str | None) -> list[Stall]:
    return [
        stall
        for stall in node.snapshot.stalls
        if (stall.area == area if area else stall.area not in _AREAS_WITH_OWN_RULE)
        and stall.seconds > max(stall.timeout_s / 2, _SHORTEST_HANG_S)
    ]


def _evidence(stall: Stall) -> list[Evidence]:
    return [Evidence(stall.call, f"no answer after {stall.seconds:.1f} s")]


def _was_timed(node: Node) -> bool:
    """Saved text cannot show a hang, or the lack of one."""
    return node.snapshot.timeout_s is not None


@rule("driver.hung")
def driver_hung(node: Node) -> Iterator[Outcome]:
    state = node.snapshot.driver.state
    if stalls := _hangs(node, "driver"):
        yield Fault(DRIVER, "the NVIDIA driver does not answer", _evidence(stalls[0]))
    elif not _was_timed(node) or node.has_no_gpu:
        yield NOT_APPLICABLE
    else:
        yield state if isinstance(state, Missing) else PASS


@rule("gpu.hung")
def gpu_hung(node: Node) -> Iterator[Outcome]:
    stalls = {stall.name: stall for stall in _hangs(node, "gpu") if not stall.queued}

    def check(gpu: Gpu, node: Node) -> Outcome:
        if stall := stalls.get(str(gpu.index)):
            return Fault(node.gpu_subject(gpu), "a call to the GPU hangs", _evidence(stall))
        if gpu.trouble is not None and not is_missing(gpu.trouble, Why.LOST):
            return gpu.trouble
        return PASS

    return each_gpu(node, check) if _was_timed(node) else iter([NOT_APPLICABLE])


@rule("pcie.hung")
def pci_hung(node: Node) -> Iterator[Outcome]:
    for stall in _hangs(node, "pci"):
        subject = node.subject_at(stall.name or None, "PCI device")
        yield Fault(subject, "a read from the device hangs", _evidence(stall))
    yield PASS if _was_timed(node) and node.pci.devices else NOT_APPLICABLE


@rule("ib.hung")
def nic_hung(node: Node) -> Iterator[Outcome]:
    for stall in _hangs(node, "nic"):
        nic = next((nic for nic in node.all_nics if nic.name == stall.name), None)
        subject = node.port_subject(nic) if nic else Subject(stall.name or "RDMA adapters")
        yield Fault(subject, "a read from the adapter hangs", _evidence(stall))
    yield PASS if _was_timed(node) and node.nics else NOT_APPLICABLE


@rule("host.hung")
def host_hung(node: Node) -> Iterator[Outcome]:
    for stall in _hangs(node, None):
        if stall.name:
            yield Fault(Subject(stall.name), "a read from the device hangs", _evidence(stall))
        else:
            advice = "run the check again, and reboot if the read still hangs"
            summary = "a read from the kernel hangs"
            yield Fault(
                Subject("host"), summary, _evidence(stall), Severity.WARN, Action.WATCH, advice
            )
    yield PASS if _was_timed(node) else NOT_APPLICABLE
