"""Gathers log lines into bursts, so that memory stays small however long the log is."""

from dataclasses import dataclass

from msgspec.structs import asdict, replace

from nodevet.evidence.kernel_lines import GPU_IS_LOST, Identity, Sighting, errors_in, recognise
from nodevet.model.events import Event, Grade, Kind, Moment

BURST_GAP_S = 60
MAX_BURSTS = 16  # For each kind of line and device. Older ones merge, and keep their count.
MAX_TEXT = 400
_XID_FELL_OFF_BUS = 79
_RESETS = (Kind.DRIVER_LOAD, Kind.NIC_RECOVERED)


def may_clear(line: Sighting | Event) -> bool:
    return line.kind in _RESETS or line.grade is Grade.RECOVERED


@dataclass(slots=True)
class _Burst:
    text: str
    first: Moment
    last: Moment
    count: int
    epoch: int
    identity: Identity | None


class LogTally:
    def __init__(self, since: float | None = None) -> None:
        self._since = since
        self._bursts: dict[Sighting, list[_Burst]] = {}
        self._identities: dict[str, Identity] = {}
        self._last_named: str | None = None
        self._epoch = 0  # No burst spans a line that may clear it.

    def __len__(self) -> int:
        """How many different kinds of line it has seen."""
        return len(self._bursts)

    def add(self, text: str, at: Moment, repeats: int = 1, *, from_kernel: bool = True) -> None:
        found = recognise(text)
        if found is None:
            return
        if isinstance(found, Identity):
            if from_kernel:
                self._identify(found)
            return
        if self._since is not None and at.time is not None and at.time < self._since:
            return
        if not from_kernel:
            found = Sighting(Kind.INJECTED)
        elif found.code is not None and found.demand is None:
            pass  # An ordinary Xid or SXid, of which a storm has very many.
        elif found.kind is Kind.EDAC:
            repeats *= errors_in(text)
        elif found.kind is Kind.FELL_OFF_BUS and found.pci is None and "responding" in text:
            found = replace(found, pci=self._last_named)
        elif may_clear(found):
            self._epoch += 1
        self._count(found, text, at, repeats)

    def _identify(self, identity: Identity) -> None:
        pci = self._last_named = identity.pci or self._last_named
        if pci is None:
            return
        known = self._identities.get(pci, Identity(pci))
        if identity.uuid and identity.uuid != known.uuid:
            self._identities[pci] = identity
        elif identity.serial:
            self._identities[pci] = known._replace(serial=identity.serial)

    def _count(self, sighting: Sighting, text: str, at: Moment, repeats: int) -> None:
        bursts = self._bursts.get(sighting)
        if bursts is None:
            bursts = self._bursts[sighting] = []
        else:
            burst = bursts[-1]
            gap = at.seconds_after(burst.last) or 0
            if (
                burst.epoch == self._epoch
                and burst.last.boot == at.boot
                and abs(gap) <= BURST_GAP_S
            ):
                burst.last = at
                burst.count += repeats
                return
        identity = self._identities.get(sighting.pci or "")
        bursts.append(_Burst(text.strip()[:MAX_TEXT], at, at, repeats, self._epoch, identity))
        if len(bursts) > MAX_BURSTS:
            second = bursts.pop(1)
            bursts[0].last = second.last
            bursts[0].count += second.count

    def events(self) -> tuple[Event, ...]:
        named_losses = [
            burst.last
            for sighting, bursts in self._bursts.items()
            if sighting.code == _XID_FELL_OFF_BUS
            or (sighting.kind is Kind.FELL_OFF_BUS and sighting != GPU_IS_LOST)
            for burst in bursts
        ]
        explained = {at.boot for at in named_losses}
        events = (
            Event(
                **asdict(sighting),
                text=burst.text,
                count=burst.count,
                first=burst.first,
                last=burst.last,
                uuid=burst.identity.uuid if burst.identity else None,
                serial=burst.identity.serial if burst.identity else None,
            )
            for sighting, bursts in self._bursts.items()
            for burst in bursts
            if not (sighting == GPU_IS_LOST and burst.last.boot in explained)
        )
        return tuple(sorted(events, key=lambda event: event.first.order))
