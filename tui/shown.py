"""A frame, and what several screens work out from it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.model.events import Event, Grade
from nodevet.model.findings import Finding, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.history import Incident
from nodevet.model.metrics import Series, gpu_key, port_key
from nodevet.model.pci import card_of
from nodevet.model.rdma import Nic, Port, PortState
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.topology.graph import Graph
from nodevet.tui.feed import Frame
from nodevet.tui.ink import Line, say

_MARKS = {Severity.FAIL: "✖ FAIL", Severity.WARN: "▲ WARN", Severity.INFO: "· info"}
_BUS_ONLY = Missing(Why.ABSENT, "on the PCI bus, but the driver does not list it")


class GpuRow(NamedTuple):
    label: str
    key: str
    pci: str | None
    gpu: Gpu


class PortRow(NamedTuple):
    label: str
    key: str
    pci: str | None
    nic: Nic
    port: Port


def severity_mark(severity: Severity) -> Line:
    return say(_MARKS[severity], severity.value)


class Shown:
    def __init__(self, frame: Frame, at: float | None) -> None:
        self.frame, self.snapshot, self.report = frame, frame.snapshot, frame.report
        self.at = at  # None unless rewound.
        self.time = frame.snapshot.time if at is None else at
        self.has_past = frame.earliest is not None

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.snapshot)

    @cached_property
    def gpus(self) -> list[GpuRow]:
        listed = self.snapshot.gpus
        trouble = listed if isinstance(listed, Missing) else _BUS_ONLY
        rows = []
        for part in self.graph.gpus:
            gpu = self.graph.readings(part) or Gpu(pci=part.pci or UNTOLD, trouble=trouble)
            rows.append(GpuRow(part.label, gpu_key(gpu), part.pci, gpu))
        return rows

    @cached_property
    def ports(self) -> list[PortRow]:
        return [
            PortRow(
                nic.port_label(port) if nic.ports else nic.name,
                port_key(nic, port),
                value_or(nic.pci, None),
                nic,
                port,
            )
            for nic in sorted(value_or(self.snapshot.nics, ()), key=lambda n: (len(n.name), n.name))
            if not nic.manages_nvswitches
            for port in nic.ports or (Port(number=1),)
        ]

    @cached_property
    def problems(self) -> list[Finding]:
        """In the report's order, so the same one leads here, in `check` and in a drain reason."""
        return [each for each in self.report.findings if each.severity is not Severity.INFO]

    @cached_property
    def incidents(self) -> list[Incident]:
        """As they stood at the moment shown."""
        if (at := self.at) is None:
            return list(self.frame.incidents)
        return [
            replace(each, closed=None, cleared_by="", acknowledged_by="", note="")
            if each.closed is not None and each.closed > at
            else each
            for each in self.frame.incidents
            if each.opened <= at
        ]

    @cached_property
    def events(self) -> list[Event]:
        """The newest first."""
        log = value_or(self.snapshot.log, None)
        told = (each for each in (log.events if log else ()) if each.grade is not Grade.DETAIL)
        return sorted(told, key=lambda each: (each.first.time or 0, each.first.order), reverse=True)

    def device_of(self, event: Event) -> str:
        rows: list[GpuRow | PortRow] = [*self.gpus, *self.ports]
        named = (row.label for row in rows if _same_card(row.pci, event.pci))
        return next(named, None) or event.device or event.pci or "host"

    def findings_on(self, label: str, pci: str | None) -> list[Finding]:
        return [each for each in self.problems if _blames(each, label, pci)]

    def all_findings_on(self, label: str, pci: str | None) -> Iterator[Finding]:
        """Those folded into another fault as well."""
        members = (each for lead in self.problems for each in (lead, *lead.related))
        serious = (each for each in members if each.severity is not Severity.INFO)
        return (each for each in serious if _blames(each, label, pci))

    def findings_above(self, row: GpuRow | PortRow) -> Iterator[Finding]:
        """Those on a switch or a port that the part's traffic goes through."""
        bridges = self.graph.pci.ancestors(row.pci) if row.pci else []
        on_the_path = (each for each in self.problems if each.subject.pci in bridges)
        return (each for each in on_the_path if each.rule.startswith("pcie."))

    def has_finding(self, row: GpuRow | PortRow, *rules: str) -> bool:
        return any(each.rule.startswith(rules) for each in self.all_findings_on(row.label, row.pci))

    def health(self, row: GpuRow | PortRow) -> Line:
        if own := self.findings_on(row.label, row.pci):
            return severity_mark(own[0].severity)
        if any(self.all_findings_on(row.label, row.pci)) or any(self.findings_above(row)):
            return say("→ hit", "warn")  # By a fault that lies elsewhere.
        if isinstance(row, GpuRow):
            signs = (row.gpu.temperature_c, row.gpu.utilization_percent, row.gpu.memory_used_bytes)
            unread = row.gpu.trouble is not None or all(isinstance(s, Missing) for s in signs)
        else:
            unread = row.nic.trouble is not None or isinstance(row.port.state, Missing)
        if unread or any(g.blinding and row.label in g.devices for g in self.report.not_checked):
            return say("?", "unknown")
        if not self.report.statuses:
            return say("-", "dim")
        if isinstance(row, PortRow) and row.port.state is not PortState.ACTIVE:
            return say("- idle", "dim")
        return say("✔ ok", "pass")

    def rate(self, metric: str, key: str, part: str = "") -> float | None:
        return self.frame.rates.get(Series(metric, key, part))

    def nvlink_rate(self, row: GpuRow) -> float | None:
        links = value_or(row.gpu.nvlinks, ())
        rates = (self.rate("nvlink.sent_bytes", row.key, str(link.index)) for link in links)
        known = [rate for rate in rates if rate is not None]
        return sum(known) if known else None


def _same_card(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and card_of(one) == card_of(other)


def _blames(finding: Finding, label: str, pci: str | None) -> bool:
    name, address = finding.subject.device, finding.subject.pci
    if name in ("host", "node"):  # Such a finding may give one device as its example.
        return False
    if address and pci and label.startswith("GPU"):  # Numbers shift when a GPU drops out.
        return _same_card(address, pci)
    if name in (label, label.partition(":")[0]):
        return True
    other_port = name.partition(":")[0] == label.partition(":")[0]
    return address is not None and address == pci and not other_port
