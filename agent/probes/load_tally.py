"""Sums up the readings taken around and during a load, in constant space."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nodevet.model.events import Grade, Kind
from nodevet.model.gpu import Gpu
from nodevet.model.load import GpuLoad, Growth, Load, UnderLoad
from nodevet.model.metrics import HOST, Series, device_labels, gpu_key, gpu_readings, port_key
from nodevet.model.metrics import samples_of as recorded_samples
from nodevet.model.pci import card_of
from nodevet.model.reading import Missing, Reading, Why, first_known, value_or
from nodevet.model.snapshot import Snapshot

_COUNTERS = (
    *("gpu.pcie_replays", "gpu.ecc_corrected", "gpu.ecc_uncorrected"),
    *("gpu.rows_remapped_correctable", "gpu.rows_remapped_uncorrectable"),
    *("nvlink.errors", "ib.errors", "host.memory_corrected", "pcie.aer"),
)
_LINKS = ("nvlink.up", "ib.active")
_WHOLLY_BUSY_PERCENT = 80
_LONGEST_STEP_S = 5  # A reading says nothing about a longer gap before it.
_UNSAMPLED = Missing(Why.ABSENT, "it could not be read while the load ran")
_NEVER_BUSY = Missing(Why.ABSENT, "the GPU was never wholly busy")


@dataclass
class _Activity:
    watched_s: float = 0
    busy_s: float = 0
    peaks: dict[str, float] = field(default_factory=dict)
    throttled_s: dict[str, float] = field(default_factory=dict)
    # Seconds wholly busy; then temperature, power and clock, each times those seconds.
    loaded: tuple[float, ...] = (0, 0, 0, 0)


class LoadTally:
    def __init__(self, before: Snapshot, busy_percent: float) -> None:
        self._busy_percent = busy_percent
        self._last: dict[Series, float] = {}
        self._changes: Counter[Series] = Counter()
        self._compared: set[str] = set()
        self._activity: dict[str, _Activity] = {}
        self.count(_samples(before))

    def count(self, readings: Iterable[tuple[Series, object]]) -> None:
        for series, value in readings:
            if series.metric in (*_COUNTERS, *_LINKS) and isinstance(value, int | float):
                if (last := self._last.get(series)) is not None:
                    self._compared.add(series.metric)
                    step = last - value if series.metric in _LINKS else value - last
                    if step > 0:  # A counter falls when it is reset.
                        self._changes[series] += int(step)
                self._last[series] = value

    def add(self, gpu: Gpu, seconds: float) -> None:
        """A reading taken during the load, which stands for the seconds since the last."""
        if gpu.trouble is not None:
            return
        readings = list(gpu_readings(gpu))
        self.count(readings)
        seconds = min(seconds, _LONGEST_STEP_S)
        activity = self._activity.setdefault(gpu_key(gpu), _Activity())
        activity.watched_s += seconds
        for name in ("utilization_percent", "temperature_c", "power_w"):
            if not isinstance(value := getattr(gpu, name), Missing):
                activity.peaks[name] = max(value, activity.peaks.get(name, value))
        for series, is_on in readings:
            if series.metric == "gpu.slowdown":
                so_far = activity.throttled_s.get(series.part, 0)
                activity.throttled_s[series.part] = so_far + seconds * bool(is_on)
        busy = value_or(gpu.utilization_percent, -1)
        activity.busy_s += seconds * (busy >= self._busy_percent)
        levels = (1, gpu.temperature_c, gpu.power_w, gpu.sm_clock_mhz)
        known = [level for level in levels if not isinstance(level, Missing)]
        if busy >= _WHOLLY_BUSY_PERCENT and len(known) == len(levels):
            sums = zip(activity.loaded, known, strict=True)
            activity.loaded = tuple(total + level * seconds for total, level in sums)

    def finish(
        self, before: Snapshot, after: Snapshot, program: str, seconds: float, code: int | None
    ) -> Load:
        self.count(_samples(after))
        parts = {**_parts(after), **_parts(before)}  # A lost GPU has no name afterwards.
        changes = [
            Growth(device=device, pci=pci, metric=series.metric, part=series.part, count=count)
            for series, count in self._changes.items()
            for device, pci in [parts.get(series.device, (series.device, None))]
        ]
        gpus = before.gpus
        return Load(
            program=program,
            seconds=seconds,
            exit_code=code,
            gpus=gpus if isinstance(gpus, Missing) else tuple(map(self._gpu_load, gpus)),
            growth=tuple(each for each in changes if each.metric not in _LINKS),
            drops=tuple(each for each in changes if each.metric in _LINKS),
            logged=_logged_meanwhile(before, after),
            compared=tuple(sorted(self._compared)),
        )

    def _gpu_load(self, gpu: Gpu) -> GpuLoad:
        activity = self._activity.get(gpu_key(gpu), _Activity())

        def unread(reading: object) -> Missing:
            reasons = (gpu.trouble, reading, _UNSAMPLED)
            return next(each for each in reasons if isinstance(each, Missing))

        def peak(name: str) -> Reading[float]:
            return activity.peaks.get(name, unread(getattr(gpu, name)))

        busiest, (seconds, degrees, watts, clock) = peak("utilization_percent"), activity.loaded
        return GpuLoad(
            device=gpu.label,
            pci=value_or(gpu.pci, None),
            watched_s=activity.watched_s,
            busy_s=busiest if isinstance(busiest, Missing) else activity.busy_s,
            peak_utilization_percent=busiest,
            peak_temperature_c=peak("temperature_c"),
            peak_power_w=peak("power_w"),
            under_load=UnderLoad(
                seconds=seconds,
                temperature_c=degrees / seconds,
                power_w=watts / seconds,
                sm_clock_mhz=clock / seconds,
            )
            if seconds
            else _NEVER_BUSY,
            throttled_s=tuple(activity.throttled_s.items()) or unread(gpu.clock_reasons),
        )


def _samples(snapshot: Snapshot) -> Iterator[tuple[Series, object]]:
    yield from recorded_samples(snapshot).items()
    for device in value_or(snapshot.pci, ()):
        for grade in ("correctable", "nonfatal", "fatal"):
            if not isinstance(counts := getattr(device, f"aer_{grade}"), Missing):
                yield Series("pcie.aer", device.address, grade), counts.total


def _parts(snapshot: Snapshot) -> dict[str, tuple[str, str | None]]:
    """The name and the address of each series' device."""
    gpus, nics = value_or(snapshot.gpus, ()), value_or(snapshot.nics, ())
    addresses = {
        **{gpu_key(gpu): value_or(gpu.pci, None) for gpu in gpus},
        **{port_key(nic, port): value_or(nic.pci, None) for nic in nics for port in nic.ports},
    }
    named = {key: (label, addresses.get(key)) for key, label in device_labels(snapshot).items()}
    return {
        **{
            d.address: (f"{d.role.value} {d.address}", d.address)
            for d in value_or(snapshot.pci, ())
        },
        **{pci: (label, pci) for label, pci in named.values() if pci},
        **named,
    }


