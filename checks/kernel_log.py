"""The kernel log itself: how much of it we have, and who wrote it."""

from collections.abc import Iterator

from nodevet.checks.logged import judge_events, quote
from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.registry import rule
from nodevet.model.events import Kind
from nodevet.model.findings import Subject
from nodevet.model.reading import Missing, Why


@rule("log.coverage")
def coverage(node: Node) -> Iterator[Outcome]:
    log = node.snapshot.log
    if isinstance(log, Missing):
        yield log
    else:
        yield Missing(Why.ABSENT, log.gap) if log.gap else PASS


@rule("log.injected")
def injected(node: Node) -> Iterator[Outcome]:
    summary = "a program wrote a fault line, which is not held against the node"
    return judge_events(
        node,
        node.events(Kind.INJECTED),
        lambda events: Fault(Subject("kernel log"), summary, [quote(events)]),
    )
