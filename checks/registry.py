"""The decorators that turn a function into a rule."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from nodevet.checks.node import NicPort, Node
from nodevet.checks.outcome import NOT_APPLICABLE, Outcome, Unread
from nodevet.model.gpu import Gpu
from nodevet.model.reading import UNTOLD, Missing, Why

Check: TypeAlias = Callable[[Node], Iterable[Outcome]]
GpuCheck: TypeAlias = Callable[[Gpu, Node], Outcome]
PortCheck: TypeAlias = Callable[[NicPort, Node], Outcome]

CHECKS: dict[str, Check] = {}


def rule(rule_id: str) -> Callable[[Check], Check]:
    """For a check of the whole node, which yields any number of outcomes."""

    def register(check: Check) -> Check:
        if CHECKS.setdefault(rule_id, check) is not check:
            raise ValueError(f"two checks are named {rule_id}")
        return check

    return register


def gpu_rule(rule_id: str) -> Callable[[GpuCheck], GpuCheck]:
    def register(check: GpuCheck) -> GpuCheck:
        rule(rule_id)(lambda node: each_gpu(node, check))
        return check

    return register


def port_rule(rule_id: str) -> Callable[[PortCheck], PortCheck]:
    def register(check: PortCheck) -> PortCheck:
        rule(rule_id)(lambda node: each_port(node, check))
        return check

    return register


def each_gpu(node: Node, check: GpuCheck) -> Iterator[Outcome]:
    gpus = node.snapshot.gpus
    if node.has_no_gpu:
        yield NOT_APPLICABLE
    elif isinstance(gpus, Missing):
        yield Unread(gpus, blinding=gpus != UNTOLD)
    elif not gpus and node.gpus_on_bus:
        yield Unread(Missing(Why.DENIED, "the driver lists no GPU to us"), blinding=True)
    for gpu in node.gpus:
        outcome = check(gpu, node)
        if isinstance(outcome, Missing):
            hidden = gpu.trouble is not None
            outcome = Unread(outcome if gpu.trouble is None else gpu.trouble, gpu.label, hidden)
        yield outcome


def each_port(node: Node, check: PortCheck) -> Iterator[Outcome]:
    if isinstance(node.snapshot.nics, Missing):
        yield node.snapshot.nics
    for nic in node.nics:
        if nic.trouble is not None and not nic.ports:
            yield Unread(nic.trouble, nic.name)
    for each in node.ports:
        outcome = check(each, node)
        yield Unread(outcome, each.label) if isinstance(outcome, Missing) else outcome
