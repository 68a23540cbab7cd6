"""A row for each GPU."""

from collections.abc import Callable

from nodevet.model.gpu import ClockReason, Gpu
from nodevet.model.metrics import Series
from nodevet.model.reading import Missing, Why, value_or
from nodevet.report.page import name_range
from nodevet.tui.counters import SPARKLINE
from nodevet.tui.figures import GIB, absent, bar, count, figure, share, sparkline, traffic
from nodevet.tui.ink import Line, say
from nodevet.tui.shown import GpuRow, Shown
from nodevet.tui.table import Column, Table

# The gravest first. A power cap is how a busy GPU normally runs.
_SLOWDOWNS = (
    (ClockReason.POWER_BRAKE, "brake", "warn"),
    (ClockReason.HW_THERMAL | ClockReason.SW_THERMAL, "thermal", "warn"),
    (ClockReason.HW_SLOWDOWN, "hardware", "warn"),
    (ClockReason.SW_POWER_CAP, "power cap", ""),
    (ClockReason.APPLICATION_CLOCKS, "set clock", ""),
    (ClockReason.SYNC_BOOST, "sync", ""),
    (ClockReason.IDLE, "idle", "dim"),
)
_NAMED = {
    "utilization_percent": "utilisation",
    "memory_used_bytes": "memory",
    "temperature_c": "temperature",
    "power_w": "power",
    "sm_clock_mhz": "clock",
    "clock_reasons": "slowdown",
    "nvlinks": "NVLinks",
}


def slowdown(gpu: Gpu) -> Line:
    if isinstance(reasons := gpu.clock_reasons, Missing):
        return absent(reasons)
    words = (say(word, style) for bits, word, style in _SLOWDOWNS if reasons & bits.value)
    return next(words, say("none", "dim"))


def nvlinks_up(shown: Shown, row: GpuRow) -> Line:
    if isinstance(links := row.gpu.nvlinks, Missing):
        return absent(links)
    if not links:
        return say("0", "fail") if shown.has_finding(row, "nvlink.") else say("n/a", "dim")
    if any(isinstance(link.state, Missing) for link in links):
        return say(f"?/{len(links)}", "unknown")
    up = sum(link.is_up for link in links)
    return say(f"{up}/{len(links)}", "fail" if shown.has_finding(row, "nvlink.") else "")


def _pcie(shown: Shown, row: GpuRow) -> Line:
    if isinstance(row.gpu.pcie_width, Missing):
        return absent(row.gpu.pcie_width)
    style = "warn" if shown.has_finding(row, "pcie.") else ""
    generation = figure(row.gpu.pcie_generation, "Gen{}".format, style)
    return generation + figure(row.gpu.pcie_width, " x{}".format, style)


def _ecc(gpu: Gpu) -> Line:
    style = "warn" if value_or(gpu.ecc_uncorrected, 0) else ""
    if isinstance(gpu.ecc_corrected, Missing) and isinstance(gpu.ecc_uncorrected, Missing):
        return absent(gpu.ecc_corrected)
    return (
        figure(gpu.ecc_corrected, count)
        + say("/", "dim")
        + figure(gpu.ecc_uncorrected, count, style)
    )


def _name(row: GpuRow) -> Line:
    """As the findings name it, where the evidence gives no index."""
    by_address = row.gpu.index is None and isinstance(row.gpu.pci, str) and row.gpu.source
    return say(row.gpu.label if by_address else row.label, "bold")


def _trouble(row: GpuRow) -> Line | None:
    if (trouble := row.gpu.trouble) is None:
        return None
    word = "no readings" if trouble.why is Why.ABSENT else trouble.why.value.upper()
    return say(f"{word}: {trouble.detail}", "fail" if trouble.why is Why.LOST else "unknown")


def gpu_table(shown: Shown, width: int) -> list[Line]:
    spark = 30 if width >= 150 else 15 if width >= 110 else 10

    def history(row: GpuRow) -> Line:
        points = shown.frame.recent.get(Series(SPARKLINE, row.key), ())
        return sparkline(points, shown.snapshot.time or 0, spark) if shown.has_past else []

    def heat(row: GpuRow) -> Line:
        hot = shown.has_finding(row, "gpu.temp", "gpu.thermal", "gpu.hotter")
        return figure(row.gpu.temperature_c, "{}C".format, "warn" if hot else "")

    def of(cell: Callable[[Gpu], Line]) -> Callable[[GpuRow], Line]:
        return lambda row: cell(row.gpu)

    columns: list[tuple[Column, Callable[[GpuRow], Line]]] = [
        (Column("GPU", 5, most=16), _name),
        (Column("health", 6), shown.health),
        (Column("util", 4, True), of(lambda g: figure(g.utilization_percent, "{:.0f}%".format))),
        (Column("", 10, spare=5), of(lambda g: bar(g.utilization_percent, 100, 10))),
        (
            Column("memory", 7, True),
            of(lambda g: share(g.memory_used_bytes, g.memory_total_bytes, "G", GIB)),
        ),
        (Column("", 8, spare=8), of(lambda g: bar(g.memory_used_bytes, g.memory_total_bytes, 8))),
        (Column("temp", 4, True), heat),
        (Column("HBM", 3, True, 7), of(lambda g: figure(g.memory_temperature_c, "{}C".format))),
        (Column("power", 9, True), of(lambda g: share(g.power_w, g.power_limit_w, "W"))),
        (Column("MHz", 5, True, 2), of(lambda g: figure(g.sm_clock_mhz))),
        (Column("slowdown", 9), of(slowdown)),
        (Column("NVLink", 6, True), lambda row: nvlinks_up(shown, row)),
        (Column("GB/s", 5, True, 3), lambda row: traffic(shown.nvlink_rate(row))),
        (Column("PCIe", 8, spare=4), lambda row: _pcie(shown, row)),
        (Column("ECC c/u", 7, True, 6), of(_ecc)),
        (Column("util 2 min" if shown.has_past else "", spark * shown.has_past, spare=1), history),
    ]
    return Table(columns).lines(shown.gpus, width, _trouble)


def unread_reasons(shown: Shown) -> list[str]:
    """Why each question mark is there."""
    found: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
    for row in shown.gpus:
        for field, name in _NAMED.items() if row.gpu.trouble is None else ():
            reading = getattr(row.gpu, field)
            if isinstance(reading, Missing) and reading.why is not Why.UNSUPPORTED:
                names, labels = found.setdefault(reading.detail, ({}, {}))
                names[name] = labels[row.label] = None
    return [
        f"? {reason}: {', '.join(names)} of {name_range(labels)}"
        for reason, (names, labels) in found.items()
    ]
