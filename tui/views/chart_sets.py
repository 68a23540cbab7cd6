"""Which charts belong to which part."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodevet.model.metrics import HOST, Series, samples_of
from nodevet.model.rdma import ERROR_COUNTER_CEILINGS
from nodevet.model.reading import UNTOLD, Why, is_missing, value_or
from nodevet.tui.charts import Chart
from nodevet.tui.shown import GpuRow, PortRow, Shown

# Words in a rule's id, and the charts that tell most about such a fault.
_TELLING = {
    ("therm", "temp", "hotter", "throttl", "slow"): ("Temperature", "SM clock", "Power"),
    ("power",): ("Power", "SM clock"),
    ("nvlink",): ("NVLinks up", "NVLink errors, new", "NVLink traffic sent"),
    ("pcie",): ("PCIe width", "PCIe replays"),
    ("ecc", "remap", "retire"): ("Corrected ECC errors", "Memory in use"),
    ("ib.",): ("Errors, new", "Link rate"),
}


def charts_of(shown: Shown, key: str) -> list[Chart]:
    if any(row.key == key for row in shown.gpus):
        return _gpu_charts(shown.gpus, key)
    if any(row.key == key for row in shown.ports):
        return _port_charts(shown.ports, key)
    return _host_charts(shown) if key == HOST else []


def most_telling_first(charts: list[Chart], rule: str) -> list[Chart]:
    titles = [t for words, each in _TELLING.items() if any(w in rule for w in words) for t in each]
    area = [title for title in titles if title.lower().startswith(rule.partition(".")[0])]
    order = [*area, *titles]
    return sorted(charts, key=lambda c: order.index(c.title) if c.title in order else len(order))


def _chart(
    rows: Sequence[GpuRow | PortRow],
    key: str,
    title: str,
    metric: str,
    parts: Sequence[str] = ("",),
    top: float = 0,
) -> Chart:
    def of(device: str) -> tuple[Series, ...]:
        return tuple(Series(metric, device, part) for part in parts)

    return Chart(title, of(key), tuple(of(row.key) for row in rows if row.key != key), top)


def _gpu_charts(rows: list[GpuRow], key: str) -> list[Chart]:
    gpu = next(row.gpu for row in rows if row.key == key)
    # A GPU that is lost no longer says which links it had, but its siblings have the same.
    every = [link for row in rows for link in value_or(row.gpu.nvlinks, ())]
    links = sorted({str(link.index) for link in every})
    errors = sorted({f"{x.index}:{name}" for x in every for name, _ in value_or(x.errors, ())})

    def gauge(title: str, field: str, top: float = 0) -> Chart | None:
        unsupported = is_missing(getattr(gpu, field), Why.UNSUPPORTED)
        return None if unsupported else _chart(rows, key, title, f"gpu.{field}", top=top)

    charts = (
        gauge("Utilisation", "utilization_percent", 100),
        gauge("Temperature", "temperature_c"),
        gauge("Power", "power_w", value_or(gpu.power_limit_w, 0)),
        gauge("SM clock", "sm_clock_mhz", value_or(gpu.max_sm_clock_mhz, 0)),
        gauge("Memory in use", "memory_used_bytes", value_or(gpu.memory_total_bytes, 0)),
        _chart(rows, key, "NVLink traffic sent", "nvlink.sent_bytes", links),
        _chart(rows, key, "NVLinks up", "nvlink.up", links, len(links)),
        _chart(rows, key, "NVLink errors, new", "nvlink.errors", errors)._replace(siblings=()),
        gauge("Corrected ECC errors", "ecc_corrected"),
        gauge("PCIe width", "pcie_width", 16),
        gauge("PCIe replays", "pcie_replays"),
        gauge("Memory temperature", "memory_temperature_c"),
    )
    return [chart for chart in charts if chart and chart.own]


def _port_charts(rows: list[PortRow], key: str) -> list[Chart]:
    fastest = max(value_or(row.port.rate_gbps, 0) for row in rows)
    return [
        _chart(rows, key, "Sent", "ib.sent_bytes", top=fastest * 1e9 / 8),
        _chart(rows, key, "Errors, new", "ib.errors", tuple(ERROR_COUNTER_CEILINGS)),
        _chart(rows, key, "Received", "ib.received_bytes", top=fastest * 1e9 / 8),
        _chart(rows, key, "Link rate", "ib.rate_gbps", top=fastest),
    ]


def _host_charts(shown: Shown) -> list[Chart]:
    sampled = samples_of(replace(shown.snapshot, gpus=UNTOLD, nics=UNTOLD))
    total = value_or(shown.snapshot.host.memory_total_bytes, 0)
    corrected = tuple(series for series in sampled if series.metric == "host.memory_corrected")
    charts = [
        Chart("Memory available", (Series("host.memory_available_bytes", HOST),), top=total),
        Chart("Corrected memory errors", corrected),
        *(Chart(each.part, (each,)) for each in sampled if each.metric.startswith("chassis.")),
    ]
    return [chart for chart in charts if chart.own]