def _logged_meanwhile(before: Snapshot, after: Snapshot) -> Reading[tuple[Growth, ...]]:
    """By counts, not by the clock, which the kernel's stamps drift from."""
    if isinstance(before.log, Missing) or isinstance(after.log, Missing):
        reason = first_known(*(log for log in (before.log, after.log) if isinstance(log, Missing)))
        return reason if isinstance(reason, Missing) else _UNSAMPLED
    newest = max((event.last.uptime_s or 0 for event in before.log.events), default=-1)
    counts: Counter[tuple[Kind, int | None, str | None]] = Counter()
    fresh = set()
    for sign, log in ((-1, before.log), (1, after.log)):
        for event in (each for each in log.events if each.grade is not Grade.DETAIL):
            counts[event.kind, event.code, event.pci] += sign * event.count
            if (event.last.uptime_s or 0) > newest:
                fresh.add((event.kind, event.code, event.pci))  # Older lines may be overwritten.
    cards = {card_of(pci): (label, pci) for label, pci in _parts(before).values() if pci}
    return tuple(
        Growth(
            device=device,
            pci=address,
            metric=f"log.{kind.value}",
            part="" if code is None else str(code),
            count=max(count, 1),
        )
        for (kind, code, pci), count in counts.items()
        if count > 0 or (kind, code, pci) in fresh
        for device, address in [cards.get(card_of(pci or ""), (pci or HOST, pci))]
    )
