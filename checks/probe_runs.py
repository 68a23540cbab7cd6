"""What holds for every probe: it ran, nothing broke, and the data came back whole."""

from collections.abc import Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome, Unread
from nodevet.checks.registry import rule
from nodevet.model.findings import Evidence, Subject
from nodevet.model.probes import Mishap, ProbeRun
from nodevet.model.reading import Missing, Why, is_missing

_ON_DEVICES = ("gpu", "nvlink", "nccl", "ib")


def probed_subject(node: Node, device: str, pci: str | None) -> Subject:
    """The part that a figure or an error names, with all that the node tells of it."""
    if pci is not None and (node.gpu_at(pci) or pci in node.pci.devices):
        return node.subject_at(pci, "device")
    return Subject(device or "node", pci)


def _faults(node: Node, run: ProbeRun, kind: Mishap) -> list[Fault]:
    return [
        Fault(
            probed_subject(node, error.device, error.pci),
            error.summary,
            [Evidence(run.tool, error.seen or error.summary, source=error.source or run.source)],
            advice=error.advice or None,
        )
        for error in run.errors
        if error.kind is kind
    ]


@rule("probe.completed")
def completed(node: Node) -> Iterator[Outcome]:
    runs = node.snapshot.probes
    told = {run.probe for run in runs if run.has_figures}
    for run in runs:
        faults = _faults(node, run, Mishap.OTHER)
        yield from faults
        if run.trouble is not None:
            if run.essential or not is_missing(run.trouble, Why.UNSUPPORTED):
                # The part that did not answer in time may be the one that hangs.
                late = run.probe in _ON_DEVICES and is_missing(run.trouble, Why.TIMED_OUT)
                blinding = run.essential and (late or run.probe not in told)
                yield Unread(run.trouble, run.tool, blinding=blinding)
        elif not faults:
            yield PASS
        elif run.essential and run.probe not in told:
            yield Unread(Missing(Why.FAILED, "it measured nothing"), run.tool, blinding=True)


def _clean_or_faults(node: Node, kind: Mishap) -> Iterator[Outcome]:
    for run in node.snapshot.probes:
        if faults := _faults(node, run, kind):
            yield from faults
        elif run.verified if kind is Mishap.WRONG_DATA else run.has_figures:
            yield PASS


@rule("probe.wrong-data")
def wrong_data(node: Node) -> Iterator[Outcome]:
    return _clean_or_faults(node, Mishap.WRONG_DATA)


@rule("probe.device-failed")
def device_failed(node: Node) -> Iterator[Outcome]:
    return _clean_or_faults(node, Mishap.DEVICE)
