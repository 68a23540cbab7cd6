"""Saved evidence that we could not read, or could read only in part."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import Outcome, Unread
from nodevet.checks.registry import rule
from nodevet.model.reading import Missing, Why

_UNRECOGNISED = Missing(
    Why.FAILED, "nothing in it was recognised", "nodevet check --help lists what can be read"
)


@rule("evidence.readable")
def readable(node: Node) -> Iterator[Outcome]:
    """Never a pass: reading a file is no finding about the node."""
    for each in node.snapshot.inputs:
        if each.format is None:
            reason = Missing(Why.FAILED, each.incomplete) if each.incomplete else _UNRECOGNISED
            yield Unread(reason, each.name, blinding=True)
        elif each.incomplete:
            yield Unread(Missing(Why.ABSENT, f"incomplete: {each.incomplete}"), each.name)
