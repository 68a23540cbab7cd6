"""Turns incidents, log events and readings into clues: timeline entries that may be the cause."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.checks.node import Node
from nodevet.checks.why_readings import changes_in
from nodevet.checks.xid_chains import Chain, Logged, build_chains
from nodevet.model.events import Event, Grade, KernelLog, Kind
from nodevet.model.findings import Action, Severity
from nodevet.model.history import Incident
from nodevet.model.metrics import gpu_key
from nodevet.model.record import Entry, Record
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings
from nodevet.rules.xids import Blame

_CHAINED = (Kind.XID, Kind.SXID, Kind.FELL_OFF_BUS, Kind.RESET_REQUIRED)
_NOT_A_FAULT_OF_PARTS = (Action.NONE, Action.RESTART_APP, Action.CONFIGURE, Action.FREE_DISK)
_OTHER_LINES = {
    Kind.INIT_FAILED: "the driver could not start the GPU",
    Kind.API_MISMATCH: "a program's driver library does not match the kernel module",
    Kind.DRIVER_LOAD: "the NVIDIA driver was loaded",
    Kind.NIC_FAILED: "the network adapter reported a health error",
    Kind.NIC_RECOVERED: "the network adapter recovered",
    Kind.NIC_CABLE: "the network adapter reported a cable event",
    Kind.NIC_POWER: "the network adapter is short of power",
    Kind.NIC_TX_TIMEOUT: "the network adapter timed out on a send",
    Kind.PCIE_LIMITED: "the PCIe link limits the device",
    Kind.AER: "PCIe error",
    Kind.MCE: "machine check",
    Kind.EDAC: "host memory error",
    Kind.NVME: "NVMe error",
    Kind.INJECTED: "a program, not the kernel, wrote a fault line",
}
_LINK_CURES = {
    "ib.active": (Action.CHECK_CABLE, "inspect the port's cable and its switch port"),
    "nvlink.up": (Action.WATCH, "run nvidia-smi nvlink -e, and reset the GPU if it happens again"),
}


class Weight(IntEnum):
    """From the most telling to the least."""

    FAILURE = 0
    DROPPED_LINK = 1
    APPLICATION = 2
    WARNING = 3
    CONTEXT = 4


class Clue(NamedTuple):
    entry: Entry
    weight: Weight = Weight.CONTEXT
    gpus: frozenset[str] = frozenset()  # Those that it touched. None means the whole node.
    action: Action = Action.NONE
    advice: str = ""
    incident: Incident | None = None
    pci: str | None = None


class Clues:
    def __init__(self, record: Record, snapshot: Snapshot | None, settings: Settings) -> None:
        self._record = record
        log = KernelLog(events=tuple(_in_one_log(record)))
        self._node = Node(replace(snapshot or Snapshot(), log=log), settings)
        self._gpus = {i.finding.subject.pci: i.part for i in record.incidents if _is_gpu(i.part)}
        self._gpus |= {g.pci: gpu_key(g) for g in self._node.all_gpus if isinstance(g.pci, str)}
        self._labels = record.labels | {gpu_key(gpu): gpu.label for gpu in self._node.all_gpus}

    def label(self, device: str) -> str:
        return self._labels.get(device, device)

    def all(self) -> list[Clue]:
        chains = (clue for chain in build_chains(self._node) for clue in self._of_chain(chain))
        incidents = (c for each in self._record.incidents for c in self._of_incident(each))
        return [*chains, *self._of_other_lines(), *incidents, *self._of_readings()]

    def _of_chain(self, chain: Chain) -> Iterator[Clue]:
        lines = [*chain.members, *chain.echoes]
        touched = frozenset(filter(None, (self._gpus.get(line.event.pci) for line in lines)))
        if chain.lead.event.kind is Kind.SXID:
            touched = frozenset()
        groups: dict[tuple[str, str | None], list[Logged]] = {}
        for line in (chain.lead, *(each for each in lines if each is not chain.lead)):
            groups.setdefault((line.name, line.event.pci), []).append(line)
        for group in groups.values():
            first = group[0]
            text = first.meaning if first.name == "log" else f"{first.name}: {first.meaning}"
            entry = self._entry([line.event for line in group], text)
            if first is chain.lead:
                worst = chain.worst
                advice = worst.advice.replace("<pci>", first.event.pci or "the GPU")
                yield Clue(entry, _weigh(chain), touched, worst.action, advice, pci=first.event.pci)
            else:
                follows = first.follows or any(first is echo for echo in chain.echoes)
                yield Clue(replace(entry, text=text + ", follow-on" * follows, raw=""))

    def _of_other_lines(self) -> Iterator[Clue]:
        groups: dict[tuple[Kind, Grade, str | None], list[Event]] = {}
        for event in self._node.events(*Kind):
            if event.kind not in _CHAINED or event.grade is Grade.RECOVERED:
                key = (event.kind, event.grade, event.pci or event.device)
                groups.setdefault(key, []).append(event)
        for (kind, grade, _), events in groups.items():
            text = _OTHER_LINES.get(kind, kind.value)
            if kind in _CHAINED:
                text = "the driver withdrew its demand for recovery"
            elif grade in (Grade.CORRECTED, Grade.NONFATAL, Grade.FATAL):
                text = f"{grade.value} {text}"
            if grade is not Grade.DETAIL:
                yield Clue(self._entry(events, text), pci=events[0].pci)

    def _entry(self, events: list[Event], text: str) -> Entry:
        first = events[0]
        noun = {Kind.SXID: "NVSwitch"}.get(first.kind, "GPU" if first.kind in _CHAINED else "PCI")
        device = first.device or (
            self._node.subject_at(first.pci, noun).device if first.pci else ""
        )
        return Entry(
            time=min(event.first.time or 0 for event in events),
            kind="event",
            text=text,
            device=self.label(self._gpus[first.pci]) if first.pci in self._gpus else device,
            count=sum(event.count for event in events),
            raw=first.text,
        )

    def _of_incident(self, incident: Incident) -> Iterator[Clue]:
        finding, record = incident.finding, self._record
        weight = Weight.FAILURE if finding.severity is Severity.FAIL else Weight.WARNING
        if weight is Weight.WARNING and finding.action in _NOT_A_FAULT_OF_PARTS:
            weight = Weight.APPLICATION if finding.rule == "xid.application" else Weight.CONTEXT
        related = (self._gpus.get(each.subject.pci, "") for each in finding.related)
        touched = filter(None, (incident.part, *related)) if _is_gpu(incident.part) else ()
        entry = Entry(
            time=incident.opened,
            kind="incident",
            text=finding.summary,
            device=finding.subject.device,
            incident=incident.id,
        )
        cure = (finding.action, finding.advice)
        yield Clue(entry, weight, frozenset(touched), *cure, incident, finding.subject.pci)
        if incident.closed is not None and record.since <= incident.closed <= record.until:
            text = f"cleared by {incident.cleared_by or 'recovery'}"
            yield Clue(replace(entry, time=incident.closed, text=text))

    def _of_readings(self) -> Iterator[Clue]:
        for change in changes_in(self._record):
            device = self.label(change.device)
            entry = Entry(
                time=change.time,
                kind="reading",
                text=change.text,
                device=device,
                count=change.repeats,
            )
            if change.dropped_link and not self._node.ignores(device):
                touched = frozenset([change.device] if _is_gpu(change.device) else [])
                yield Clue(entry, Weight.DROPPED_LINK, touched, *_LINK_CURES[change.dropped_link])
            else:
                yield Clue(entry)


def _is_gpu(part: str) -> bool:
    return part.startswith("GPU-")


def _weigh(chain: Chain) -> Weight:
    if chain.lead.blame is Blame.APPLICATION and chain.worst.blame is Blame.APPLICATION:
        return Weight.APPLICATION
    weights = {Severity.FAIL: Weight.FAILURE, Severity.WARN: Weight.WARNING}
    return weights.get(chain.severity, Weight.CONTEXT)


def _in_one_log(record: Record) -> Iterator[Event]:
    """Each was numbered within its own batch, so they are put in order again, by the clock."""
    boots = list(dict.fromkeys(logged.boot_id for logged in record.events))
    for order, logged in enumerate(record.events):
        event = logged.event
        length_s = max(event.last.seconds_after(event.first) or 0, 0)
        place = {"order": order, "boot": boots.index(logged.boot_id), "uptime_s": None}
        first = replace(event.first, time=logged.time, **place)
        yield replace(event, first=first, last=replace(first, time=logged.time + length_s))
