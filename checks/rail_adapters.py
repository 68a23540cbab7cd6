"""Network adapters that should sit beside the GPUs, and have left the PCI bus."""

from collections.abc import Iterator

from nodevet.checks.absences import (
    adapter_on,
    cards_by_switch,
    missing_adapter,
    rail_adapters,
    switches_short_of_adapters,
)
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.registry import rule
from nodevet.model.findings import Evidence, Severity
from nodevet.model.pci import Role, card_of
from nodevet.model.reading import Missing, Why

_FEWEST_SWITCHES_TO_COMPARE = 4
_SUMMARY = "the adapter is missing from the PCI bus"


@rule("ib.rail-missing")
def rail_missing(node: Node) -> Iterator[Outcome]:
    adapters, expected = rail_adapters(node), node.expect.rail_adapters
    gpus = cards_by_switch(node, node.pci.with_role(Role.GPU))
    if expected is None and not (adapters and gpus):
        yield NOT_APPLICABLE
        return
    if not node.is_complete("pci"):
        yield Missing(Why.ABSENT, "the evidence does not list the whole PCI bus")
        return
    by_switch = cards_by_switch(node, adapters)
    beside = sum(count for switch, count in by_switch.items() if switch and switch in gpus)
    # An adapter whose GPU has left the bus is on a switch with no GPU, and is still there.
    gpus_gone = gpus.total() < (node.expect.gpus or 0)
    found = by_switch.total() if gpus_gone or not beside else beside
    short = switches_short_of_adapters(node) if beside else []
    if expected is not None and found < expected:
        source, severity = node.expectations.basis("rail_adapters")
        evidence = [Evidence("adapters for the GPUs", str(found), str(expected), source)]
        summary = (
            _SUMMARY if len(short) == 1 else f"only {found} of {expected} adapters are present"
        )
        severity = Severity.FAIL if _siblings_prove(node, short) else severity
        yield Fault(missing_adapter(node), summary, evidence, severity)
    elif _siblings_prove(node, short):
        usual = max(by_switch[switch] for switch in gpus)
        for switch in short:
            evidence = [
                Evidence(
                    "adapters on the switch", str(by_switch[switch]), f"{usual}, as on its siblings"
                )
            ]
            yield Fault(adapter_on(node, switch), _SUMMARY, evidence)
    elif not beside and gpus.total() >= 8 and _is_one_short(node, found, gpus.total()):
        share = "one for each GPU" if found + 1 == gpus.total() else "an even share for each GPU"
        evidence = [Evidence("adapters", str(found), f"{found + 1}, {share}")]
        summary = "one GPU's adapter seems to be missing"
        yield Fault(missing_adapter(node), summary, evidence, Severity.WARN)
    else:
        yield PASS


def _is_one_short(node: Node, adapters: int, gpus: int) -> bool:
    """Clouds also give several adapters to each GPU, or one to each pair."""
    if node.host.virtual is not True:
        return adapters + 1 == gpus
    return (adapters + 1) % gpus == 0 or 2 * (adapters + 1) == gpus


def _siblings_prove(node: Node, short: list[str]) -> bool:
    """Some switches lack the adapter that the rest have, and it is not just in another slot."""
    gpus = cards_by_switch(node, node.pci.with_role(Role.GPU))
    adapters = rail_adapters(node)
    by_switch = cards_by_switch(node, adapters)
    if not short or len(gpus) < _FEWEST_SWITCHES_TO_COMPARE:
        return False
    # More than one for each GPU is a spare or a storage adapter, which need not be everywhere.
    if any(by_switch[switch] >= gpus[switch] for switch in short):
        return False
    strays = {
        card_of(device.address)
        for device in adapters
        if node.pci.outermost_switch(device.address) not in gpus
    }
    # The same gap on each socket is how the server was built.
    sockets = {node.pci.numa_node(switch) for switch in short}
    return len(strays) != len(short) and not len(short) == len(sockets) > 1
