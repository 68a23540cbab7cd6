"""What a probe measured, whether we ran it or someone saved its output."""

from collections.abc import Hashable, Iterable
from enum import Enum

from msgspec import Struct

from nodevet.model.reading import Missing, Reading


class Unit(Enum):
    BYTES_PER_S = "bytes/s"
    PER_S = "1/s"
    SECONDS = "s"  # The only one in which less is better.


class Measurement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str  # In snake case. It is a JSON key, so it never changes.
    value: Reading[float]
    unit: Unit = Unit.BYTES_PER_S
    device: str = ""  # As an operator knows it: GPU 3, mlx5_0, a folder. The sender of a pair.
    pci: str | None = None
    peer: str = ""
    peer_pci: str | None = None
    # What two figures must share to be compared, such as the size or the number of queue pairs.
    setup: dict[str, str] = {}


class Mishap(Enum):
    WRONG_DATA = "wrong-data"  # What came back is not what was sent.
    DEVICE = "device"  # The device failed under load, in a way that software does not explain.
    OTHER = "other"  # The run failed, and the hardware may or may not be why.


class ProbeError(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Mishap
    summary: str
    seen: str = ""  # The tool's own words, or the bytes that differed.
    device: str = ""
    pci: str | None = None
    source: str = ""
    advice: str = ""


class ProbeRun(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of one tool."""

    probe: str  # storage, gds, gpu, nvlink, nccl or ib
    tool: str
    source: str = ""  # The command line, or the file and line that it was read from.
    time: float | None = None
    host: str | None = None  # Set only in a report on several hosts.
    measurements: tuple[Measurement, ...] = ()
    errors: tuple[ProbeError, ...] = ()
    verified: bool = False  # What came back was compared with what was sent.
    facts: dict[str, str] = {}  # What else the tool told, for the rules.
    notes: tuple[str, ...] = ()  # What the figures mean, in the user's terms.
    # Why it did not run, or did not finish. UNSUPPORTED means that the node has nothing to probe.
    trouble: Missing | None = None
    essential: bool = False  # The operator asked for just this, so without it there is no verdict.

    @property
    def has_figures(self) -> bool:
        return any(not isinstance(each.value, Missing) for each in self.measurements)


def worst(measurements: Iterable[Measurement]) -> Measurement:
    """Of figures with one name. One that is missing stands only if all are."""

    def badness(each: Measurement) -> float:
        if isinstance(each.value, Missing):
            return float("-inf")
        return each.value if each.unit is Unit.SECONDS else -each.value

    return max(measurements, key=badness)


def likeness(run: ProbeRun, each: Measurement) -> Hashable:
    """The same for one figure, from run to run."""
    parts = (each.pci or each.device, each.peer_pci or each.peer)
    return run.probe, run.tool, each.name, parts, frozenset(each.setup.items())


def by_name(runs: Iterable[ProbeRun]) -> dict[str, list[Measurement]]:
    groups: dict[str, list[Measurement]] = {}
    for run in runs:
        for each in run.measurements:
            groups.setdefault(each.name, []).append(each)
    return groups


def in_words(name: str) -> str:
    return name.replace("_", " ").replace("re read", "re-read")


def figure(value: float, unit: Unit = Unit.BYTES_PER_S) -> str:
    """In decimal units, as the vendors' tools and data sheets have them."""
    if unit is Unit.PER_S:
        return f"{value:,.0f}/s"
    scales = {
        Unit.BYTES_PER_S: ((1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")),
        Unit.SECONDS: ((1, "s"), (1e-3, "ms"), (1e-6, "us")),
    }[unit]
    scale, word = next((each for each in scales if value >= each[0]), scales[-1])
    scaled = value / scale
    return f"{scaled:.{0 if scaled >= 100 else 1 if scaled >= 10 else 2}f} {word}"
